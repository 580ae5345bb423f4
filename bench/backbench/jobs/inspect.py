"""Describes a model, a scenario, or a file of shapes or settings."""

from collections.abc import Callable
from pathlib import Path

from backbench import file_kinds
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models import builtin, sources
from backbench.models.checkpoints import Exporter
from backbench.models.model import ModelFormat, NeedsRuntimeError, OnnxFormat, format_of
from backbench.records.inspection import MAX_TEXT_MIB, Inspection, Tensor, giga
from backbench.records.schema import Selection
from backbench.scenario import expressions, shape_flags, shape_ranges
from backbench.validation import check_names, read_text
from backbench.wording import listing
from backbench_runners.protocol import Shapes

Activity = Callable[[str], None]


def describe(
    source: str, inputs: list[str], selection: Selection, activity: Activity = lambda text: None
) -> Inspection:
    is_name = source.replace("-", "_").isidentifier() and not Path(source).exists()
    if source.casefold().endswith(".toml") or is_name:
        return _read_scenario(source, selection, activity)
    return read(source, inputs, selection, activity)


def read(
    source: str, inputs: list[str], selection: Selection, activity: Activity = lambda text: None
) -> Inspection:
    """Describe a file without a runtime. `inputs` picks inputs, or names unmarked ones."""
    if shape_flags.are_in(source):
        found = shape_flags.read(source, "the flags")
    elif sources.is_builtin(source) or sources.is_on_hub(source) or _is_model_folder(source):
        found = _read_named(source, activity)
    else:
        found = _read_path(Path(source).expanduser(), inputs)
    if count_macs := found.count_macs:
        shapes, unbound = _bind(found.inputs, selection)
        if unbound:
            note = f"GMAC needs the size of {listing(unbound)}; give --dim or --shape."
            found = found.replace(notes=[*found.notes, note])
        else:
            found = found.replace(gmacs=giga(count_macs(shapes)))
    elif selection.dims or selection.shapes:
        raise BackbenchError(f"{source}: --dim and --shape count the GMAC of ONNX models alone")
    return found.with_inputs(inputs, source)


def _is_model_folder(source: str) -> bool:
    return sources.is_model_folder(Path(source).expanduser(), installed().formats)


def _read_scenario(source: str, selection: Selection, activity: Activity) -> Inspection:
    """Describe a scenario's inputs, with the ranges that its profile gives them."""
    from backbench.measure.probe import open_probe
    from backbench.scenario.loading import find

    scenarios = find([source], None, Path(), installed())
    if len(scenarios) > 1:
        raise BackbenchError(f"{source}: found {len(scenarios)} scenarios; expected one")
    with open_probe(selection, activity=activity) as probe:
        (plan,) = probe.plan(selection, scenarios)
    low, opt, high = plan.profile.bounds
    stages = {stage.name: stage.model for stage in plan.scenario.stage}
    return Inspection(
        format="scenario",
        inputs=[
            Tensor(name=name, dtype=given.declared.dtype.name).within(
                low[name], high[name], opt=opt[name], shape=list(given.axes)
            )
            for name, given in plan.signature.inputs.items()
        ],
        outputs=[Tensor(name=name) for name in plan.cases[0].source.outputs],
        details={
            "model": plan.scenario.model,
            **({"stages": stages} if stages else {}),
            "shapes": list(dict.fromkeys(group.point.label for group in plan.groups)),
        },
    )


def _read_named(source: str, activity: Activity) -> Inspection:
    """Describe a built-in model, a folder's, or one on the hub, without its external data."""
    from backbench.measure.helpers import open_workspace
    from backbench.models import onnx_reader

    if sources.is_builtin(source):
        return onnx_reader.inspect(builtin.build(source).outline())
    with open_workspace(activity=activity) as workspace:
        exporter = Exporter(workspace.helpers.converter, workspace.activity)
        path = sources.locate(source, Path(), workspace.cache, [OnnxFormat()], exporter).path
    with sources.naming_other_kinds(path, OnnxFormat(), []):
        proto = onnx_reader.parse(path)
    return onnx_reader.inspect(onnx_reader.without_large_tensors(proto, None))


