"""Raw data becomes samples: which rows, in which shapes, and what is refused."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import reviews
import small_models
from backbench import BackbenchError

SCENARIO = "model = 'classifier/model.onnx'\ndata = 'reviews.csv'\n"


@pytest.fixture(autouse=True)
def classifier():
    reviews.classifier()
    reviews.table(100)


def examples(samples):
    return [example for sample in samples for example in sample.examples]


def texts(samples):
    return [example.texts[0] for example in examples(samples)]


def test_alternating_labels_are_split_in_their_shares(plan):
    plain, quantized = plan(SCENARIO, precisions=["fp32", "int8"]).cases
    judged, calibrating = examples(quantized.samples), examples(quantized.calibration)
    assert Counter(example.class_index for example in judged) == {0: 40, 1: 40}
    assert Counter(example.class_index for example in calibrating) == {0: 10, 1: 10}
    assert len({example.texts for example in judged + calibrating}) == 100
    assert examples(plain.samples) == judged
    assert (plain.task.kind, plain.task.output) == ("classification", "logits")


def test_the_same_rows_are_judged_whatever_is_selected_and_another_seed_draws_others(plan):
    (alone,) = plan(SCENARIO, precisions=["fp32"]).cases
    others = plan(SCENARIO, precisions=["int8"], dims=["seq=4,32", "batch=1,3"]).cases
    assert [texts(case.samples) for case in others] == [texts(alone.samples)] * 4
    assert texts(plan(SCENARIO + "seed = 1").cases[0].samples) != texts(alone.samples)


def test_the_default_shape_cuts_nothing(plan, caplog):
    case = plan(SCENARIO).cases[0]
    assert case.point.sizes == {"batch": 1, "seq": 16}
    assert not any(sample.cut for sample in case.samples)
    assert not caplog.text


def test_cut_texts_are_counted(plan, caplog):
    case = plan(SCENARIO + "dims.seq = {min = 2, max = 8}").cases[0]
    longer = sum(len(text.split()) > 8 for text in texts(case.samples))
    assert case.point.sizes["seq"] == 8
    assert sum(sample.cut for sample in case.samples) == longer > 0
    assert f"{longer} of the 80 judged samples are cut to fit batch=1,seq=8" in caplog.text


@pytest.mark.parametrize(("batch", "dims"), [("batch", ["batch=3"]), ("3", [])])
def test_a_batch_has_one_text_in_each_row(plan, batch, dims):
    reviews.classifier(batch=batch)
    case = plan(SCENARIO, precisions=["int8"], dims=dims).cases[0]
    assert [len(sample.examples) for sample in case.samples] == [3] * 26 + [2]
    assert case.sample_count == 80
    for sample in [*case.samples, *case.calibration]:
        tensors = sample.tensors()
        assert len(tensors["input_ids"]) == (3 if sample in case.samples or not dims else 1)
        rows = zip(sample.examples, tensors["input_ids"], tensors["attention_mask"], strict=False)
        for example, ids, mask in rows:
            assert [reviews.WORDS[one] for one in ids[mask == 1]] == example.texts[0].split()


def test_calibration_texts_are_hardly_padded(plan):
    case = plan(SCENARIO, precisions=["int8"], dims=["seq=64"]).cases[0]
    assert {sample.tensors()["input_ids"].shape[1] for sample in case.calibration} == {8, 16}


def test_with_calibration_data_every_row_is_judged_and_none_calibrates(plan):
    reviews.table(30, "other.csv", first=90)
    case = plan(SCENARIO, precisions=["int8"], calibration="other.csv").cases[0]
    assert texts(case.samples) == [reviews.sentence(n) for n in range(100)]
    assert set(texts(case.calibration)) == {reviews.sentence(n) for n in range(100, 120)}
    with pytest.raises(BackbenchError, match="every sample in `calibration` is also in `data`"):
        plan(SCENARIO, calibration="reviews.csv")


def test_raw_data_and_npz_files_may_be_mixed(plan):
    ids = [np.full((1, 5), number) for number in range(4)]
    small_models.samples("tensors", input_ids=ids, attention_mask=[np.ones((1, 5), int)] * 4)
    case = plan(SCENARIO, precisions=["int8"], calibration="tensors").cases[0]
    assert (case.sample_count, len(case.calibration)) == (100, 4)
    case = plan(SCENARIO, precisions=["int8"], data="tensors", calibration="reviews.csv").cases[0]
    assert (case.sample_count, len(case.calibration), case.task) == (4, 100, None)


def test_with_a_task_every_case_is_judged_on_the_same_npz_files(plan):
    ids = [np.full((1, 5), number) for number in range(20)]
    small_models.samples("tensors", input_ids=ids, attention_mask=[np.ones((1, 5), int)] * 20)
    plain, quantized = plan(SCENARIO, precisions=["fp32", "int8"], data="tensors", max_drop=0).cases
    assert [one.key for one in plain.samples] == [one.key for one in quantized.samples]
    assert (len(plain.samples), len(quantized.calibration)) == (10, 10)


def test_alternating_npz_files_calibrate_on_both_kinds(plan):
    small_models.mlp()
    values = [small_models.normal(1, 8, 64, seed=n) + (10 if n % 2 else -10) for n in range(40)]
    small_models.samples("tensors", x=values)
    case = plan("model = 'mlp.onnx'\ndata = 'tensors'", precisions=["int8"]).cases[0]
    assert len(case.calibration) == 20
    assert 5 <= sum(sample.tensors()["x"].mean() > 0 for sample in case.calibration) <= 15


def test_too_few_rows_and_repeated_rows_are_reported(plan, caplog):
    with Path("reviews.csv").open("a") as file:
        file.write(f"{reviews.sentence(1)},positive\n")
    assert plan(SCENARIO, samples=500).cases[0].sample_count == 80
    assert "1 of its 101 samples repeat another" in caplog.text
    assert "asks for 500, but it is judged on the 80 that calibration leaves" in caplog.text


def test_another_label_gives_the_sample_another_key(plan):
    before = {sample.key for sample in plan(SCENARIO).cases[0].samples}
    table = Path("reviews.csv")
    table.write_text(table.read_text().replace("positive", "1"))
    assert {sample.key for sample in plan(SCENARIO).cases[0].samples} == before
    table.write_text(table.read_text().replace(",1", ",0"))
    assert {sample.key for sample in plan(SCENARIO).cases[0].samples} != before


def test_max_drop_replaces_only_the_default_cosine(plan):
    assert plan(SCENARIO).cases[0].gate.min_cosine == 0.999
    case = plan(SCENARIO + "task.max_drop = '1.5%'").cases[0]
    assert (case.gate.min_cosine, case.max_drop) == (None, 0.015)
    case = plan(SCENARIO + "task.max_drop = 0.5\naccuracy.min_cosine = 0.9", max_drop=0.0).cases[0]
    assert (case.gate.min_cosine, case.max_drop) == (0.9, 0)


def test_a_model_without_its_files_needs_a_processor_and_a_task(plan, caplog):
    Path("alone").mkdir()
    Path("classifier/model.onnx").rename("alone/model.onnx")
    text = "model = 'alone/model.onnx'\ndata = 'reviews.csv'"
    with pytest.raises(BackbenchError, match=r"no tokenizer lies with the model.*--processor"):
        plan(text)
    assert plan(text, processor="classifier").cases[0].task.kind == "classification"
    Path("classifier/config.json").unlink()
    assert plan(text, processor="classifier").cases[0].task is None
    assert "only the outputs are compared" in caplog.text
    with pytest.raises(BackbenchError, match=r"the task can't be scored.*--task"):
        plan(text, processor="classifier", max_drop=0.01)


def test_a_bad_row_is_refused_even_if_it_would_not_be_drawn(plan):
    with reviews.table(3000).open("a") as file:
        file.write("good w1,neutral\n")
    with pytest.raises(BackbenchError, match=r"row 3002.*'neutral'"):
        plan(SCENARIO, samples=10)


def test_repeats_are_not_counted_as_exact_where_only_a_part_is_drawn(plan, caplog):
    header, *rows = reviews.table(1000).read_text().splitlines(keepends=True)
    Path("reviews.csv").write_text("".join([header, *rows, *rows]))
    plan(SCENARIO, samples=10)
    assert "at least 640 of its 2000 samples repeat another" in caplog.text


def test_the_task_is_part_of_the_plans_digest(plan):
    Path("own.py").write_text("a = b = lambda outputs, reference_outputs, label: 1")
    assert plan(SCENARIO, metric="own:a").digest != plan(SCENARIO, metric="own:b").digest
