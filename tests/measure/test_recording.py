from pathlib import Path

import numpy as np

import small_models
from backbench.errors import CaseError
from backbench.measure.forms import Measurement, PreparedCase
from backbench.measure.recording import to_record
from backbench.records.row import NO_RUN


def recorded(plan, extra=""):
    (case,) = plan(f"model = 'mlp.onnx'\ndata = 'data'\n{extra}", precisions=["fp32"]).cases
    prepared = PreparedCase(case=case, parts=(case.names,), first_outputs=Path())
    return to_record(Measurement(prepared, error=CaseError("error", "not run")), NO_RUN)


def test_the_inputs_hash_covers_every_sample_and_the_timed_hash_the_first(plan):
    small_models.mlp()
    small_models.samples("data", x=[small_models.normal(1, 8, 64, seed=seed) for seed in range(3)])
    before, single = recorded(plan), recorded(plan, "accuracy.samples = 1")
    np.savez("data/2.npz", x=small_models.normal(1, 8, 64, seed=9))
    after = recorded(plan)
    assert before.inputs_hash != after.inputs_hash and not before.has_inputs_of(after)
    assert before.timed_hash == after.timed_hash == single.inputs_hash

    older = before.replace(inputs_hash=before.timed_hash, timed_inputs_hash=None)
    assert older.timed_hash == before.timed_hash
    assert older.has_inputs_of(before) and before.has_inputs_of(older)
