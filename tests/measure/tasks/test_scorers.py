import base64
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from backbench.data.examples import Example
from backbench.data.tasks import Task
from backbench.errors import CaseError
from backbench.measure.tasks import changed_samples
from backbench.measure.tasks.classification import ClassScorer
from backbench.measure.tasks.embedding import NeighbourScorer, pooled
from backbench.measure.tasks.generation import PerplexityScorer
from backbench.measure.tasks.image import ImageScorer
from backbench.measure.tasks.items import Change, Item, UnscoredError
from backbench.measure.tasks.user_metric import FunctionScorer

TASK = Task(output="y")


def items(own, theirs, labels=None, **inputs):
    for at, (got, want) in enumerate(zip(own, theirs, strict=True)):
        label = None if labels is None else labels[at]
        example = Example(f"row {at}", label=labels and str(label), class_index=label)
        given = {name: np.asarray(rows[at]) for name, rows in inputs.items()}
        yield Item(example, {"y": np.asarray(got)}, {"y": np.asarray(want)}, given.copy)


def scored(scorer, *arguments, **inputs):
    for item in items(*arguments, **inputs):
        scorer.add(item)
    return scorer.result()


def classified(own, theirs, labels=None, **task):
    return scored(ClassScorer(Task(output="y", **task)), own, theirs, labels)


def test_flips_come_before_larger_shifts_and_rounding_is_no_change():
    theirs = [[0.0, 9], [0.0, 0.1], [0.0, 1], [1.0, 0]]
    own = [[0.0, 0.5], [0.1, 0.0], [0.0, 1.0001], [1.0, 0]]
    found = classified(own, theirs, [1, 1, 0, 0], class_names=("bad", "good"))
    assert (found.metric, found.agreement) == ("accuracy", 0.75)
    assert (found.drop.score, found.drop.reference_score) == (0.5, 0.75)
    assert [(one.example.place, one.reference_answer, one.answer) for one in found.changes] == [
        ("row 1", "good (0.52)", "bad (0.52)"),
        ("row 0", "good (1.00)", "good (0.62)"),
    ]


@pytest.mark.parametrize(
    ("own", "theirs", "known", "agreement"),
    [
        ([[0.4], [-1.0]], [[0.6], [2.0]], None, 0.5),
        ([[0.4], [0.1]], [[0.6], [0.9]], None, 0),
        ([[0.4], [0.1]], [[0.6], [0.9]], False, 1),
        ([0.4, 0.7], [0.6, 0.9], True, 0.5),
    ],
)
def test_one_score_is_held_against_a_threshold(own, theirs, known, agreement):
    found = classified(own, theirs, [1, 1], gives_probabilities=known)
    assert (found.agreement, found.drop.score, found.drop.reference_score) == (
        *(agreement, agreement, 1),
    )


def test_a_multi_label_answer_changes_with_any_of_its_classes():
    found = classified([[5.0, -1, -1]], [[5.0, 1, -1]], is_multi_label=True)
    assert (found.metric, found.drop.drop) == ("agreement", 1)
    assert found.changes[0].reference_answer == "class 0 (0.99), class 1 (0.73)"


def test_labels_and_maps_are_answers_too():
    assert classified(["cat", "dog"], ["cat", "cat"]).agreement == 0.5
    assert classified([3, 7], [3, 3], [3, 7]).drop.drop == -0.5
    scorer, keys = ClassScorer(TASK), {"y[keys]": np.array([10, 20])}
    own, theirs = (keys | {"y[values]": np.array(side)} for side in ([0.7, 0.3], [0.2, 0.8]))
    scorer.add(Item(Example("row", class_index=20), own, theirs, dict))
    found = scorer.result()
    assert (found.drop.drop, found.changes[0].answer) == (1, "class 10 (0.70)")


def test_labels_that_the_reference_gets_wrong_are_doubted():
    scores = [[2.0, 0]] * 20
    assert classified(scores, scores, [0] * 20).caveat is None
    assert "gets only 2 of 20 right" in classified(scores, scores, [0] * 2 + [1] * 18).caveat


@pytest.mark.parametrize(
    ("own", "theirs", "labels", "message"),
    [
        ([[1.0, 2]], [[1.0, 2, 3]], None, "another shape"),
        ([np.eye(2)], [np.eye(2)], None, "one score for each class"),
        ([[1.0, 2]], [[1.0, 2]], [2], "row 0 has the label 2"),
    ],
)
def test_outputs_that_are_no_classes_get_no_score(own, theirs, labels, message):
    with pytest.raises(UnscoredError, match=message):
        classified(own, theirs, labels)


