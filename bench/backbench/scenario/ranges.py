"""A scenario's profile, taken from a Paddle shape-range file or from trtexec's flags."""

from dataclasses import asdict
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.inspection import axes, files
from backbench.inspection.records import Tensor
from backbench.models.model import Model, axis_name
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.schema import Dim, InputSpec, Scenario
from backbench.scenario.selection import Selection


def applied(loaded: LoadedScenario, model: Model) -> Scenario:
    """The scenario's own `dims` and shapes come first."""
    scenario = loaded.scenario
    if not scenario.shape_ranges:
        if any(spec.range_of for spec in scenario.inputs.values()):
            raise BackbenchError("`range_of` needs `shape_ranges`")
        return scenario
    path = loaded.folder / Path(scenario.shape_ranges).expanduser()
    specs = {one.name: scenario.inputs.get(one.name, InputSpec()) for one in model.inputs}
    wanted = {}
    for one in model.inputs:
        own = specs[one.name].shape or one.shape
        shape = [None if a == axis_name(one.name, at) else a for at, a in enumerate(own or ())]
        if own is None or not all(isinstance(axis, int) for axis in own):
            declared = Tensor(name=one.name, shape=None if own is None else shape)
            wanted[specs[one.name].range_of or one.name] = declared
    if not wanted:
        raise BackbenchError("`shape_ranges`: the model has no dynamic input")
    try:
        found = files.read(str(path), list(wanted), Selection())
        if not all(one.min and one.opt and one.max for one in found.inputs):
            raise BackbenchError(f"{path}: expected a shape-range file, or trtexec's shape flags")
        shapes, spans = axes.name_axes([axes.fitted(wanted[one.name], one) for one in found.inputs])
    except BackbenchError as error:
        renamed = " `inputs.NAME.range_of` gives another name." * ("expected one of" in str(error))
        raise BackbenchError(f"`shape_ranges`: {error}.{renamed}") from error
    shaped = {name: specs[name].model_copy(update={"shape": s}) for name, s in shapes.items()}
    dims = {name: Dim(**asdict(span)) for name, span in spans.items()}
    return scenario.model_copy(
        update={"inputs": scenario.inputs | shaped, "dims": dims | scenario.dims}
    )
