"""Runs `python -m benchmarks [CHECK ...]`, which exits with 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    agreement,
    explaining,
    harness,
    npu,
    own_data,
    regressions,
    task_coverage,
    tensorrt_placement,
    verdicts,
    wall_time,
)
from benchmarks.arrivals import checks as arrivals
from benchmarks.common import report
from benchmarks.generation import with_onnxruntime, with_openvino
from benchmarks.optimizing import checks as optimizing
from benchmarks.pipeline import checks as pipeline

CHECKS = {
    "help": wall_time.help_page,
    "tiny": wall_time.tiny_model,
    "quick": wall_time.quick_suite,
    "suite": wall_time.default_suite,
    "overhead": harness.overhead,
    "memory": harness.memory,
    "question": own_data.question,
    "many_rows": own_data.many_rows,
    "optimize_minilm": optimizing.minilm,
    "optimize_classifier": optimizing.classifier,
    "optimize_resnet": optimizing.resnet,
    "benchmark_app": agreement.with_benchmark_app,
    "throughput": agreement.under_load,
    "bare_loop": agreement.with_bare_loop,
    "queueing": arrivals.queueing,
    "loadgen": arrivals.with_loadgen,
    "generation_onnxruntime": with_onnxruntime.check,
    "generation_openvino": with_openvino.check,
    "pipeline": pipeline.check,
    "npu_encoder": npu.encoder,
    "npu_vae": npu.vae,
    "npu_1b": npu.action_1b,
    "npu_tune": npu.tune,
    "coverage": verdicts.coverage,
    "task_coverage": task_coverage.check,
    "verdicts": verdicts.error_rates,
    "slow_model": verdicts.slow_model,
    "trend_size": regressions.trend_size,
    "trend_steps": regressions.trend_steps,
    "profile": explaining.coverage,
    "culprit": explaining.slowed_operator,
    "inspect": explaining.inspection,
    "tensorrt_placement": tensorrt_placement.check,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)}")
names = parser.parse_args().checks or list(CHECKS)
if unknown := set(names) - set(CHECKS):
    parser.error(f"no such check: {', '.join(unknown)}; expected {', '.join(CHECKS)}")

missed = False
for name in names:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BACKBENCH_CACHE"] = str(Path(folder, "cache"))
        os.environ["NUMBA_CACHE_DIR"] = str(Path(folder, "kernels"))
        missed |= report(CHECKS[name](Path(folder)))
sys.exit(missed)
