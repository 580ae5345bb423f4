"""The static int8 recipes that a search is offered, made as a search makes them."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

import masked_models
import small_models
from backbench.backends import recipes
from backbench.backends.static_int8 import static_candidates
from backbench.errors import CaseError
from backbench.scenario.cases import Recipe


@pytest.fixture
def case_of(plan):
    def make(path, more=""):
        cases = plan(f"model = '{path}'\nprecisions = ['int8']\n{more}").groups[0].cases
        return replace(cases[-1], precision="fp32")

    return make


def test_each_candidate_has_its_own_file_and_names_its_settings(case_of, workspace):
    case = case_of(small_models.cnn())
    plain, clipped, _ = found = static_candidates(case, workspace)
    assert [one.variant for one in found] == ["", "mse", "percentile"]
    mixed = [clipped.with_float(["a"]), clipped.with_float(["d"])]
    files = [recipes.apply("int8-asymmetric", one.case(case), workspace) for one in found + mixed]
    assert len({file.key for file in files}) == len(files)
    as_run = recipes.apply("int8-asymmetric", replace(case, precision="int8"), workspace)
    assert (plain.can_mix, files[0].key) == (True, as_run.key)
    settings = "ranges of least squared error, bias correction, 8-bit sums and pooling"
    assert settings in files[-1].description
    assert files[-1].description.endswith("1 layer in float")
    assert "sums" not in recipes.apply("int8-symmetric", clipped.case(case), workspace).description


def test_a_model_without_calibration_samples_gets_none(case_of, workspace):
    assert not static_candidates(replace(case_of(small_models.mlp()), calibration=()), workspace)


def test_a_wrong_setting_fails_before_any_conversion(case_of, workspace):
    case = replace(case_of(small_models.mlp()), recipe=Recipe(settings={"group_size": 32}))
    with pytest.raises(CaseError, match="no setting 'group_size'"):
        recipes.apply("int8-asymmetric", case, workspace)


@pytest.mark.runtime
def test_a_variant_is_calibrated_without_padding(case_of, workspace):
    text = """m (int64[1, 6] input_ids, int64[1, 6] attention_mask) => (float[1, 6, 8] y) {
        x = Gather(table, input_ids)
        product = MatMul(x, weight)
        column = Unsqueeze(attention_mask, last)
        real = Cast<to = 1>(column)
        y = Mul(product, real)
    }"""
    table = masked_models.TABLE.copy()
    table[0] = 500
    constants = {"table": table, "weight": masked_models.WEIGHT, "last": np.array([-1])}
    source, sample = small_models.save("m.onnx", text, **constants), masked_models.sample("111100")
    small_models.samples("seen", **{name: [values] for name, values in sample.items()})
    case = case_of(source, "calibration = 'seen'")
    (want,) = ort.InferenceSession(source).run(None, sample)
    errors = {}
    for one in static_candidates(case, workspace):
        path = recipes.apply("int8-asymmetric", one.case(case), workspace).make()
        errors[one.variant] = np.abs(ort.InferenceSession(path).run(None, sample)[0] - want).max()
    assert errors[""] > 0.5
    assert max(errors["smooth=auto"], errors["smooth=0.7"]) < 0.05
