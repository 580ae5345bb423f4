"""Padded positions in the audit and the search."""

from pathlib import Path

import pytest

from backbench.backends.catalog import installed
from backbench.backends.npu.audit import Auditor
from backbench.backends.npu.service import NpuService
from backbench.models import sources
from backbench.models.cache import Cache
from backbench.models.padding_masks import padding_of
from backbench_runners.tensor_files import write_tensors
from masked_models import encoder, sample
from npu_oracle import COMPILES_KERNELS
from npu_programs import compiled, everything, in_float, sqnr_db

pytestmark = COMPILES_KERNELS


def test_the_npus_audit_and_search_leave_padding_out():
    path, given = encoder(), sample("11110000")
    program, made = compiled(path, everything("int8"), [given])
    model = sources.open_model(str(path), Path(), Cache(), installed().formats)
    padding = padding_of(model, lambda: given)
    got, want = program.run(given)["states"], in_float(path, given)["states"]
    (node,) = (one for one in Auditor(program, padding).run(given).nodes if one.node == "/states")
    assert node.accumulated_sqnr_db == pytest.approx(sqnr_db(got[:, :4], want[:, :4]), abs=1e-3)
    assert node.accumulated_sqnr_db != pytest.approx(sqnr_db(got, want), abs=0.1)

    made.spec.save(Path("spec.json"))
    write_tensors("0.npz", given)
    service, errors = NpuService(), []
    service.load(path, 1)
    for axes in padding.axes_of(model.outputs), {}:
        service.start_tuning(Path("spec.json"), [Path("0.npz")], [axes], -1, 0, {})
        errors.append(service.error_alone({"/shifted": None}, 1))  # which only padding reads
    assert errors[0] < 1e-10 < errors[1]
