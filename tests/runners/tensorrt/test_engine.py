"""TensorRT-RTX really builds engines, without a GPU."""

from pathlib import Path

import pytest

import small_models
from backbench_runners.protocol import LoadSpec
from marks import needs_rtx, variants

TARGET = ["tensorrt:cuda"]
PRECISIONS = ["fp32", "tf32", "fp16", "bf16", "int8"]


@needs_rtx
@pytest.mark.parametrize(
    ("source", "dims"),
    variants(small_models.WORKLOADS.items(), lambda source, _: source.endswith("vocab=99")),
)
def test_every_builtin_model_builds_in_every_precision(build, source, dims):
    if source.endswith("layout=ane"):  # any narrower, its engines are mostly their kernels' code
        source = source.replace("width=128", "width=256")
    built = build(source, TARGET, dims=dims)
    assert [(each.precision, each.reason) for each in built] == [(p, None) for p in PRECISIONS]
    size = {each.precision: Path("artifacts", each.file).stat().st_size for each in built}
    # Each engine holds its weights in its own type.
    assert max(size["fp16"], size["bf16"]) < 0.9 * size["fp32"]
    assert size["int8"] < size["fp32"]


@needs_rtx
@pytest.mark.parametrize(("source", "dims"), list(small_models.WORKLOADS.items())[:3])
def test_one_engine_serves_a_whole_profile(build, source, dims):
    name = dims[0].partition("=")[0]
    Path("s.toml").write_text(
        f"model = '{source}'\nshape_mode = 'dynamic'\ndims.{name} = {{min = 2, opt = 4, max = 8}}"
    )
    built = build("s.toml", TARGET, ["fp16"])
    assert [each.reason for each in built] == [None] * 3
    assert len({each.file for each in built}) == 1


@needs_rtx
@pytest.mark.runtime
def test_tf32_is_off_unless_it_is_the_precision():
    from backbench_runners.tensorrt import engine

    empty = dict.fromkeys(("shapes", "min_shapes", "opt_shapes", "max_shapes", "fixed_dims"), {})  # noqa: RUF024
    maker = engine.trt.Builder(engine.LOG)
    for precision in PRECISIONS:
        spec = LoadSpec(
            model="", device="cuda", precision=precision, threads=1, output_names=[], **empty
        )
        config = engine.configure(maker, spec, None)
        assert config.get_flag(engine.trt.BuilderFlag.TF32) == (precision == "tf32")


@needs_rtx
def test_a_failed_build_names_the_operator(build):
    text = "m (float[3, 3] x) => (float y) { y = Det(x) }"
    (built,) = build(small_models.save("m.onnx", text), TARGET, ["fp32"])
    assert built.status == "failed"
    assert "the Det node '/y'" in built.reason


@needs_rtx
@pytest.mark.runtime
@pytest.mark.parametrize("bad", [{"graph": "1"}, {"optimization_level": "6"}, {"cuda_graph": "x"}])
def test_a_wrong_option_is_named(bad):
    from backbench_runners.tensorrt import engine

    with pytest.raises(ValueError, match=next(iter(bad))):
        engine.parse_options(bad)