@pytest.mark.parametrize(
    ("modes", "vector"),
    [
        (("cls",), [1, 8]),
        (("lasttoken",), [4, 2]),
        (("max", "mean"), [4, 8, 2.5, 5]),
        (("weightedmean",), [3, 4]),
        (("mean_sqrt_len_tokens",), [5 / 2**0.5, 10 / 2**0.5]),
    ],
)
def test_tokens_are_pooled_as_the_config_says(modes, vector):
    assert pooled(np.array([[1, 8], [4, 2]]), modes) == pytest.approx(vector)


def test_neighbours_need_enough_samples_that_differ():
    vectors = np.random.default_rng(0).normal(size=(40, 8))
    assert scored(NeighbourScorer(TASK), vectors, 3 * vectors).changes == []
    with pytest.raises(UnscoredError, match=r"needs 20 samples, and there are 19 \(give more"):
        scored(NeighbourScorer(TASK), vectors[:19], vectors[:19])
    with pytest.raises(UnscoredError, match="the same embedding"):
        scored(NeighbourScorer(TASK), vectors, np.ones_like(vectors))


def test_an_images_channels_may_come_first_or_last():
    theirs = np.random.default_rng(0).uniform(-1, 3, (2, 3, 16, 16))
    theirs[0, 0, 0, :2] = -1, 3
    found = [
        scored(ImageScorer(TASK, items(side, side)), side + 0.04, side)
        for side in (theirs, theirs.transpose(0, 2, 3, 1))
    ]
    assert found[0].drop == found[1].drop
    assert found[0].psnr_db == found[1].psnr_db == pytest.approx(40)


def test_a_model_that_knows_nothing_has_the_vocabulary_as_its_perplexity():
    sure = np.full((3, 7), -np.inf)
    sure[[0, 1, 2], [5, 6, 0]] = 1
    own, theirs, ids = [np.zeros((3, 7)), np.zeros((1, 7))], [sure, sure[:1]], [[4, 5, 6], [4]]
    found = scored(PerplexityScorer(TASK, "ids"), own, theirs, ids=ids)
    assert (found.drop.score, found.drop.reference_score) == pytest.approx((7, 1))
    assert (found.drop.samples, found.agreement) == (1, 0)
    assert found.changes[0].answer == "perplexity 7.00"


@pytest.fixture
def function():
    def write(body):
        Path("own_metric.py").write_text(f"def score(outputs, reference, label):\n    {body}")
        return FunctionScorer("own_metric:score")

    yield write
    del sys.modules["own_metric"]


def test_a_function_may_print_and_write_to_its_arrays(function, capsys):
    scorer = function("print(label); reference['y'] -= outputs['y']; return -abs(reference['y'])")
    found = scored(scorer, [[1.0], [5.0]], [[2.0], [2.0]], [0, 1])
    assert (found.drop.score, found.drop.reference_score) == (-2, 0)
    assert (found.changes[0].answer, capsys.readouterr().out) == ("score -3", "")


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("return outputs['x']", "raised KeyError: 'x' (own_metric.py, line 2)"),
        ("raise SystemExit", "raised SystemExit"),
        ("return float('nan')", "returned nan; expected one finite number"),
        ("return outputs['y']", "returned array([1., 2.])"),
        ("return '1'", "returned '1'"),
        ("pass", "returned None"),
    ],
)
def test_a_functions_fault_names_it_and_the_sample(function, body, problem):
    with pytest.raises(CaseError) as raised:
        scored(function(body), [[1.0, 2]], [[1.0, 2]])
    assert raised.value.reason.startswith(f"--metric own_metric:score, given row 0, {problem}")


def test_the_record_stays_small_whatever_the_samples_hold():
    noise = np.random.default_rng(0).uniform(size=(3, 200, 100))
    Image.fromarray((noise.T * 255).astype(np.uint8)).save("in.png")
    example = Example("in.png", ("a\n\x1b" * 10**5,), Path("in.png"))
    found = changed_samples.recorded([Change(example, "a", "b", (noise, noise, noise[:1]))] * 5)
    assert sum(len(one.model_dump_json()) for one in found) < 100_000
    assert found[0].text.isprintable()
    assert list(found[0].pictures) == ["input", "reference", "output", "difference"]
    width, height = Image.open(io.BytesIO(base64.b64decode(found[0].pictures["output"]))).size
    assert height == 2 * width >= 32
