"""Makes one scenario of the model files that `--reference` compares: each file is a variant."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from backbench.errors import BackbenchError
from backbench.models import sources
from backbench.models.model import format_of
from backbench.scenario import interfaces, loading
from backbench.scenario.backend import AnyCatalog
from backbench.scenario.loading import LoadedScenario
from backbench.scenario.opening import OpenedScenario
from backbench.scenario.schema import Variant
from backbench.wording import listing, shell_word

_log = logging.getLogger(__name__)


def joined(
    reference: str, arguments: Sequence[str], folder: Path, catalog: AnyCatalog
) -> LoadedScenario:
    """Return the reference's scenario, with a variant for each other model that is named."""
    base = _read_reference(reference, folder, catalog)
    if not base.scenario.model:
        raise BackbenchError(f"--reference: {reference} is a pipeline; expected one model")
    models = {"": base.scenario.model} | {k: one.model for k, one in base.scenario.variant.items()}
    names = {label: _as_typed(model, base) for label, model in models.items()}
    seen = {_identity(reference, folder), *(_identity(one, base.folder) for one in models.values())}
    added = []
    for argument in arguments:
        if (identity := _identity(argument, folder)) not in seen:
            _require_model(argument, folder, catalog)
            seen.add(identity)
            added.append(argument)
    if len(models) + len(added) == 1:
        example = f"backbench run model_int8.onnx --reference {shell_word(reference)}"
        raise BackbenchError(f"--reference: name a model to compare with it, as in `{example}`")

    short_names = _told_apart([*names.values(), *added])
    names = {label: short_names[name] for label, name in names.items()}
    variants = dict(base.scenario.variant)
    for argument in added:
        label = _label(short_names[argument], {*names, "dynamic"}, catalog)
        is_elsewhere = _is_local(argument) and base.folder != folder
        path = folder.absolute() / Path(argument).expanduser()
        variants[label] = Variant(model=str(path) if is_elsewhere else argument)
        names[label] = short_names[argument]
    return replace(base, scenario=base.scenario.replace(variant=variants), file_names=names)


def _read_reference(reference: str, folder: Path, catalog: AnyCatalog) -> LoadedScenario:
    if not reference.strip():
        raise BackbenchError("--reference: found nothing; expected a model or a scenario")
    try:
        first, *others = loading.resolve(reference, folder, catalog)
    except BackbenchError as error:
        raise BackbenchError(f"--reference: {error}") from error
    if others:
        raise BackbenchError(f"--reference: {reference} has {len(others) + 1} scenarios; name one")
    return first


def _require_model(argument: str, folder: Path, catalog: AnyCatalog) -> None:
    if not all(map(_is_bare_model, loading.resolve(argument, folder, catalog))):
        raise BackbenchError(
            f"{argument}: found a scenario, but only models can be compared with --reference; "
            "to use a scenario's data and shapes, make it the reference"
        )


def _is_bare_model(loaded: LoadedScenario) -> bool:
    return loaded.origin == loaded.scenario.model


def _is_local(source: str) -> bool:
    return not sources.is_builtin(source) and not sources.is_on_hub(source)


def _identity(source: str, folder: Path) -> object:
    """Give what is equal for all the spellings of one model's path, links among them."""
    path = folder / Path(source).expanduser()
    return path.resolve() if _is_local(source) and path.exists() else source


def _as_typed(model: str, base: LoadedScenario) -> str:
    """Spell a scenario's model as it would be on the command line."""
    if _is_bare_model(base) or not _is_local(model):
        return model
    return str(Path(base.origin).parent / model)


def _told_apart(models: list[str]) -> dict[str, str]:
    """Name each model by its file, with as many of its folders as tell it from the others."""
    parts = {model: PurePath(model).parts or (model,) for model in models}
    names: dict[str, str] = {}
    for depth in range(1, max(map(len, parts.values()))):
        ends = {model: PurePath(*own[-depth:]).as_posix() for model, own in parts.items()}
        counts = Counter(ends.values())
        names = {model: end for model, end in ends.items() if counts[end] == 1} | names
    return {model: names.get(model) or _whole(model) for model in models}


def _whole(model: str) -> str:
    return PurePath(model).as_posix() if _is_local(model) else model


def _label(name: str, taken: set[str], catalog: AnyCatalog) -> str:
    """Make a variant's label of a file's name. It becomes part of the ids of its cases."""
    stem = name.rpartition(".")[0] if format_of(Path(name), catalog.formats) else name
    label = plain = re.sub(r"[^\w.=-]+", "_", stem)
    number = 1
    while label in taken:
        number += 1
        label = f"{plain}-{number}"
    return label


def suggest_reference(opened: Sequence[OpenedScenario]) -> None:
    """Give the flag that compares the model files, if some have the same inputs and outputs."""
    files = [one for one in opened if _is_bare_model(one) and not one.file_names]
    files = [one for one in files if not one.model.unread and not sources.is_builtin(one.origin)]
    alike = [
        [other for other in files if interfaces.are_alike(one.model, other.model)] for one in files
    ]
    if len(most := max(alike, key=len, default=[])) < 2:
        return

    def likelihood(one: OpenedScenario) -> tuple[bool, int]:
        storage = one.model.storage
        return bool(storage and storage.is_plain), one.model.size_bytes

    _log.warning(
        "%s have the same inputs and outputs, but each is judged only against itself. "
        "To compare them in one table, %s --reference %s",
        listing(one.origin for one in most),
        "add" if len(most) == len(opened) else "run them alone with",
        shell_word(max(most, key=likelihood).origin),
    )
