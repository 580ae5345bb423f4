from pathlib import Path

import pytest

import small_models
from backbench.backends.catalog import installed


def test_a_plugin_that_fails_to_import_is_named_and_left_out(install_plugin, caplog):
    install_plugin("[backbench.backends]\nbroken = no_such_module:Backend\n")
    assert "broken" not in installed().backends and "openvino" in installed().backends
    assert "the backend broken is left out: no_such_module:Backend" in caplog.text


def test_a_plugin_with_only_a_runner_may_add_a_backend_or_replace_a_runner(install_plugin):
    install_plugin("[backbench.runners]\nMine = a:Runner\nopenvino = b:Runner\n")
    catalog = installed()
    assert catalog.backend(catalog.parse_target("MINE:Any")).runner == "a:Runner"
    assert catalog.backend(catalog.parse_target("ov:cpu")).runner == "b:Runner"
    assert catalog.owner("openvino").name == "openvino"


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (" ORT : CUDAExecutionProvider", "onnxruntime:cuda"),
        ("ov:GPU.0", "openvino:gpu"),
        ("ov:GPU.1", "openvino:gpu.1"),
        ("coreml:ANE", "coreml:ane"),
    ],
)
def test_a_target_may_be_spelled_as_its_vendor_spells_it(text, target):
    assert installed().parse_target(text) == target


@pytest.mark.parametrize("text", ["coreml:npu", "openvino", "openvino:a b", ":cpu", "cuda"])
def test_an_impossible_target_is_refused(text):
    with pytest.raises(ValueError, match="unknown target"):
        installed().parse_target(text)


def test_a_plugin_under_the_emulators_name_has_its_own_devices_timed(install_plugin):
    install_plugin("[backbench.runners]\nnpu = vendor:Runner\n")
    catalog = installed()
    assert catalog.backends["npu"].runner == "vendor:Runner"
    assert catalog.backend("npu:board").is_timed
    assert "fp32" in catalog.backend("npu:board").default_precisions
    assert not catalog.backend("npu:emulated").is_timed


def test_a_plugin_under_core_mls_name_may_load_onnx(install_plugin):
    install_plugin("[backbench.runners]\ncoreml = vendor:Runner\n")
    assert installed().backend("coreml:cpu").model_facts(Path(small_models.mlp())) == {}
