"""Ships a generation as an export's folder, under the names that optimum gives to its files."""

import logging
import shutil
from pathlib import Path

import onnx

from backbench.backends import generation_script
from backbench.backends.catalog import installed
from backbench.files import write_json
from backbench.jobs.optimize.destination import LOADER, MODEL_STEM
from backbench.measure.forms import PreparedCase, PreparedPart
from backbench.models import model_folders, weights
from backbench.models.generation.assembly import GenerationAssembly
from backbench.models.model import Model
from backbench_runners.assemblies import AssemblySpec
from backbench_runners.protocol import Settings

_log = logging.getLogger(__name__)
_CONFIG, _GENAI_CONFIG = "config.json", "genai_config.json"


def write(draft: Path, prepared: PreparedCase, settings: Settings | None) -> str | None:
    """Fill the draft's folder for the model, and return load.py if the backend can write one."""
    case, parts, folder = prepared.case, prepared.prepared_parts, draft / MODEL_STEM
    assembly, spec = case.model.assembly, prepared.loadable and prepared.loadable.spec
    assert isinstance(assembly, GenerationAssembly) and isinstance(spec, AssemblySpec)
    folder.mkdir()
    files = {}
    for name, part in parts.items():
        is_merged = part.case.decoder and part.case.decoder.cache_branch
        stem = f"{name}_model{'_merged' if is_merged else ''}" if len(parts) > 1 else "model"
        files[name] = f"{MODEL_STEM}/{_copy_part(part, folder, stem)}"
    _copy_configs(case.model, assembly, folder)
    backend = installed().backend(case.target)
    if not (backend.decoder_template and settings):
        _log.warning("there is no %s: the backend %s has no template of one", LOADER, backend.name)
        return None
    return generation_script.render(backend.decoder_template, files, assembly, spec, settings)


def _copy_part(part: PreparedPart, folder: Path, stem: str) -> str:
    """Copy a model and its weights. All get the stem, since the parts' own names may be equal."""
    model = Path(part.loadable.spec.model)
    if model.suffix.casefold() == ".xml":
        stem = f"openvino_{stem}"
    name, others = stem + model.suffix.casefold(), [f for f in part.loadable.files if f != model]
    if name.endswith(".onnx") and others:
        _copy_with_external_weights(model, folder / name)
        return name
    shutil.copyfile(model, folder / name)
    for file in others:  # the runtime finds them by the model's name
        shutil.copyfile(file, folder / (stem + file.suffix))
    return name


def _copy_with_external_weights(source: Path, copy: Path) -> None:
    model, names = onnx.load(source, load_external_data=False), dict[str, str]()
    entries = (entry for tensor in weights.tensors(model) for entry in tensor.external_data)
    for entry in (entry for entry in entries if entry.key == "location"):
        if entry.value not in names:
            names[entry.value] = f"{copy.name}_data{len(names) or ''}"
            shutil.copyfile(source.parent / entry.value, copy.with_name(names[entry.value]))
        entry.value = names[entry.value]
    copy.write_bytes(model.SerializeToString())


def _copy_configs(model: Model, assembly: GenerationAssembly, folder: Path) -> None:
    """Copy the config and the tokenizer. A genai_config.json would name the old files."""
    source = model.config_folder()
    names = model_folders.local_folder(source).config_files if source else []
    for name in names:
        if source and name != _GENAI_CONFIG and "/" not in name:
            shutil.copyfile(source / name, folder / name)
    if _CONFIG not in names or _GENAI_CONFIG in names:
        write_json(folder / _CONFIG, dict(assembly.config.keys))
