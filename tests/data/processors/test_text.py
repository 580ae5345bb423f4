from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import raw_samples as raw
from backbench.data.processors import open_processor
from backbench.errors import BackbenchError
from raw_samples import declared, encoded, text

UNK, CLS, SEP, PAD, MASK, A, GOOD, FILM, PLURAL, BAD, CAPITAL_GOOD = range(len(raw.WORDS))
IN_ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def opened(inputs=raw.TEXT_INPUTS, **files):
    return raw.opened("text", inputs, **{"tokenizer": raw.word_piece()} | files)


def ids(processor, *texts, length=None):
    return encoded(processor, text(*texts), length)["input_ids"].tolist()


def test_a_pair_fills_every_input_in_its_own_type():
    types = {
        "word": "int32",
        "input_mask:0": "bool",
        "segment_ids": "int8",
        "position_ids": "int64",
    }
    inputs = [declared(name, dtype, (4, "length")) for name, dtype in types.items()]
    rows = encoded(opened([*inputs, declared("speed", "float32", (1,))]), text("Good films", "bad"))
    assert {name: row.dtype for name, row in rows.items()} == types
    assert [row.tolist() for row in rows.values()] == [
        [CLS, GOOD, FILM, PLURAL, SEP, BAD, SEP, PAD],
        [1, 1, 1, 1, 1, 1, 1, 0],
        [0, 0, 0, 0, 0, 1, 1, 0],
        list(range(8)),
    ]


@IN_ONE_FOLDER
@given(st.integers(1, 12), st.integers(1, 12), st.integers(5, 30))
def test_the_longer_text_is_cut_first(first, second, length):
    processor, example = opened(), text("good " * first, "bad " * second)
    row = ids(processor, *example.texts, length=length)
    kept = row.count(GOOD), row.count(BAD)
    assert row == [CLS, *[GOOD] * kept[0], SEP, *[BAD] * kept[1], SEP] + [PAD] * row.count(PAD)
    assert sum(kept) == min(first + second, length - 3)
    assert min(kept) == min(first, second, (length - 3) // 2)
    assert processor.is_cut(example, {"input_ids": [1, length]}) == (kept != (first, second))


def test_the_files_own_padding_and_truncation_are_overridden():
    padding = {
        "strategy": {"Fixed": 4},
        "direction": "Right",
        "pad_id": MASK,
        "pad_token": "[MASK]",
    }
    truncation = {"max_length": 4, "strategy": "LongestFirst", "stride": 0}
    processor = opened(tokenizer=raw.word_piece(padding=padding, truncation=truncation))
    assert ids(processor, "a good bad film") == [CLS, A, GOOD, BAD, FILM, SEP, MASK, MASK]


def test_padding_and_cutting_on_the_left():
    config = {"padding_side": "left", "truncation_side": "left"}
    processor = opened([*raw.TEXT_INPUTS, declared("position_ids")], tokenizer_config=config)
    rows = encoded(processor, text("good"), 5)
    assert rows["input_ids"].tolist() == [PAD, PAD, CLS, GOOD, SEP]
    assert rows["position_ids"].tolist() == [0, 0, 0, 1, 2]
    assert ids(processor, "a good film", length=3) == [CLS, FILM, SEP]


def test_a_decoders_past_is_masked():
    shapes = {"input_ids": [1, 4], "attention_mask": [1, 6], "token_type_ids": [1, 4]}
    assert opened().encode(text("a"), shapes)["attention_mask"].tolist() == [[0, 0, 1, 1, 1, 0]]
    with pytest.raises(BackbenchError, match="'token_type_ids' has the length 5"):
        opened().encode(text("a"), shapes | {"token_type_ids": [1, 5]})


def test_the_config_overrides_the_tokenizer_and_its_identity():
    before = opened()
    cased = opened(tokenizer_config={"tokenizer_class": "BertTokenizer", "do_lower_case": False})
    assert ids(cased, "Good [MASK]", length=4) == [CLS, CAPITAL_GOOD, MASK, SEP]
    assert before.identity != cased.identity == opened().identity
    assert ids(opened(sentence_bert_config={"do_lower_case": True}), "Good")[1] == GOOD


def test_a_decoders_class_sets_its_first_token_and_pads_with_the_models_id():
    config = {"tokenizer_class": "LlamaTokenizer", "bos_token": {"content": "[CLS]"}}
    processor = opened(tokenizer_config=config, config={"pad_token_id": SEP})
    assert ids(processor, "good", length=4) == [SEP, SEP, CLS, GOOD]


def test_a_vocabulary_alone_needs_its_letter_case_stated():
    folder = raw.write_configs()
    (folder / "vocab.txt").write_bytes("\r\n".join(raw.WORDS).encode())
    with pytest.raises(BackbenchError, match="whether the model reads lower case"):
        raw.opened("text", raw.TEXT_INPUTS)
    processor = raw.opened("text", raw.TEXT_INPUTS, tokenizer_config={"do_lower_case": True})
    assert ids(processor, "Góod films?", length=7) == [CLS, GOOD, FILM, PLURAL, UNK, SEP, PAD]


@pytest.mark.parametrize(
    ("words", "files", "length"),
    [
        (6, {}, 8),
        (7, {}, 16),
        (900, {"tokenizer_config": {"model_max_length": 10**30}}, 512),
        (900, {"tokenizer_config": {"model_max_length": 1024}}, 904),
        (900, {"sentence_bert_config": {"max_seq_length": 100}}, 100),
        (900, {"config": {"model_type": "roberta", "max_position_embeddings": 66}}, 64),
        (900, {"config": {"text_config": {"max_position_embeddings": 77}}}, 77),
    ],
)
def test_the_default_length(words, files, length):
    shapes = opened(**files).fitting_shapes([text("a"), text("a " * words)])
    assert shapes == {one.name: [1, length] for one in raw.TEXT_INPUTS}


def test_a_fixed_length_holds_for_all_inputs():
    processor = opened([declared("input_ids", shape=(1, 5)), declared("attention_mask")])
    assert list(processor.fitting_shapes([text("a " * 20)]).values()) == [[1, 5], [1, 5]]


@pytest.mark.parametrize(
    ("length", "message"), [(17, "positions for 16 tokens"), (4, "row 7: .* at least 5")]
)
def test_an_impossible_length(length, message):
    with pytest.raises(BackbenchError, match=message):
        ids(opened(config={"max_position_embeddings": 16}), "a", "film", length=length)


@pytest.mark.parametrize(
    ("inputs", "texts", "message"),
    [
        ([declared("x", table_size=BAD)], ["bad"], "row 7: .* index 9.* not the model's tokenizer"),
        ([declared("x"), declared("segment_ids", table_size=1)], ["a", "a"], "takes no pairs"),
        ([declared("x"), declared("position_ids", "int8")], ["a " * 200], "don't fit"),
        ([declared("x")], ["half \ud800 a pair"], "row 7: the tokenizer failed"),
        ([raw.PIXELS], ["a"], r"data is text, but the model takes 'pixel_values' \(float32 \["),
        ([declared("x"), declared("y")], ["a"], "expected token ids"),
    ],
)
def test_text_that_does_not_suit_the_model(inputs, texts, message):
    with pytest.raises(BackbenchError, match=message):
        encoded(opened(inputs), text(*texts))


def test_warnings_come_once(caplog):
    processor = opened([declared("input_ids", table_size=100)])
    ids(processor, "a", length=3)
    assert caplog.messages == [
        "model: the tokenizer has 11 tokens and the model 100; is it the model's own?"
    ]
    ids(processor, "a"), ids(processor, "film")
    assert ["no attention mask" in message for message in caplog.messages] == [False, True]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"tokenizer_class": "MBartTokenizer"}, r"'MBartTokenizer' needs .*the extra `export`"),
        ({"split_special_tokens": True}, "`split_special_tokens` needs transformers"),
        ({"pad_token": "<new>"}, "'<new>', which has no id, needs transformers"),
        ({"padding_side": "middle"}, "tokenizer_config.json: `padding_side`"),
        ([], "tokenizer_config.json: expected a JSON object"),
    ],
)
def test_a_config_that_is_not_followed_is_refused(config, message):
    with pytest.raises(BackbenchError, match=message):
        opened(tokenizer_config=config)


