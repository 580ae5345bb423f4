import sys
from pathlib import Path

import pytest

import small_models as models
from backbench.data.tasks import Task
from backbench.errors import BackbenchError
from backbench.models.model import ModelFile, OnnxFormat
from backbench.scenario.task_outputs import checked


def check(outputs, kind, most_class_index=None, op="Identity", **task):
    names = [one.split()[-1] for one in outputs.split(";")]
    body = "\n".join(f"{name} = {op}(x)" for name in names)
    inputs = "float[batch, 4] x, int64[batch, 4] input_ids"
    path = models.save("m.onnx", f"m ({inputs}) => ({outputs.replace(';', ',')}) {{ {body} }}")
    model = OnnxFormat().read(ModelFile("m.onnx", path, "onnx"))
    shapes = {"x": [2, 4], "input_ids": [2, 4]}
    return checked(Task(kind=kind, **task), model, shapes, most_class_index)


@pytest.mark.parametrize(
    ("outputs", "kind", "chosen"),
    [
        ("float[batch, 9, 8] hidden; float[batch, 3] y", "classification", "y"),
        ("float[batch, 8] features; float[batch, 3] logits", "classification", "logits"),
        ("int64[batch] top; float[batch, 3] y", "classification", "y"),
        ("float[batch, 3, 1, 1] y", "classification", "y"),
        (
            "float[batch, 9, 8] last_hidden_state; float[batch, 8] sentence_embedding",
            *("embedding", "sentence_embedding"),
        ),
        (
            "float[batch, 8] pooler_output; float[batch, 9, 8] last_hidden_state",
            *("embedding", "last_hidden_state"),
        ),
        ("float[batch, 64, 8, 8] features; float[batch, 3, 8, 8] y", "image", "y"),
        ("float[batch, 2, 4, 8] present; float[batch, 4, 50] y", "generation", "y"),
    ],
)
def test_the_output_that_fits_is_chosen(outputs, kind, chosen):
    assert check(outputs, kind).output == chosen


def test_a_named_output_settles_a_tie():
    outputs = "float[batch, 3] a; float[batch, 5] b"
    with pytest.raises(BackbenchError, match=r"'a', 'b' all fit.*task.output = \"a\""):
        check(outputs, "classification")
    assert check(outputs, "classification", output="b").output == "b"
    with pytest.raises(BackbenchError, match="no output 'c'"):
        check(outputs, "classification", output="c")


@pytest.mark.parametrize(
    ("outputs", "kind"),
    [
        ("float[batch, 9, 8] y", "classification"),
        ("float[batch, 1] y", "embedding"),
        ("float[batch, 3] y", "image"),
        ("float[batch, 3] y", "generation"),
    ],
)
def test_a_kind_that_no_output_can_be_is_refused(outputs, kind):
    with pytest.raises(BackbenchError, match=rf"the task is {kind}, but the model gives 'y'"):
        check(outputs, kind)


@pytest.mark.parametrize(("size", "highest"), [(3, 2), (1, 1), ("classes", 3)])
def test_a_label_beyond_the_classes_is_refused(size, highest):
    assert check(f"float[batch, {size}] y", "classification", highest).output == "y"
    with pytest.raises(BackbenchError, match=f"a label is {highest + 1}.* from 0 to {highest}"):
        check(f"float[batch, {size}] y", "classification", highest + 1)


def test_the_config_of_another_model_is_refused():
    with pytest.raises(BackbenchError, match=r"3 scores .* the config names 2 classes"):
        check("float[batch, 3] y", "classification", class_names=("no", "yes"))


@pytest.mark.parametrize(("op", "found"), [("Sigmoid", True), ("LogSoftmax", False), ("Neg", None)])
def test_the_graph_shows_whether_scores_are_probabilities(op, found):
    assert check("float[batch, 4] y", "classification", op=op).gives_probabilities is found


def test_a_dense_module_is_missed_only_where_the_graph_does_not_pool():
    dense = {"after_pooling": ("Dense",)}
    assert check("float[batch, 9, 8] y", "embedding", **dense).after_pooling == ("Dense",)
    assert check("float[batch, 8] y", "embedding", **dense).after_pooling == ()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("own_scores", "expected MODULE:FUNCTION"),
        ("own_scores.py:close", "as in own_scores:close"),
        ("absent_scores:close", "put absent_scores.py in the current folder"),
        ("own_scores:closer", "did you mean 'close'"),
        ("own_scores:short", r"can't be called as short\(outputs, reference_outputs, label\)"),
        ("broken_scores:close", "raised ModuleNotFoundError.*absent_library"),
    ],
)
def test_a_metric_that_cannot_be_called_is_refused(spec, message):
    Path("own_scores.py").write_text("def close(a, b, c): return 1\ndef short(a): return 1")
    Path("broken_scores.py").write_text("import absent_library")
    path = list(sys.path)
    with pytest.raises(BackbenchError, match=message):
        check("float[batch, 3] y", None, metric=spec)
    assert sys.path == path
