"""Which inputs are padding masks, and which axes they apply to."""

from pathlib import Path

import numpy as np
import pytest

import small_models
from backbench.backends.catalog import installed
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.models.padding_masks import padding_masks, padding_of
from masked_models import TABLE, WEIGHT, encoder, sample

ROWS = ["11100000", "00000011"]
REAL = sample(*ROWS)["attention_mask"] == 1


def read(path):
    return sources.open_model(str(path), Path(), Cache(), installed().formats)


def model_of(signature, nodes, **weights):
    constants = {"table": TABLE, "weight": WEIGHT, "last": np.array([-1]), **weights}
    return read(small_models.save("m.onnx", f"m {signature} {{ {nodes} }}", 18, **constants))


@pytest.mark.parametrize(
    ("name", "values", "is_padding"),
    [
        ("attention_mask", [[1, 1, 0]], True),
        ("attention_mask", [[False, True, True]], True),
        ("decoderAttentionMask", [[1.0, 0.0, 0.0]], True),
        ("serving_default_input_mask:0", [[1, 1, 0]], True),
        ("mask", [[1, 1, 0]], True),
        ("mask", [[0, 0, 1]], False),
        ("src_mask", [[True, True, False]], False),
        ("src_key_padding_mask", [[1, 1, 0]], False),
        ("global_attention_mask", [[1, 0, 0]], False),
        ("special_tokens_mask", [[1, 0, 0]], False),
        ("inpaint_mask", [[1, 1, 0]], False),
        ("attention_mask", [[0.0, 0.0, -1e4]], False),
        ("attention_mask", [[1, 2, 0]], False),
        ("attention_mask", [[0, 0, 0]], False),
        ("attention_mask", [[[1, 0], [1, 1]]], False),
        ("token_type_ids", [[1, 1, 0]], False),
    ],
)
def test_only_a_mask_whose_meaning_is_sure_is_padding(name, values, is_padding):
    assert (name in padding_masks(read(encoder()), {name: np.array(values)})) == is_padding


def test_a_plain_mask_without_tokens_may_mark_what_to_fill_in():
    model = model_of("(float[1, 3] x, float[1, 3] mask) => (float[1, 3] y)", "y = Mul(x, mask)")
    assert not padding_masks(model, {"mask": np.array([[1.0, 1, 0]])})


@pytest.mark.parametrize("axes", ["batch, seq", "2, 8"])
def test_the_axis_is_found_although_the_width_equals_the_length(axes):
    padding = padding_of(read(encoder(axes=axes)), lambda: sample(*ROWS))
    assert (padding.real("states", (2, 8, 8)) == REAL[:, :, None]).all()
    assert (padding.real("by_channel", (2, 8, 8)) == REAL[:, None, :]).all()
    assert padding.real("pooled", (2, 8)) is None


def test_an_openvino_model_shows_its_axis_by_its_sizes():
    ov = pytest.importorskip("openvino")
    ov.save_model(ov.Core().read_model(encoder()), "encoder.xml")
    padding = padding_of(read("encoder.xml"), lambda: sample(*ROWS))
    assert (padding.real("by_channel", (2, 8, 8)) == REAL[:, None, :]).all()
    assert padding.real("pooled", (2, 8)) is None


def test_an_axis_name_counts_only_where_the_graph_does_not_refute_it():
    model = model_of(
        """(int64[b, seq] input_ids, int64[b, seq] attention_mask)
        => (float[b, seq, 8] fused, float[b, seq] misnamed)""",
        """x = Gather(table, input_ids)
        fused = com.microsoft.FastGelu(x)
        misnamed = ReduceSum<keepdims = 0>(x, one)""",
        one=np.array([1]),
    )
    padding = padding_of(model, lambda: sample(*ROWS))
    assert (padding.real("fused", (2, 8, 8)) == REAL[:, :, None]).all()
    assert padding.real("misnamed", (2, 8)) is None


@pytest.mark.parametrize("masks", [("query", "doc"), ("query",)])
def test_each_sequence_has_its_own_mask_or_none(masks):
    inputs = [f"{side}_input_ids" for side in ("query", "doc")]
    inputs += [f"{side}_attention_mask" for side in masks]
    nodes = "query = Gather(table, query_input_ids)\n doc = Gather(table, doc_input_ids)"
    for side in masks:
        nodes += f"""\n{side}_column = Unsqueeze({side}_attention_mask, last)
            {side}_gain = Cast<to = 1>({side}_column)
            {side}_kept = Mul({side}, {side}_gain)"""
    declared = ", ".join(f"int64[1, seq] {name}" for name in inputs)
    model = model_of(f"({declared}) => (float[1, seq, 8] query, float[1, seq, 8] doc)", nodes)
    rows = {"query": "1000", "doc": "1110"}
    given = {f"{s}_{name}": v for s, row in rows.items() for name, v in sample(row).items()}
    padding = padding_of(model, lambda: {name: given[name] for name in inputs})
    assert padding.real("query", (1, 4, 8))[0, :, 0].tolist() == [1, 0, 0, 0]
    doc = padding.real("doc", (1, 4, 8))
    assert doc[0, :, 0].tolist() == [1, 1, 1, 0] if "doc" in masks else doc is None


def test_a_decoders_mask_covers_the_past_and_then_the_new_tokens():
    model = model_of(
        """(int64[1, new] input_ids, int64[1, total] attention_mask, float[1, past, 8] past_keys)
        => (float[1, new, 8] logits, float[1, total, 8] present)""",
        """x = Gather(table, input_ids)
        present = Concat<axis = 1>(past_keys, x)
        keys = Transpose<perm = [0, 2, 1]>(present)
        scores = MatMul(x, keys)
        gain = Cast<to = 1>(attention_mask)
        kept = Mul(scores, gain)
        logits = MatMul(kept, present)""",
    )
    given = sample("01110") | {"input_ids": np.ones((1, 3), int), "past_keys": np.ones((1, 2, 8))}
    padding = padding_of(model, lambda: given)
    assert padding.real("logits", (1, 3, 8))[0, :, 0].tolist() == [1, 1, 0]
    assert padding.real("present", (1, 5, 8))[0, :, 0].tolist() == [0, 1, 1, 1, 0]


def test_queries_that_only_attend_to_the_text_are_all_real():
    model = model_of(
        """(int64[1, 4] input_ids, int64[1, 4] attention_mask, float[1, 4, 8] queries)
        => (float[1, 4, 8] actions)""",
        """x = Gather(table, input_ids)
        keys = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(queries, keys)
        gain = Cast<to = 1>(attention_mask)
        kept = Mul(scores, gain)
        actions = MatMul(kept, x)""",
    )
    padding = padding_of(model, lambda: sample("1100") | {"queries": np.ones((1, 4, 8))})
    assert padding.real("actions", (1, 4, 8)) is None
    assert padding.real("scores", (1, 4, 4))[0].tolist() == [[1, 1, 0, 0]] * 4
