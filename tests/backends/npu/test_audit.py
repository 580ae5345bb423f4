"""What the audit finds in a program's nodes."""

import numpy as np
import pytest

from backbench.backends.npu.audit import Auditor
from npu_oracle import COMPILES_KERNELS
from npu_programs import X, compiled, everything, in_float, layer, sqnr_db

pytestmark = COMPILES_KERNELS


def test_the_audit_counts_what_saturates():
    program, _ = compiled(layer(), everything("int16"), [{"x": X["x"].clip(-1, 1)}])
    found = Auditor(program).run(X)
    (node,) = found.nodes
    assert f"Up to {np.mean(np.abs(X['x']) > 1):.1%} of the values saturate" in found.findings[-1]
    assert node.input_thresholds[0] == pytest.approx(1)
    assert node.saturated_share == np.mean(np.abs(X["x"]) > 1)
    want = in_float(layer(), X)["y"]
    assert node.alone_sqnr_db == pytest.approx(sqnr_db(program.run(X)["y"], want))