def _read_path(path: Path, inputs: list[str]) -> Inspection:
    formats = installed().formats
    model_format = format_of(path, formats)
    kind = None if model_format or not path.is_file() else file_kinds.identify(path)
    if kind is file_kinds.ONNX:  # under another suffix, as `run` takes it
        model_format = OnnxFormat()
    if not (path.exists() or isinstance(model_format, OnnxFormat)):  # which words it as `run` does
        raise BackbenchError(f"{path}: no such file")
    if model_format and (not path.is_dir() or model_format.folder_suffixes):
        return _read_model(path, model_format)
    if kind:
        raise BackbenchError(f"{path}: found {kind.noun}; {sources.advice_on(path, kind, formats)}")
    if not path.is_file():
        advice = path.is_dir() and file_kinds.advise_on_folder(path, sources.suffixes(formats))
        problem = f"found a folder; {advice}" if advice else f"expected {_readable_kinds()}"
        raise BackbenchError(f"{path}: {problem}")
    for backend in installed().backends.values():
        if found := backend.inspect(path):
            return found
    text = read_text(path, "a text file", MAX_TEXT_MIB)
    if found := shape_ranges.parse(text, path, inputs):
        return found
    noun = "another kind of text" if text.strip() else "an empty file"
    raise BackbenchError(f"{path}: found {noun}; expected {_readable_kinds()}")


def _read_model(path: Path, model_format: ModelFormat) -> Inspection:
    try:
        with sources.naming_other_kinds(path, model_format, installed().formats):
            return model_format.inspect(path)
    except NeedsRuntimeError as error:
        found = f"found {model_format.noun}, which only its runtime reads, in `backbench run`"
        raise BackbenchError(f"{path}: {found}; expected {_readable_kinds()}") from error


def _readable_kinds() -> str:
    backends = installed().backends.values()
    kinds = [kind for backend in backends if backend.formats for kind in backend.inspects]
    kinds += ["a Paddle shape-range file", "trtexec's shape flags"]
    kinds += [kind for backend in backends if not backend.formats for kind in backend.inspects]
    return f"{', '.join(kinds[:-1])}, or {kinds[-1]}"


def _bind(inputs: list[Tensor], selection: Selection) -> tuple[Shapes, list[str]]:
    """Return the shapes that --dim and --shape give, or else the names that still lack a size."""
    axes = {tensor.name: tensor.axes or () for tensor in inputs}
    dims = [axis for shape in axes.values() for axis in shape if isinstance(axis, str)]
    computed = expressions.among(dims)
    settable = [*dims, *(part for one in computed.values() for part in one.parts)]
    flags = ("--dim", selection.dims, settable), ("--shape", selection.shapes, axes)
    for flag, given, known in flags:
        for name, values in given.items():
            check_names([name], known, f"{flag}: there is no")
            if len(values) > 1:
                raise BackbenchError(f"{flag}: found {len(values)} values for {name}; expected one")
    sizes = {dim: size for dim, (size,) in selection.dims.items()}
    shapes = {name: shape for name, (shape,) in selection.shapes.items()}
    for tensor in inputs:
        if (shape := shapes.get(tensor.name)) and tensor.axes is not None:
            pairs = zip(tensor.axes, shape, strict=False)
            fits = all((sizes.setdefault(a, b) if isinstance(a, str) else a) == b for a, b in pairs)
            if not fits or len(tensor.axes) != len(shape):
                raise BackbenchError(f"--shape: {tensor.name} is {shape}; expected {tensor.shape}")
    sizes = expressions.completed(sizes, computed)
    unbound = expressions.lacking(dims, sizes, computed)
    unbound += [t.name for t in inputs if t.shape is None and t.name not in shapes]
    if unbound:
        return {}, unbound
    bound = {name: [sizes[a] if isinstance(a, str) else a for a in axes[name]] for name in axes}
    return bound | shapes, []
