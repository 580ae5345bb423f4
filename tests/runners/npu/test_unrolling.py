"""Loops, branches and functions on the emulator."""

import pytest

import nested_models
from backbench.backends.base import Compiled
from backbench.backends.npu.audit import Auditor
from backbench.backends.npu.backend import NpuBackend
from backbench.backends.npu.records import Emulation
from backbench.errors import CaseError
from nested_models import NESTED, PRODUCT, STEERED
from npu_oracle import COMPILES_KERNELS
from npu_programs import compiled, everything, in_float, sqnr_db

pytestmark = COMPILES_KERNELS
NEED_SHAPES = ("loop over an axis", "scan")


def emulated(text):
    sample = nested_models.sample(path := nested_models.save(text))
    program, _ = compiled(path, everything("dual-int16"), [sample])
    assert sqnr_db(program.run(sample)["y"], in_float(path, sample)["y"]) > 50
    return Auditor(program).run(sample)


def estimate(audit):
    emulation = Emulation(**dict(audit), device={}, matched={}, unmatched=[], notes=[])
    return NpuBackend().estimate(Compiled(None, "", "", emulation.model_dump()))


@pytest.mark.parametrize("name", [name for name in NESTED if name not in NEED_SHAPES])
def test_what_constants_decide_runs_in_integers(name):
    text, products = NESTED[name]
    audit = emulated(text)
    assert {node.unit for node in audit.nodes} == {"integer"}
    found = [node.operations for node in audit.nodes if node.op_type == "MatMul"]
    assert sum(found) == 2 * products * PRODUCT


@pytest.mark.parametrize(
    ("text", "products"), [*((NESTED[name][0], 8) for name in NEED_SHAPES), (STEERED["branch"], 3)]
)
def test_any_other_body_counts_as_float_work(text, products):
    audit = emulated(text)
    assert audit.nodes[-1].unit == "fallback"
    assert audit.nodes[-1].operations == pytest.approx(2 * products * PRODUCT, rel=0.02)
    assert audit.weight_bytes >= 32 * 32 * (2 + 4)
    with pytest.raises(CaseError, match="would run in float"):
        estimate(audit)


def test_work_that_cannot_be_counted_gets_no_estimate():
    audit = emulated("""(float[8, 32] x) => (float[8, 32] y) {
        z = MatMul(x, w)
        y = Einsum<equation = "ij,jk,kl->il">(z, v, v)
    }""")
    with pytest.raises(CaseError, match="the work of Einsum can't be counted"):
        estimate(audit)
