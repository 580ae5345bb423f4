"""What the rest of backbench knows about a model, and the formats that models are read from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from backbench.errors import BackbenchError, CaseError
from backbench.files import check_file, content_key, files_of, hash_file, hash_files
from backbench.models.storage import Storage
from backbench.precisions import AS_BUILT
from backbench.records.inspection import Inspection, Tensor
from backbench.tensors import ModelInput, axis_name
from backbench_runners.macs import total_macs
from backbench_runners.protocol import Interface, Port, Shapes

if TYPE_CHECKING:
    import onnx

    from backbench.models.assemblies import Assembly

Describe = Callable[[str, Path], Interface]
"""Asks the runtime of the named format about a file, or raises CaseError."""


@dataclass(frozen=True, kw_only=True)
class Node:
    name: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    macs: int | None
    scope: str | None = None
    """Its module's path, where the exporter noted one apart from the name."""
    nested_macs: dict[str, int | None] | None = None
    """For a loop, a branch or a call of a function: the work of each node within, in all."""


@dataclass(frozen=True)
class Graph:
    """A model's nodes at given input shapes."""

    nodes: list[Node]
    """Each node comes after those that it reads."""
    inputs: frozenset[str]
    elements: dict[str, int]
    """The size of each tensor whose shape is known."""
    floats: frozenset[str] = frozenset()
    fixed_outputs: frozenset[str] = frozenset()
    """The model's outputs whose size is known to follow from the input shapes alone."""
    output_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shapes of those outputs."""

    @property
    def macs(self) -> int | None:
        return total_macs(node.macs for node in self.nodes)

    def live(self) -> list[Node]:
        """List the nodes that depend on the inputs' values. A runtime computes the others once."""
        flowing, found = set(self.inputs), []
        for node in self.nodes:
            if node.op_type not in ("Shape", "ShapeOf") and flowing.intersection(node.inputs):
                flowing.update(node.outputs)
                found.append(node)
        return found


@dataclass(frozen=True)
class Analysis:
    """The part of a `Graph` that every case needs."""

    macs: int | None
    fixed_outputs: frozenset[str]
    node_macs: dict[str, int | None] = field(default_factory=dict)
    """The multiply-accumulates of each node that may have any, nested ones too, by name."""


@dataclass(frozen=True, kw_only=True)
class Model:
    source: str
    format: str
    path: Path | None
    """None for a built-in model, which is written to the cache when it is needed."""
    files: tuple[Path, ...] = ()
    """`path` and its weights, or all the files in it if it is a folder."""
    digest: str
    size_bytes: int
    parameters: int | None = None
    """How many weights it holds, as `inspect` counts them."""
    native_gmacs: float | None = None
    """The arithmetic of a native model that has no `graph`, if its file shows every shape."""
    stored_precision: str = AS_BUILT
    """What its graph computes in, whatever type its weights are stored in."""
    storage: Storage | None = None
    """How it holds its weights, if backbench reads its graph."""
    inputs: tuple[ModelInput, ...] = ()
    outputs: tuple[str, ...] = ()
    random_outputs: frozenset[str] = frozenset()
    has_unnamed_dims: bool = False
    outline: "onnx.ModelProto | None" = None
    """An ONNX model's graph, without its large tensors."""
    graph: Callable[[Shapes], Graph | None] = lambda _: None
    """A function that gives the graph at some shapes, or None if that can't be known."""
    is_native: bool = False
    """Whether it is in the format of a runtime that runs it just as it is."""
    default_shapes: Shapes = field(default_factory=dict)
    """The shapes that a native model was made for."""
    unread: CaseError | None = None
    """Why a native model can't be read here. It then has no inputs and no outputs."""
    config_folder: Callable[[], Path | None] = lambda: None
    """Finds or downloads the folder with its config.json, and its tokenizer or processor."""
    assembly: "Assembly | None" = None
    """Its parts, if it is several files that run as one. It then has no `path` or graph."""
    _analyses: dict[str, Analysis] = field(default_factory=dict, init=False, compare=False)

    @property
    def is_builtin(self) -> bool:
        """Whether its weights are generated, or those of any of its parts."""
        if self.assembly:
            return any(part.model.is_builtin for part in self.assembly.parts)
        return self.path is None

    def analyse(self, shapes: Shapes) -> Analysis:
        """Sum up the graph at these input shapes. Each result is computed once."""
        if (key := content_key(shapes)) not in self._analyses:
            if self.assembly:
                self._analyses[key] = Analysis(
                    self.assembly.macs(shapes), self.assembly.fixed_outputs(shapes)
                )
                return self._analyses[key]
            if not (graph := self.graph(shapes)):
                return Analysis(None, frozenset())
            node_macs: dict[str, int | None] = {}
            for node in (node for node in graph.nodes if node.macs != 0):
                for name, macs in (node.nested_macs or {node.name: node.macs}).items():
                    node_macs[name] = total_macs([node_macs.get(name, 0), macs])
            self._analyses[key] = Analysis(graph.macs, graph.fixed_outputs, node_macs)
        return self._analyses[key]


