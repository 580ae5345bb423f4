"""Imports the user's own scoring function, which `--metric MODULE:FUNCTION` names."""

import contextlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from backbench.errors import BackbenchError
from backbench.wording import printable, suggest
from backbench_runners.protocol import Tensors

MetricFunction = Callable[[Tensors, Tensors, int | str | None], object]


def import_metric(spec: str) -> MetricFunction:
    lead = f"--metric {printable(spec)}"
    module_name, _, name = spec.partition(":")
    if module_name.endswith(".py"):
        meant = f"{Path(module_name).stem}:{name or 'FUNCTION'}"
        raise BackbenchError(f"{lead}: name the module and not its file, as in {printable(meant)}")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise BackbenchError(f"{lead}: expected MODULE:FUNCTION, as in my_metrics:score")
    try:
        with _current_folder_on_path():
            module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module_name.partition(".")[0]:
            fix = f"put {error.name}.py in the current folder, or install it"
            raise BackbenchError(f"{lead}: there is no such module; {fix}") from error
        raise BackbenchError(f"{lead}: importing it raised {describe(error)}") from error
    function: MetricFunction | None = getattr(module, name, None)
    if not callable(function):
        known = (key for key, value in vars(module).items() if inspect.isfunction(value))
        raise BackbenchError(f"{lead}: the module has no such function; {suggest(name, known)}")
    try:
        inspect.signature(function).bind({}, {}, None)
    except TypeError as error:
        expected = f"{name}(outputs, reference_outputs, label)"
        raise BackbenchError(f"{lead}: it can't be called as {expected}: {error}") from error
    except ValueError:  # a compiled function may show no signature
        pass
    return function


def describe(error: BaseException) -> str:
    return printable(f"{type(error).__name__}: {error}"[:300])


@contextlib.contextmanager
def _current_folder_on_path() -> Iterator[None]:
    """Search the current folder first, for this import alone, so that it hides no library."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(folder)
