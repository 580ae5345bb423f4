"""TensorRT's half in the parent process."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from backbench.backends import recipes
from backbench.backends.base import Backend
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.static_int8 import static_candidates
from backbench.backends.tensorrt import trtexec
from backbench.backends.vendor_tools import CallTimes, TimedCase
from backbench.backends.workspace import Artifact, Workspace
from backbench.models.model import ModelFormat
from backbench.records.schema import Selection
from backbench.scenario.cases import Case, Recipe
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.backends.tensorrt.service import TensorRtService

_CONVERTER: "Service[TensorRtService]" = Service(f"{__package__}.service:TensorRtService")
_INT4 = "int4-weights"
_BLOCK_SIZE, _LARGE_BLOCK_SIZE = 64, 128


class EngineFormat(ModelFormat):
    """An engine, which only TensorRT itself can read."""

    name = "tensorrt"
    noun = "an engine"
    suffixes = compiled_suffixes = (".engine", ".plan", ".trt")
    is_native = True


class TensorRtBackend(Backend):
    name = "tensorrt"
    aliases = ("trt",)
    devices = ("cuda",)
    formats = (EngineFormat(),)
    default_precisions = ("fp32", "tf32", "fp16", "bf16", "int8")
    runner = "backbench_runners.tensorrt.runner:TensorRtRunner"
    reference_device = None
    ships_compiled = has_timing_cache = True
    run_options = ("cuda_graph",)
    load_template = Path(__file__).with_name("load.py.jinja")
    install_advice = "`pip install tensorrt cuda-bindings nvidia-ml-py` (the extra `tensorrt`)"

    def plugins(self, selection: Selection) -> list[str]:
        return selection.tensorrt_plugins

    def prepare(self, recipe: str, case: Case, workspace: Workspace) -> Artifact:
        if recipe != f"tensorrt-{_INT4}":
            return recipes.apply(recipe, case, workspace)
        recipes.require_fp32(case.model)
        recipes.require_unquantized_weights(case.model)
        block_size = int(case.recipe.settings.get("block_size", _BLOCK_SIZE))
        converter, kept = workspace.helpers.converter(_CONVERTER), sorted(case.recipe.float_layers)
        text = f"fp16 graph, symmetric int4 weights in blocks of {block_size}"
        conversion = recipes.Conversion(
            kind=_INT4,
            description=recipes.with_float_layers(text, kept),
            size_ratio=0.3,
            convert=lambda source, path: converter.to_int4_weights(source, path, block_size, kept),
            depends_on=kept,
        )
        return recipes.converted(case.model, conversion, workspace)

    def vendor_times(self, timed: TimedCase) -> CallTimes:
        return trtexec.time_calls(timed)

    def candidates(self, case: Case, workspace: Workspace) -> list[Candidate]:
        target, static = case.target, static_candidates(case, workspace)
        nodes = case.model.outline.graph.node if case.model.outline else ()
        if static and any(node.op_type == "Softmax" for node in nodes):
            # Leaving chosen layers in float can't tell that the error comes from attention.
            recipe = Recipe({"float_attention": True, "smoothing": "auto"})
            static.append(replace(static[0], name="attention=float", recipe=recipe))
        fp8 = [replace(plain, precision="fp8", can_mix=False) for plain in static[:1]]
        large_blocks = Candidate(
            target=target,
            precision=_INT4,
            name=f"block_size={_LARGE_BLOCK_SIZE}",
            recipe=Recipe({"block_size": _LARGE_BLOCK_SIZE}),
            can_mix=True,
            effort=2,
        )
        return [
            Candidate(target=target, precision="fp16", can_mix=True),
            Candidate(target=target, precision="tf32"),
            *static,
            *fp8,
            Candidate(target=target, precision=_INT4, can_mix=True, effort=2),
            Candidate(target=target, precision="bf16", can_mix=True),
            large_blocks,
        ]

    def settings(self, case: Case) -> list[Setting]:
        graph, thorough = {"cuda_graph": "1"}, {"optimization_level": "5"}
        return [
            Setting(name="cuda_graph", options=graph),
            Setting(name="optimization_level=5", options=thorough),
            Setting(name="cuda_graph+optimization_level=5", options=graph | thorough),
        ]
