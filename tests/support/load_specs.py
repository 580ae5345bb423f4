"""Loads a model into a runner in the test's own process."""

from dataclasses import replace

from backbench_runners.protocol import LoadSpec


def loaded(runner, path, inputs, outputs=("y",), precision="fp32", **fields):
    shapes = {name: list(values.shape) for name, values in inputs.items()}
    spec = LoadSpec(
        model=str(path),
        device="cpu",
        precision=precision,
        threads=1,
        shapes=shapes,
        min_shapes=shapes,
        opt_shapes=shapes,
        max_shapes=shapes,
        fixed_dims={},
        output_names=list(outputs),
    )
    runner.load(replace(spec, **fields))
    return runner
