"""What a bundle's texts lose, and what they keep."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backbench.jobs.devices.known_models import node_scopes
from backbench.jobs.devices.redaction import Redactor

SCOPES = node_scopes()
KNOWS_NOBODY = Redactor([], [], SCOPES)
ORDINARY = ("a", "in", "cpu", "conv", "half", "float", "nvidia", "root", "name", "model", "32")
REPLY = {
    "Layers": [
        {
            "Name": "/conformance/Conv_1 + /conformance/Add || /model/layers.0/mlp/up_proj/MatMul",
            "LayerType": "Conv",
            "Inputs": [{"Format/Datatype": "Half", "Dimensions": [1, 32], "Location": "N/A"}],
            "TacticName": "sm80_xmma_fprop_f16f16_f32_tilesize_32 in a NVIDIA cpu float",
            "TacticValue": "0x9a3f0c1b2d4e5f60718293a4b5c6d7e8",
            "Metadata": "[ONNX Layer: /conformance/0/MatMul]\x1e[ONNX Layer: /lm_head/MatMul]",
        }
    ]
}
TEMPLATES = (
    "/home/{0}/venv/lib/x.onnx",
    "/Users/{0}/Library/Caches/a b/c",
    "/mnt/nfs/{0}/model.onnx",
    "/data/{0}",
    "~/{0}/x",
    "../../home/{0}/x",
    "file:///srv/{0}/x",
    "C:\\Users\\{0}\\AppData\\Local\\Temp\\x.engine",
    "d:/work/{0}/x",
    "C:\\Program Files (x86)\\{0}\\x",
    "C:\\Users\\Some {0}\\x",
    "\\\\?\\C:\\Users\\{0}\\x",
    "\\\\{0}\\share\\x",
    "\\\\nas\\{0}\\x",
)
CONTEXTS = ("{}", 'File "{}", line 3', "can't open '{}': denied", "a\n{}\nb", "--model={}", "({})")
WRAPPERS = (str, repr, json.dumps, lambda t: json.dumps({"k": [t]}), lambda t: f"log {t!r}")

words = st.text("qxzjkéЖ李", min_size=1, max_size=6).map("zq{}".format)
wrappings = st.lists(st.sampled_from(WRAPPERS), max_size=3)


def wrapped(text, wrappers):
    for wrap in wrappers:
        text = wrap(text)
    return text


def redact(value, names=(), folders=()):
    return (Redactor(names, folders, SCOPES) if names or folders else KNOWS_NOBODY).redact(value)


@settings(max_examples=25)
@given(words, wrappings)
def test_no_path_is_left_even_of_an_unknown_user(word, wrappers):
    for template, context in itertools.product(TEMPLATES, CONTEXTS):
        text = wrapped(context.format(template.format(word)), wrappers)
        found = json.dumps(redact({"stderr": [text], text: 1}))
        assert "zq" not in found, text
        assert "<path>" in found


@settings(max_examples=20)
@given(words, wrappings)
def test_no_name_is_left(name, wrappers):
    text = f"{name}@x, by {name}. a\n{name} {name}_cache {name}-laptop {name.upper()}"
    found = redact(wrapped(text, wrappers), [name])
    assert (found.count("<name>"), found.casefold().count("zq")) == (6, 0)


@pytest.mark.parametrize("name", [*ORDINARY, "onform", "ONNX", "Layers"])
def test_a_name_that_is_a_word_or_part_of_one_changes_no_reply(name):
    reply = {"report": json.dumps(REPLY), "events": REPLY, "device": "cpu"}
    assert redact(reply, [name], [f"/home/{name}", f"/{name}"]) == reply


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_word_goes_where_it_is_used_as_a_name(name):
    text = f"{name}@{name} USER={name} host name: {name} in /home/{name}/x.py"
    assert redact(text, [name]) == "<name>@<name> USER=<name> host name: <name> in <path:x.py>"


def test_a_reply_in_json_stays_json():
    reply = json.dumps(REPLY | {"Plugin": "C:\\Users\\zq\\", "UUID": [1, 2]})
    assert json.loads(redact(reply)) == REPLY | {"Plugin": "<path>\\", "UUID": "<id>"}


def test_a_traceback_keeps_its_files_and_lines():
    text = 'File "/opt/zq & co; [1]/lib/runner.py", line 7, in load\nsee https://onnx.ai/a/b, 1/2.'
    assert redact(text, folders=["/opt/zq & co; [1]"]) == (
        'File "<path:runner.py>", line 7, in load\nsee https://onnx.ai/a/b, 1/2.'
    )


@given(
    st.uuids(),
    st.sampled_from(["GPU-{}", "MIG-{}", "{{{}}}", "id {.hex}", "Serial Number : X{.int}"]),
    wrappings,
)
def test_no_id_is_left(uuid, template, wrappers):
    found = redact(wrapped(template.format(uuid), wrappers))
    assert "<id>" in found
    assert uuid.hex[:8] not in found
    assert str(uuid.int) not in found


def test_ids_go_by_their_keys_too_and_a_number_that_json_lacks_is_null():
    found = redact({"DEVICE_LUID": "00ab", "serial_number": 7, "serialized": 1, "t": float("nan")})
    assert found == {"DEVICE_LUID": "<id>", "serial_number": "<id>", "serialized": 1, "t": None}
