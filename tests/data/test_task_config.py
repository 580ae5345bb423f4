import json
from pathlib import Path

import pytest

from backbench.data.task_config import read_task
from backbench.errors import BackbenchError

TWO = {"0": "NEGATIVE", "1": "POSITIVE"}


def write(name, document):
    (path := Path("model", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def task_of(architecture, kind=None, **config):
    write("config.json", {"architectures": [architecture], **config})
    return read_task(Path("model"), kind, None, None)


def sentence_transformer(pooling, *later, path="1_Pooling"):
    kinds = {"Transformer": "", "Pooling": path} | dict.fromkeys(later, "later")
    modules = [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in kinds.items()]
    write("modules.json", modules)
    write("1_Pooling/config.json", pooling)
    return task_of("MPNetForMaskedLM")


@pytest.mark.parametrize(
    ("architecture", "config", "kind"),
    [
        ("DistilBertForSequenceClassification", {"id2label": TWO}, "classification"),
        ("ResNetForImageClassification", {}, "classification"),
        ("BertModel", {"id2label": {"0": "LABEL_0"}}, "embedding"),
        ("GPT2LMHeadModel", {"id2label": {"0": "LABEL_0"}}, "generation"),
        ("LlamaForCausalLM", {}, "generation"),
        ("Swin2SRForImageSuperResolution", {}, "image"),
        ("BertForTokenClassification", {"id2label": TWO}, None),
        ("BertForMaskedLM", {}, None),
        ("GPT2DoubleHeadsModel", {}, None),
        ("T5Model", {"is_encoder_decoder": True}, None),
        ("BertForSequenceClassification", {"id2label": {"0": "LABEL_0"}}, None),
        ("BertForSequenceClassification", {"num_labels": 1}, None),
        ("BertForSequenceClassification", {"id2label": TWO, "problem_type": "regression"}, None),
    ],
)
def test_the_architecture_gives_the_kind(architecture, config, kind):
    task = task_of(architecture, **config)
    assert task.kind == kind
    assert kind or "--metric" in task.why_no_kind


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"id2label": {"0": "cat", "1": "dog"}}, "classification"),
        ({"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}, None),
        ({"id2label": {"0": "score"}}, None),
        ({"id2label": {"0": "cat", "1": "dog"}, "model_type": "detr"}, None),
    ],
)
def test_a_config_that_only_names_classes_is_a_classifiers(config, kind):
    write("config.json", config)
    assert read_task(Path("model"), None, None, None).kind == kind


def test_classes_are_named_by_their_index_and_not_their_order():
    names = {"10": "ten", "2": "two", "0": "zero"}
    found = task_of("BertForSequenceClassification", id2label=names).class_names
    assert (len(found), found[0], found[1], found[2], found[10]) == (
        *(11, "zero", "LABEL_1", "two", "ten"),
    )


def test_a_given_kind_wins():
    assert task_of("BertForSequenceClassification", "embedding").kind == "embedding"
    task = task_of("BertForSequenceClassification", "classification", num_labels=1)
    assert (task.kind, task.class_names) == ("classification", ())
    assert read_task(None, "image", "y", "m:f").output == "y"


def test_a_multi_label_head_is_told_apart():
    config = {"id2label": TWO, "problem_type": "multi_label_classification"}
    assert task_of("BertForSequenceClassification", **config).is_multi_label


@pytest.mark.parametrize(
    ("config", "pooling"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ("cls",)),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, ("max", "mean")),
        ({"pooling_mode_lasttoken": True, "pooling_mode_mean_tokens": False}, ("lasttoken",)),
        ({"pooling_mode": "cls"}, ("cls",)),
    ],
)
def test_a_sentence_transformer_has_its_own_pooling(config, pooling):
    task = sentence_transformer(config, "Normalize")
    assert (task.kind, task.pooling, task.after_pooling) == ("embedding", pooling, ())


def test_a_module_that_turns_the_pooled_vector_is_noted():
    assert sentence_transformer({}, "Dense", "Normalize").after_pooling == ("Dense",)


def test_a_vision_transformer_is_pooled_by_its_class_token():
    assert task_of("Dinov2Model", model_type="dinov2").pooling == ("cls",)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda: task_of("BertModel", id2label={"first": "a"}), "id2label"),
        (lambda: task_of("BertModel", num_labels=10**12), "num_labels"),
        (lambda: sentence_transformer({"pooling_mode": "median"}), "unknown pooling mode"),
        (lambda: sentence_transformer({"pooling_mode_mean_tokens": False}), "every pooling mode"),
        (lambda: sentence_transformer({}, path="../other"), "leaves the model's folder"),
        (lambda: sentence_transformer({}, path="2_Pooling"), "no such file"),
    ],
)
def test_a_bad_config_is_refused_by_its_name(read, message):
    with pytest.raises(BackbenchError, match=rf"\.json: .*{message}"):
        read()
