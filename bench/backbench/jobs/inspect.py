"""Describes a model, a scenario, or a file of shapes or settings."""

import contextlib
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.models import builtin, sources
from backbench.models.cache import Cache
from backbench.models.model import NeedsRuntimeError, OnnxFormat, format_of
from backbench.records.inspection import MAX_TEXT_MIB, Inspection, Tensor, giga
from backbench.records.schema import Selection
from backbench.scenario import shape_flags, shape_ranges
from backbench.tensors import Axis
from backbench.validation import check_names, read_text
from backbench.wording import listing
from backbench_runners.protocol import Shapes

_NEVER_TEXT = (".bin", ".pt", ".pth", ".pkl", ".safetensors", ".npz", ".h5")


def describe(source: str, inputs: list[str], selection: Selection) -> Inspection:
    is_name = source.replace("-", "_").isidentifier() and not Path(source).exists()
    if source.casefold().endswith(".toml") or is_name:
        return _read_scenario(source, selection)
    return read(source, inputs, selection)


def read(source: str, inputs: list[str], selection: Selection) -> Inspection:
    """Describe a file without a runtime. `inputs` picks inputs, or names unmarked ones."""
    if shape_flags.are_in(source):
        found = shape_flags.read(source, "the flags")
    elif sources.is_builtin(source) or sources.is_on_hub(source):
        found = _read_named(source)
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


def _read_scenario(source: str, selection: Selection) -> Inspection:
    """Describe a scenario's inputs, with the ranges that its profile gives them."""
    from backbench.measure.probe import open_probe
    from backbench.scenario.loading import find

    scenarios = find([source], None, Path(), installed())
    if len(scenarios) > 1:
        raise BackbenchError(f"{source}: found {len(scenarios)} scenarios; expected one")
    with open_probe(selection) as probe:
        (plan,) = probe.plan(selection, scenarios)
    low, opt, high = plan.profile.bounds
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
            "shapes": list(dict.fromkeys(group.point.label for group in plan.groups)),
        },
    )


def _read_named(source: str) -> Inspection:
    """Describe a built-in model, or an ONNX model on the hub without fetching its weights."""
    from backbench.models import onnx_reader

    if sources.is_builtin(source):
        return onnx_reader.inspect(builtin.build(source).outline())
    proto = onnx_reader.parse(sources.fetch(source, Cache()))
    return onnx_reader.inspect(onnx_reader.without_large_tensors(proto, None))


def _read_path(path: Path, inputs: list[str]) -> Inspection:
    model_format, suffix = format_of(path, installed().formats), path.suffix.casefold()
    if isinstance(model_format, OnnxFormat):  # It words a missing file's error as `run` does.
        return model_format.inspect(path)
    if not path.exists():
        raise BackbenchError(f"{path}: no such file")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(23) == b"version https://git-lfs":
                raise BackbenchError(f"{path}: a Git LFS pointer; run `git lfs pull`")
    if model_format and (path.is_file() or suffix in model_format.folder_suffixes):
        with contextlib.suppress(NeedsRuntimeError):
            return model_format.inspect(path)
    if model_format or suffix in _NEVER_TEXT or not path.is_file():
        raise BackbenchError(f"{path}: expected {_readable_kinds()}")
    for backend in installed().backends.values():
        if found := backend.inspect(path):
            return found
    text = read_text(path, "a text file", MAX_TEXT_MIB)
    if found := shape_ranges.parse(text, path, inputs):
        return found
    kind = "another kind of text" if text.strip() else "an empty file"
    raise BackbenchError(f"{path}: found {kind}; expected {_readable_kinds()}")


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
    for flag, given, known in ("--dim", selection.dims, dims), ("--shape", selection.shapes, axes):
        for name, values in given.items():
            check_names([name], known, f"{flag}: there is no")
            if len(values) > 1:
                raise BackbenchError(f"{flag}: found {len(values)} values for {name}; expected one")
    sizes: dict[Axis, int] = {dim: size for dim, (size,) in selection.dims.items()}
    shapes = {name: shape for name, (shape,) in selection.shapes.items()}
    for tensor in inputs:
        if (shape := shapes.get(tensor.name)) and tensor.axes is not None:
            pairs = zip(tensor.axes, shape, strict=False)
            fits = all(sizes.setdefault(a, b if isinstance(a, str) else a) == b for a, b in pairs)
            if not fits or len(tensor.axes) != len(shape):
                raise BackbenchError(f"--shape: {tensor.name} is {shape}; expected {tensor.shape}")
    unbound = [dim for dim in dims if dim not in sizes]
    unbound += [t.name for t in inputs if t.shape is None and t.name not in shapes]
    if unbound:
        return {}, unbound
    bound = {name: [sizes[a] if isinstance(a, str) else a for a in axes[name]] for name in axes}
    return bound | shapes, []
