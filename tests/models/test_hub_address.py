import pytest
from hypothesis import given
from hypothesis import strategies as st

from backbench.errors import BackbenchError
from backbench.models.hub_address import HubAddress, parse_address

COMMIT = "0123456789" * 4


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("hf://a/b", ["a/b"]),
        ("HF://models/a/b/", ["a/b"]),
        ("hf://gpt2", ["gpt2"]),
        ("hf://gpt2@main/onnx/m.onnx", ["gpt2", "main", "onnx/m.onnx"]),
        ("hf://a/b/sub/m@2.onnx", ["a/b", None, "sub/m@2.onnx"]),
        ("hf://a/b@refs/pr/1", ["a/b", "refs/pr/1"]),
        ("hf://a/b@refs/pr/12/m.onnx", ["a/b", "refs/pr/12", "m.onnx"]),
        ("hf://a/b@refs/m.onnx", ["a/b", "refs", "m.onnx"]),
        ("hf://a/b@topic%2Fnew/m.onnx", ["a/b", "topic/new", "m.onnx"]),
        ("hf://datasets/a/b@refs/convert/duckdb/x", ["a/b", "refs/convert/duckdb", "x", "dataset"]),
        ("hf://spaces/a/b/m.onnx", ["a/b", None, "m.onnx", "space"]),
        ("https://huggingface.co/a/b?library=transformers", ["a/b"]),
        ("https://hf.co/a/b/tree/refs%2Fpr%2F1/onnx", ["a/b", "refs/pr/1", "onnx"]),
        ("https://huggingface.co/a/b/blob/v1/my%20m.onnx", ["a/b", "v1", "my m.onnx"]),
        ("https://hf.co/gpt2/resolve/main/m.onnx?download=1", ["gpt2", "main", "m.onnx"]),
    ],
)  # fmt: skip
def test_an_address_is_read_as_the_hub_reads_it(source, parts):
    assert parse_address(source) == HubAddress(*parts)


@pytest.mark.parametrize(
    "source",
    [
        *("hf://", "hf://a/b@", "hf://../b/m.onnx", "hf://a/b/../m.onnx", "hf://a/b//etc/m.onnx"),
        *("hf://a/b/x\\..\\m.onnx", "https://huggingface.co/a/b/discussions/1"),
        "https://huggingface.co/a/b/blob/main/%2E%2E/m.onnx",
    ],
)
def test_a_bad_address_is_told_the_form(source):
    with pytest.raises(BackbenchError, match="expected hf://owner/repo"):
        parse_address(source)


WORD = st.from_regex(r"[a-c1][a-c1._-]{0,3}", fullmatch=True)


@given(
    st.builds(
        HubAddress,
        st.tuples(WORD, WORD).map("/".join),
        st.none() | st.sampled_from(["refs/pr/3", "refs/heads/x"]) | st.text("a/@% é", min_size=1),
        st.lists(WORD, max_size=3).map("/".join),
        st.sampled_from(["model", "dataset", "space"]),
    )
)
def test_an_address_in_a_message_can_be_pasted(address):
    assert parse_address(str(address)) == address


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("hf://a/b/onnx/model.onnx", "b"),
        ("hf://a/b/model.onnx", "b/model"),
        ("hf://a/b/openvino/m.xml", "b/openvino/m.xml"),
        (f"hf://a/b@{COMMIT}/onnx/model_q4.onnx", f"b@{COMMIT}/onnx/model_q4"),
        ("hf://models/a/b", "b"),
        (f"hf://a/b@{COMMIT}", "b@0123456"),
    ],
)
def test_the_scenario_is_named_after_the_repository(source, name):
    assert parse_address(source).scenario_name == name
