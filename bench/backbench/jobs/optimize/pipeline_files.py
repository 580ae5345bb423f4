"""Writes the load.py of a pipeline, from its stages' scripts and its wiring."""

from collections.abc import Mapping
from pathlib import Path

from backbench.backends import load_scripts
from backbench_runners.assemblies import AssemblySpec
from backbench_runners.handovers import StageWiring
from backbench_runners.pipelines import PipelineWiring
from backbench_runners.protocol import Settings

_TEMPLATE = Path(__file__).with_name("pipeline_load.py.jinja")


def script(spec: AssemblySpec, scripts: Mapping[str, str], settings: Settings) -> str:
    """Compose load.py. `scripts` and `settings` have each stage's own, by its name."""
    assert isinstance(spec.wiring, PipelineWiring)
    # A stage's name need not be one that Python takes for a function.
    loaders = {name: f"load_stage_{at}" for at, name in enumerate(scripts, start=1)}
    stages = [_described(one, loaders[one.name], settings[one.name]) for one in spec.wiring.stages]
    wiring = load_scripts.filled(_TEMPLATE, stages=stages, requests=spec.requests or 1)
    functions = (load_scripts.as_function(loaders[name], one) for name, one in scripts.items())
    return "\n\n".join([wiring, *functions])


def _described(stage: StageWiring, loader: str, settings: Settings) -> dict[str, object]:
    return {
        "name": stage.name,
        "loader": loader,
        "repeat": stage.repeat,
        "has_state": bool(settings.get("resets_state")),
        "given": stage.given,
        "fed": {feed.input: [feed.stage, feed.output] for feed in stage.fed},
        "fed_back": {feed.input: feed.output for feed in stage.fed_back},
        "schedules": {
            one.input: {"values": one.values, "dtype": one.dtype, "axes": one.axes}
            for one in stage.schedules
        },
    }
