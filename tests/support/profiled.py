"""Profiles small models in the test's process."""

from pathlib import Path

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.jobs.profile import job, operators
from backbench.jobs.run import Progress, Settings
from backbench.scenario import selection

CPUS = ["onnxruntime:cpu", "openvino:cpu"]
MLP_MACS = {"/a": 8 * 64 * 128, "/d": 8 * 128 * 32}

# No test looks at how exact a profile's times are.
operators.Brief.max_rounds = 3
operators._STREAMED = (1, 512, 512)


def profile(model, targets=CPUS[:1], precisions=("fp32",), accuracy=False, **flags):
    names = [str(name) for name in (model if isinstance(model, list) else [model])]
    chosen = selection.parse(installed(), names, targets, list(precisions), quick=True, **flags)
    settings = Settings(results=Path("results"), limits=Limits())
    return job.profile(chosen, None, settings, job.Extras(accuracy, False), Progress())[0]


def macs(case):
    return {op.node: round(op.gmacs * 1e9) for op in case.ops if op.gmacs}
