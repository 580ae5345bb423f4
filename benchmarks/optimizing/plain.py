"""Runs a model in its plain runtime, or through a load.py, in a process of its own.

`python -m benchmarks.optimizing.plain judge|judge-all|time PROBLEM.json WAY_AS_JSON`
"""

import importlib.util
import json
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.optimizing.problem import Arrays, Problem, Run, judge

_WARM_S, _TURN_S = 0.2, 0.05


@dataclass(frozen=True)
class Way:
    """One way to run one file: an .onnx, an OpenVINO .xml, or a load.py."""

    name: str
    file: str
    threads: int
    is_static: bool = True

    def __str__(self) -> str:
        if self.file.endswith(".py"):
            return self.name
        shapes = "static" if self.is_static else "dynamic"
        return f"{self.name} ({shapes} shapes, threads={self.threads})"

    def command(self, action: str, problem_file: Path) -> list[str]:
        module = "benchmarks.optimizing.plain"
        return [sys.executable, "-m", module, action, str(problem_file), json.dumps(asdict(self))]

    def load(self, sample: Arrays) -> Run:
        loaders = {".onnx": _onnx_runtime, ".xml": _openvino, ".py": _shipped}
        return loaders[Path(self.file).suffix](self, sample)


def _onnx_runtime(way: Way, sample: Arrays) -> Run:
    import onnx
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = way.threads
    options.log_severity_level = 3
    if way.is_static:
        for port in onnx.load(way.file, load_external_data=False).graph.input:
            sizes = sample[port.name].shape if port.name in sample else ()
            for axis, size in zip(port.type.tensor_type.shape.dim, sizes, strict=False):
                if axis.dim_param:
                    options.add_free_dimension_override_by_name(axis.dim_param, size)
    session = ort.InferenceSession(way.file, options, providers=["CPUExecutionProvider"])
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _openvino(way: Way, sample: Arrays) -> Run:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(way.file)
    if way.is_static:
        model.reshape({name: list(values.shape) for name, values in sample.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # the default is bf16 on a CPU that has it
        "INFERENCE_NUM_THREADS": way.threads,
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    places = {name: at for at, port in enumerate(compiled.outputs) for name in port.names}

    def run(inputs: Arrays) -> Arrays:
        outputs = request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()
        return {name: outputs[at] for name, at in places.items()}

    return run


def _shipped(way: Way, sample: Arrays) -> Run:
    spec = importlib.util.spec_from_file_location("load", way.file)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    run: Run = module.load()
    return run


def _times_ms(run: Run, inputs: Arrays, seconds: float) -> list[float]:
    """Time calls for that long, after one untimed call that refills the CPU's caches."""
    run(inputs)
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        run(inputs)
        times.append(1e3 * (time.perf_counter() - start))
    return times


def main(action: str, problem_file: str, way: str) -> None:
    """Print a verdict, or else say when it is warm and time a turn for each line of input."""
    problem = Problem.read(Path(problem_file))
    inputs = next(problem.examples("held_out")).inputs
    run = Way(**json.loads(way)).load(inputs)
    if action != "time":
        print(json.dumps(asdict(judge(problem, run, stops_early=action == "judge"))))
        return
    print(*_times_ms(run, inputs, _WARM_S), flush=True)
    for _ in sys.stdin:
        print(*_times_ms(run, inputs, _TURN_S), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
