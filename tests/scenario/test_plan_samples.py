"""A case's samples follow from the case and its scenario, whatever else is selected."""

import pytest

import small_models

MLP = "model = 'mlp.onnx'\n"


@pytest.fixture(autouse=True)
def model():
    small_models.mlp(rows="rows")


def write_data(rows):
    values = [small_models.normal(1, size, 64, seed=seed) for seed, size in enumerate(rows)]
    small_models.samples("data", x=values)


def keys(planned):
    return {
        case.id: ([one.key for one in case.samples], [one.key for one in case.calibration])
        for case in planned.cases
    }


@pytest.mark.parametrize("rows", [[], [2, 3, 5], [2, 2, 2, 3, 3, 5]])
@pytest.mark.parametrize("profile", ["", "dims.rows = {min = 1, opt = 3, max = 8}"])
def test_a_case_has_the_same_samples_alone_as_among_others(plan, rows, profile):
    if rows:
        write_data(rows)
    text = MLP + ("data = 'data'\n" if rows else "") + profile
    targets, precisions = ["onnxruntime:cpu", "npu:emulated"], ["fp32", "int8"]
    together = plan(text, targets=targets, precisions=precisions, dims=["rows=2,3,5"])
    among_others = keys(together)
    for case in together.cases:
        alone = plan(text, targets=[case.target], precisions=[case.precision], dims=[case.shape])
        judged, calibrating = among_others[case.id]
        assert keys(alone) == {case.id: (judged, calibrating)}
        assert not set(judged) & set(calibrating)
        assert calibrating or case.precision == "fp32"


@pytest.mark.parametrize(
    ("files", "asked", "fp32", "int8", "calibrating"),
    [(60, 60, 60, 30, 30), (80, 60, 60, 48, 32), (100, 60, 60, 60, 40), (6, 10, 6, 3, 3)],
)
def test_only_a_case_that_calibrates_gives_up_samples(
    plan, caplog, files, asked, fp32, int8, calibrating
):
    write_data([1] * files)
    text = f"{MLP}data = 'data'\naccuracy.samples = {asked}"
    plain, quantized = plan(text, precisions=["fp32", "int8"]).cases
    assert (len(plain.samples), len(quantized.samples)) == (fp32, int8)
    assert (len(plain.calibration), len(quantized.calibration)) == (0, calibrating)
    assert plain.samples[0].key == quantized.samples[0].key
    for case, judged in (plain, fp32), (quantized, int8):
        assert bool(case.shortfall) == (judged < asked)
        assert (f"asks for {asked}, but it is judged on the {judged}" in caplog.text) == (
            judged < asked
        )