class NeedsRuntimeError(BackbenchError):
    """Only a runtime can read the model, and the command starts none."""


@dataclass(frozen=True)
class ModelFile:
    """The file or folder that a format is asked to read."""

    source: str
    """The model's name as the user gave it."""
    path: Path
    format: str
    ask_runtime: Describe | None = None
    download: Callable[[str], object] | None = None
    """Fetches a file that lies beside the model, if the model is on the hub."""
    hash_one: Callable[[Path], str] = hash_file

    def sibling(self, name: str, role: str, least_bytes: int) -> Path:
        """Return a file that must lie beside the model. `role` describes it in an error."""
        if self.download:
            self.download(name)
        check_file(path := self.path.parent / name, role, least_bytes)
        return path

    def describe(self) -> Interface:
        """Ask the format's runtime, in a worker, for the model's inputs and outputs."""
        if not self.ask_runtime:
            problem = f"found a {self.format} model; expected an ONNX model"
            raise NeedsRuntimeError(f"{self.path}: {problem}")
        return self.ask_runtime(self.format, self.path)

    def blank_model(self, files: Sequence[Path]) -> Model:
        """Make a Model that knows its files, but nothing yet of what they hold."""
        return Model(
            source=self.source,
            format=self.format,
            path=self.path,
            files=tuple(files),
            digest=hash_files(files, self.hash_one),
            size_bytes=sum(file.stat().st_size for file in files),
        )


class ModelFormat:
    """A kind of model file. Every command imports it, so its methods import heavy readers late."""

    name: str
    """Its name in `Runner.formats` and `Model.format`."""
    noun: str
    """What a message calls a file of this format, such as "an engine"."""
    suffixes: tuple[str, ...]
    """All its suffixes, in lower case and with the dot."""
    compiled_suffixes: tuple[str, ...] = ()
    """The suffixes of models that the runner loads without a `build`."""
    folder_suffixes: tuple[str, ...] = ()
    """The suffixes of models that are folders."""
    is_native: bool = False
    """Whether its runtime runs a model just as it is, in one precision."""

    def read(self, file: ModelFile) -> Model:
        """Read a model's inputs and outputs. By default, the runner's `describe` is asked."""
        return native_model(file, self, file.describe())

    def inspect(self, path: Path) -> Inspection:
        """Describe a model without starting a runtime. By default, tell what `read` finds."""
        model = self.read(ModelFile(str(path), path, self.name))
        return Inspection(
            format=self.name,
            is_model=True,
            inputs=[Tensor.of_axes(i.name, i.dtype.name, i.shape) for i in model.inputs],
            outputs=[Tensor(name=name) for name in model.outputs],
        )


class OnnxFormat(ModelFormat):
    name = "onnx"
    noun = "an ONNX model"
    suffixes = (".onnx",)

    def read(self, file: ModelFile) -> Model:
        from backbench.models import onnx_reader

        return onnx_reader.read(file)

    def inspect(self, path: Path) -> Inspection:
        from backbench.models import onnx_reader

        return onnx_reader.inspect_file(path)


def unusable_input(source: str, name: str, kind: str) -> BackbenchError:
    expected = "a float, integer or bool tensor"
    return BackbenchError(f"{source}: input {name!r} is {kind}; expected {expected}")


def format_of(path: Path, formats: Iterable[ModelFormat]) -> ModelFormat | None:
    return next((known for known in formats if path.suffix.casefold() in known.suffixes), None)


def native_model(file: ModelFile, model_format: ModelFormat, interface: Interface) -> Model:
    """Make the Model of a file of which only the inputs and outputs are known."""
    return replace(
        file.blank_model(files_of(file.path)),
        stored_precision=interface.precision or AS_BUILT,
        inputs=tuple(map(_input, interface.inputs)),
        outputs=tuple(interface.outputs),
        is_native=model_format.is_native,
        default_shapes={port.name: port.shape for port in interface.inputs},
    )


def _input(port: Port) -> ModelInput:
    axes = tuple(
        least if least == most and index not in port.open_axes else axis_name(port.name, index)
        for index, (least, most) in enumerate(zip(port.low, port.high, strict=True))
    )
    return ModelInput(port.name, np.dtype(port.dtype), axes)
