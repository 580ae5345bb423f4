"""Sets a project up on GitHub: finds or drafts its scenarios, and writes the workflows."""

import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.exchange import callers
from backbench.exchange.git import ask
from backbench.files import require_writable, write_text
from backbench.jobs.init import draft_scenario
from backbench.jobs.inspect import Activity
from backbench.models import model_folders, sources
from backbench.models.hub_address import parse_address
from backbench.scenario import loading
from backbench.wording import listing, shell_word

_SCENARIOS = "scenarios"
_MOST_SCENARIO_BYTES = 2**20
_COPIED = re.compile(rb"(run: |^ +)backbench (ab|comment|sync) ", re.MULTILINE)


@dataclass(frozen=True)
class Draft:
    """What `init` takes to draft a scenario."""

    inputs: list[str]
    model: str | None
    output: Path | None


@dataclass(frozen=True)
class Setup:
    action: str
    """backbench's place on GitHub, as the workflows name it."""
    scenarios: list[str]
    """The scenarios that the workflows measure."""
    written: list[str]
    """The files that were written."""
    todo: list[str]
    """What the user must still do before the workflows work."""


def set_up(
    source: str | None,
    draft: Draft,
    action: str | None,
    build: str | None,
    overwrites: bool,
    activity: Activity,
) -> Setup:
    """Write the workflows for `source`, or for the scenarios or the one model that are here."""
    address = callers.parse_address(action) if action else callers.installed_from()
    root = Path(ask("rev-parse", "--show-toplevel") or ".").resolve()
    names = [source] if source else _find(root)
    drafted = None
    if names and not _is_scenario(names[0]):
        source = names[0]
        drafted = draft.output or _from_here(root / _SCENARIOS / f"{_stem(source)}.toml")
        if drafted.exists():
            advice = "give it to `init --ci` in place of the model, or name another with --output"
            raise BackbenchError(f"{drafted}: the file exists; {advice}")
        names, models = [str(drafted)], [draft.model or source]
    elif draft != Draft([], None, None):
        raise BackbenchError("--input, --model and --output draft a scenario, and need a model")
    else:
        models = _models_of(names)

    scenarios = [_from_root(name, root) for name in names] or [_SCENARIOS]
    extras = ["export"] if any(map(_may_need_export, models)) else []
    texts = callers.render(address or callers.PLACEHOLDER, scenarios, build, extras)
    folder = _from_here(root / callers.FOLDER)
    changed = _changed({folder / name: text for name, text in texts.items()}, overwrites)
    require_writable(folder)

    todo = []
    if source and drafted:
        text = draft_scenario(source, draft.inputs, draft.model, drafted, activity)
        if f'= "{loading.BLANK}"' in text:
            todo.append(f'Replace each "{loading.BLANK}" in {drafted}.')
    for path, text in changed.items():
        write_text(path, text)
    if not names:
        command = f"backbench init MODEL -o {shell_word(str(_from_here(root / _SCENARIOS)))}/m.toml"
        todo.append(f"Put a scenario in the folder {_SCENARIOS}; `{command}` drafts one.")
    if not address:
        todo.append(
            f"Replace {callers.PLACEHOLDER.repository} and {callers.PLACEHOLDER.ref} in the "
            "workflows with backbench's repository on GitHub, and a tag or commit of it."
        )
    if not build and (absent := [name for name in models if _is_not_for_git(name, root)]):
        todo.append(
            f"A runner won't have {listing(absent)}, which git doesn't hold. Run this again with "
            "--overwrite and --build COMMAND, where the command writes the model."
        )
    if copied := _copied_workflows(folder):
        todo.append(f"Remove {listing(copied)}, or backbench will run twice.")
    written = [path.as_posix() for path in (drafted, *changed) if path]
    return Setup(str(address or callers.PLACEHOLDER), scenarios, written, todo)