@pytest.mark.runtime
def test_the_install_line_comes_from_a_real_helper(install_plugin, tmp_path):
    from backbench.backends.workspace import Limits
    from backbench.measure.helpers import HelperPool

    (tmp_path / "transformers.py").write_text("raise ImportError('not installed')")
    install_plugin("", tmp_path)
    (raw.write_configs() / "spiece.model").write_bytes(b"\n")
    raw.write_configs(config={"model_type": "t5"})
    with pytest.raises(BackbenchError, match=r"without a tokenizer.json needs .*extra `export`"):
        open_processor("text", Path("model"), raw.TEXT_INPUTS, HelperPool(Limits()).converter)


def test_a_folder_without_a_tokenizer():
    with pytest.raises(BackbenchError, match=r"found no tokenizer\.json.*--processor"):
        raw.opened("text", raw.TEXT_INPUTS, config={"model_type": "bert"})


@IN_ONE_FOLDER
@given(
    st.sampled_from([*raw.word_piece(), "padding", "truncation"]),
    st.recursive(
        st.none() | st.integers() | st.sampled_from(["BPE", "Precompiled", "ByteLevel", "Left"]),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(["type", "vocab", "content", "direction"]), inner)
        ),
    ),
)
def test_a_damaged_tokenizer_works_or_is_refused(key, value):
    try:
        processor = opened(tokenizer=raw.word_piece(**{key: value}), tokenizer_config={})
        row = encoded(processor, text("good"))["input_ids"]
    except BackbenchError as error:
        assert str(error).startswith(("model", "reviews.csv"))
    else:
        assert np.isin(row, range(len(raw.WORDS))).all()
