"""What OpenVINO offers to a search."""

from dataclasses import replace
from pathlib import Path

import openvino as ov
import pytest

import small_models
from backbench.backends.catalog import installed
from backbench.backends.openvino import offers
from backbench_runners.openvino.runner import OpenVinoRunner
from load_specs import loaded

PLAIN_CPU = offers.Cpu(system="darwin", cores=4, threads=4, is_hybrid=False, has_bf16=False)


@pytest.fixture
def case_of(plan):
    def make(path):
        text = f"model = '{path}'\ntargets = ['openvino:cpu']\nprecisions = ['int8']"
        return replace(plan(text).groups[0].cases[-1], precision="fp32", threads=4)

    return make


def names(candidates):
    return [f"{one.precision} {one.variant}".strip() for one in candidates]


def test_the_order_follows_the_kind_of_model(case_of, workspace):
    products = offers.candidates(case_of(small_models.mlp()), workspace)
    convolutions = offers.candidates(case_of(small_models.cnn()), workspace)
    assert products[0].precision == "int8-dynamic"
    assert names(convolutions)[:4] == ["int8", "int8 mse", "bf16", "int8 nncf"]
    assert not {"int8-dynamic", "int4-weights"} & {one.precision for one in convolutions}
    assert len(set(names(products))) == len(products)


def test_an_ir_gets_nncfs_int8_and_no_other(case_of, workspace):
    ov.save_model(ov.Core().read_model(small_models.mlp()), "m.xml")
    found = offers.candidates(case_of("m.xml"), workspace)
    assert names(one for one in found if one.precision == "int8") == ["int8 nncf"]


def test_load_options_share_a_file_and_recipes_do_not(case_of, workspace):
    case, backend = case_of(small_models.mlp()), installed().backend("openvino:cpu")

    def key(one):
        recipe = {"int8": "int8-asymmetric", "int8-dynamic": "int8-dynamic-asymmetric"}
        return backend.prepare(
            recipe.get(one.precision, one.precision), one.case(case), workspace
        ).key

    converted = [one for one in offers.candidates(case, workspace) if one.can_mix]
    keys = dict(zip(names(converted), map(key, converted), strict=True))
    assert keys["int8-dynamic"] == keys["int8-weights"]
    assert len({key for name, key in keys.items() if "int8-dynamic smoothed" in name}) == 1
    distinct = ["int8", "int8 nncf", "int8-weights", "int4-weights", "int4-weights group=128"]
    assert len({keys[name] for name in distinct}) == len(distinct)
    assert key(converted[0].with_float(["a"])) != key(converted[0].with_float(["d"]))


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        ({}, []),
        ({"system": "linux"}, ["unpinned"]),
        (
            {"system": "win32", "threads": 6, "is_hybrid": True},
            ["p-cores", "hyper-threading", "pinned"],
        ),
        ({"has_bf16": True}, ["floats=bf16"]),
    ],
)
def test_only_settings_that_can_differ_are_offered(case_of, differences, expected):
    case = replace(case_of(small_models.mlp()), precision="int8")
    found = offers.cpu_settings(case, replace(PLAIN_CPU, **differences))
    assert [one.name for one in found] == expected


def test_openvino_takes_every_cpu_setting(case_of):
    case = case_of(small_models.mlp())
    cpu = replace(PLAIN_CPU, system="linux", threads=6, is_hybrid=True)
    found = [*offers.cpu_settings(case, cpu), *offers.settings(case)]
    options = {name: value for one in found for name, value in one.options.items()}
    feeds = {"x": small_models.normal(1, 8, 64)}
    runner = loaded(OpenVinoRunner(), Path("mlp.onnx"), feeds, options=options)
    output = runner.outputs(runner.bind(feeds)())["y"]
    assert small_models.sqnr_db(output, small_models.mlp_in_numpy(feeds["x"])) > 100