def _find(root: Path) -> list[str]:
    """Name the project's scenarios or, if it has none, its one model."""
    folder = root / _SCENARIOS
    if any(map(loading.is_scenario, folder.glob("*"))):
        return [str(_from_here(folder))]
    listed = ask("-C", root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    files = {root / name for name in (listed or "").split("\0")[:-1]}.union(root.glob("*"))
    found = [file for file in sorted(files) if _reads_as_scenario(file)]
    models = [file for file in sorted(files) if file.suffix.casefold() == ".onnx"]
    names = [str(_from_here(file)) for file in found or models]
    if not found and len(models) > 1:
        raise BackbenchError(f"found the models {listing(names)}; name the one to measure")
    return names


def _reads_as_scenario(path: Path) -> bool:
    """Tell a scenario from other tools' TOML files, some of which have a key `model` too."""
    if not (loading.is_scenario(path) and path.is_file()):
        return False
    if path.stat().st_size > _MOST_SCENARIO_BYTES:
        return False
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError:
        return False
    known = loading.scenario_type(installed()).model_json_schema()["properties"]
    has_model = isinstance(keys.get("model"), str) or isinstance(keys.get("stage"), list)
    return has_model and keys.keys() <= known.keys()


def _is_scenario(name: str) -> bool:
    path = Path(name).expanduser()
    if path.is_dir():
        return any(map(loading.is_scenario, path.iterdir()))
    is_shipped = not path.exists() and (loading.SHIPPED / f"{name.casefold()}.toml").is_file()
    return is_shipped or path.suffix.casefold() == ".toml"


def _stem(source: str) -> str:
    if sources.is_on_hub(source):
        name = parse_address(source).scenario_name
    elif sources.is_builtin(source):
        name = source.partition(":")[2].partition("?")[0]
    else:
        name = Path(os.path.normpath(Path(source).absolute())).stem
    return re.sub(r"[^\w.-]+", "-", name).strip(".-") or "model"


def _models_of(names: list[str]) -> list[str]:
    """Read the scenarios, so that a fault in one shows now, and name their models."""
    models = []
    for loaded in loading.find(names, None, Path(), installed()) if names else []:
        scenario = loaded.scenario
        variants = (variant.model for variant in scenario.variant.values())
        stages = (stage.model for stage in scenario.stage)
        for model in filter(None, (scenario.model, *variants, *stages)):
            path = loaded.folder / Path(model).expanduser()
            models.append(str(_from_here(path)) if _is_local(model) else model)
    return models


def _is_local(model: str) -> bool:
    return not (sources.is_builtin(model) or sources.is_on_hub(model))


def _may_need_export(model: str) -> bool:
    if sources.is_on_hub(model):
        return not model.casefold().endswith((".onnx", ".xml"))
    if not Path(model).is_dir():
        return False
    contents = model_folders.local_folder(Path(model))
    return contents.has_safetensors and not contents.onnx_files


def _is_not_for_git(model: str, root: Path) -> bool:
    if not _is_local(model):
        return False
    path = Path(model).resolve()
    is_here = path.exists() and path.is_relative_to(root)
    return not is_here or ask("check-ignore", "--", path) is not None


def _changed(texts: dict[Path, str], overwrites: bool) -> dict[Path, str]:
    """Leave out the files that already have their text, and refuse to replace any other."""
    changed = {
        path: text
        for path, text in texts.items()
        if not path.is_file() or path.read_bytes().replace(b"\r\n", b"\n") != text.encode()
    }
    if not overwrites and (taken := [str(path) for path in changed if path.exists()]):
        problem = "already there, with other text, so nothing was written"
        raise BackbenchError(f"{listing(taken)}: {problem}; --overwrite replaces them")
    return changed


def _copied_workflows(folder: Path) -> list[str]:
    """List the workflows that run backbench's commands themselves."""
    files = sorted(path for path in folder.glob("*.y*ml") if path.is_file())
    return [path.as_posix() for path in files if _COPIED.search(path.read_bytes())]


def _from_here(path: Path) -> Path:
    try:
        return Path(os.path.relpath(path))
    except ValueError:  # on Windows, no relative path leads to another drive
        return path


def _from_root(name: str, root: Path) -> str:
    """Spell a scenario's path as a workflow needs it. A shipped scenario keeps its name."""
    path = Path(name).expanduser()
    if not path.exists() and not path.suffix:
        return name
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    if not path.is_relative_to(root):
        raise BackbenchError(f"{name} is outside the project, {root}, so a runner won't have it")
    return path.relative_to(root).as_posix()
