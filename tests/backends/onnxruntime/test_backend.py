"""ONNX Runtime's converted precisions are read back, and its offers to a search all run."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import kept_servers
from backbench.analysis import counterparts
from backbench.backends.candidates import Candidate
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact
from backbench.errors import BackbenchError, CaseError
from backbench.measure import readback
from backbench.measure.loadable import as_prepared
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.models.cache import Cache
from backbench.records.row import NO_RUN, Row, Status
from backbench.scenario import selection
from backbench.scenario.cases import Recipe
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.protocol import Kernel, Placement
from small_models import cnn, mlp, mlp_in_numpy, mlp_sqnr_db, normal, sqnr_db

TARGET = "onnxruntime:cpu"
BACKEND = installed().backend(TARGET)


def case_of(plan, model, precision):
    return plan(f"model = '{model}'\nprecisions = '{precision}'").groups[0].cases[0]


def test_all_runs_each_precision_and_reads_it_back(measure):
    rows = {row.precision: row for row in measure(mlp(), precisions=["ALL"])}
    assert set(rows) - {"fp16", "bf16"} == {
        *("fp32", "int8", "int8-dynamic", "int8-weights", "int4-weights")
    }
    assert all(row.latency_ms for row in rows.values())
    for name, weights, share, least_db, most_db in (
        ("int8-dynamic", "int8", 1, 30, 50),
        ("int8-weights", "int8", None, 36, 50),
        ("int4-weights", "int4", None, 16, 28),
    ):
        row = rows[name]
        assert (row.stored_weights, row.precision_share) == (weights, share)
        assert row.ran_precision == "int8" and least_db < mlp_sqnr_db(row) < most_db


@pytest.mark.runtime
def test_every_offer_converts_and_loads(plan):
    plain = replace(case_of(plan, mlp(), "int8"), precision="fp32")
    with kept_servers.reused(), open_probe(selection.parse(installed(), [])) as probe:
        offers = BACKEND.candidates(plain, probe.workspace)
        own = [one for one in offers if one.precision.startswith("int") and one.precision != "int8"]
        set_up = [own[0].with_setting(one) for one in BACKEND.settings(plain)]
        assert len({(one.precision, one.variant) for one in offers}) == len(offers)
        for candidate in [*own, *set_up]:
            case, runner, x = candidate.case(plain), OnnxRuntimeRunner(), normal(1, 8, 64)
            artifact = Preparer(probe).artifact(case)
            runner.load(as_prepared(case, artifact, None, Cache()).spec)
            assert 16 < sqnr_db(runner.bind({"x": x})()[0], mlp_in_numpy(x)) < 60
            has_arena = runner._session.get_session_options().enable_cpu_mem_arena
            assert has_arena == ("no-arena" not in candidate.variant)
            ran = readback.read_back(runner.placement({"x": x}), case)[0]
            assert ran.ran_precision == ("fp32" if "float_products" in candidate.name else "int8")

        convolutional = replace(case_of(plan, cnn(), "int8"), precision="fp32")
        offered = {one.precision for one in BACKEND.candidates(convolutional, probe.workspace)}
        assert offered == {"int8", "fp16", "bf16"}
        compressed = Candidate(target=TARGET, precision="int8-weights").case(convolutional)
        with pytest.raises(CaseError, match="matrix products") as raised:
            Preparer(probe).artifact(compressed).make()
        assert raised.value.code == "precision_fallback"


def test_a_file_that_lacks_the_weights_is_refused(plan):
    case = case_of(plan, mlp(), "int4-weights")
    with pytest.raises(CaseError, match="the weights are mostly fp32"):
        as_prepared(case, Artifact("int4", "", {}, lambda: case.model.path), None, Cache())


def test_only_a_mixed_case_may_have_under_half_in_int8(plan):
    case = case_of(plan, mlp(), "int8-dynamic")
    work = {"int8": 4096 * 8, "fp32": 8192 * 8}
    kernels = [Kernel(device="cpu", precision=name, macs=macs) for name, macs in work.items()]
    mixed = replace(case, recipe=Recipe(float_layers=("a",)))
    ran = readback.read_back(Placement(kernels=kernels, threads=1), mixed)[0]
    assert np.isclose(ran.precision_share, 1 / 3) and mixed.names.precision == "mixed"
    readback.require_as_asked(ran, mixed)
    with pytest.raises(CaseError, match="under half of the arithmetic ran in int8; most"):
        readback.require_as_asked(ran, case)


def test_mixed_has_a_colour_and_a_rank_but_cannot_be_asked_for():
    catalog = installed()
    assert catalog.precision_rank("int8") < catalog.precision_rank("mixed")
    assert catalog.precision_rank("mixed") < catalog.precision_rank("unheard-of")
    others = [*catalog.precisions, "unheard-of"]
    assert catalog.colour_of("mixed") not in map(catalog.colour_of, others)
    with pytest.raises(BackbenchError, match="backbench optimize"):
        selection.parse(catalog, [], precisions=["Mixed"])


def test_all_is_no_precision_that_a_gate_can_require(plan):
    with pytest.raises(BackbenchError, match="unknown precision 'all'"):
        plan(f"model = '{Path(mlp())}'\naccuracy.required = 'all'")


def test_a_conversion_is_not_compared_with_the_precision_that_it_computes_in(plan):
    fp32, converted = (case_of(plan, mlp(), name) for name in ("fp32", "int8-weights"))
    assert counterparts.match([fp32], [converted]) == ([(None, converted)], [fp32])
    base, head = (Row.of(case.names, NO_RUN, Status(status="ok")) for case in (fp32, converted))
    assert counterparts.match([base], [head.replace(recipe="int8 weights")])[1] == [base]
    assert counterparts.match([base], [head.replace(recipe="as stored")])[1] == []


@pytest.mark.runtime
def test_a_model_without_attention_is_not_passed_off_as_fused(plan):
    case = replace(case_of(plan, mlp(), "int8-dynamic"), recipe=Recipe({"fused": True}))
    with kept_servers.reused(), open_probe(selection.parse(installed(), [])) as probe:
        error = Preparer(probe).prepare(case).error
    assert error.skips and "finds no attention that it can fuse" in error.reason
