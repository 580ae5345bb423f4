"""Exports a transformers checkpoint to ONNX with optimum, and checks the result, in a worker."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from backbench.wording import listing
from backbench_runners.protocol import Tensors, UnsupportedError

BY_HAND = "export it yourself, and name the .onnx file"
_EMBEDDING = "feature-extraction"
# Each of optimum's tasks, with the infix of transformers' table of the classes that do it. The
# first match counts.
_TASKS = {
    "audio-classification": "FOR_AUDIO_CLASSIFICATION_",
    "image-classification": "FOR_IMAGE_CLASSIFICATION_",
    "text-classification": "FOR_SEQUENCE_CLASSIFICATION_",
    "image-to-image": "FOR_IMAGE_TO_IMAGE_",
    "fill-mask": "FOR_MASKED_LM_",
    "text-generation": "FOR_CAUSAL_LM_",
    "token-classification": "FOR_TOKEN_CLASSIFICATION_",
    "question-answering": "FOR_QUESTION_ANSWERING_",
    "automatic-speech-recognition": "FOR_CTC_",
    "object-detection": "FOR_OBJECT_DETECTION_",
    "semantic-segmentation": "FOR_SEMANTIC_SEGMENTATION_",
    "depth-estimation": "FOR_DEPTH_ESTIMATION_",
    _EMBEDDING: "",
}
# With these keys a config can name a file of weights, or a kernel to download and run.
_UNSAFE_KEYS = ("auto_map", "transformers_weights", "_implementation")
_VOCABULARIES = ("vocab.*", "*.model")
# These differ from the traced shapes, so that a size that the trace has fixed shows.
_CHECKED_SHAPES = {"batch_size": 3, "sequence_length": 11}
_MAX_ERROR = 1e-3
"""The export's largest error, as a share of the largest value that torch gives."""


class ExportService:
    def export(self, weights: list[Path], folder: Path) -> list[str]:
        """Add the model and any missing tokenizer.json to a copy of a checkpoint's small files.

        Return the warnings for the user.
        """
        # The libraries read these when they are imported.
        os.environ["HF_HUB_OFFLINE"] = "1"
        os.environ.pop("TRUST_REMOTE_CODE", None)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            _stage(weights, folder, staged := Path(name))
            self._write_model(staged, folder)
            return _add_tokenizer(staged, folder / "tokenizer.json")

    def _write_model(self, checkpoint: Path, folder: Path) -> None:
        _export(checkpoint, folder / "model.onnx")


def _stage(weights: list[Path], config_folder: Path, staged: Path) -> None:
    """Gather the only files that transformers gets to see, so that it finds no code or pickle."""
    shutil.copytree(config_folder, staged, dirs_exist_ok=True)
    for path in weights:
        try:
            (staged / path.name).symlink_to(path)
        except OSError:  # on Windows, a link needs a privilege
            shutil.copyfile(path, staged / path.name)

    def without_unsafe_keys(table: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in table.items() if not any(word in k for word in _UNSAFE_KEYS)}

    config = json.loads((staged / "config.json").read_bytes(), object_hook=without_unsafe_keys)
    (staged / "config.json").write_text(json.dumps(config), encoding="utf-8")


def load(model_class: Any, checkpoint: Path) -> tuple[Any, list[str]]:
    """Load a model in fp32, and name the weights that the checkpoint lacks.

    transformers fills those with random numbers. Here they become NaN, so that `check_finite` sees
    whether they reach an output. Some do no harm, as an unused pooler's.
    """
    import torch

    model, loading = model_class.from_pretrained(
        checkpoint,
        dtype=torch.float32,
        use_safetensors=True,
        local_files_only=True,
        output_loading_info=True,
    )
    weights = model.state_dict()
    for name in loading["missing_keys"]:
        if weights[name].is_floating_point():
            weights[name].fill_(torch.nan)
    return model, loading["missing_keys"]


def _export(checkpoint: Path, destination: Path) -> None:
    import transformers
    from optimum.exporters.onnx import export

    task, model_class = _task_and_class(checkpoint)
    model, missing = load(model_class, checkpoint)
    model.config.use_cache = False
    onnx_config = onnx_config_of(model, task)
    transformers.set_seed(0)
    inputs = onnx_config.generate_dummy_inputs(framework="pt", **_CHECKED_SHAPES)
    expected = _torch_outputs(model, onnx_config, inputs, missing)
    export(model, onnx_config, destination)
    check_outputs(destination, _arrays(inputs), expected)
    if (pixels := inputs.get("pixel_values")) is not None and pixels.ndim == 4:
        # optimum leaves all of these dynamic, even where the export works at one size alone.
        sizes = dict(zip(("num_channels", "height", "width"), pixels.shape[1:], strict=True))
        if _takes_other_image_sizes(destination, model, onnx_config, inputs):
            del sizes["height"], sizes["width"]
        _fix_sizes(destination, sizes)


def _task_and_class(checkpoint: Path) -> tuple[str, Any]:
    """Choose optimum's task and transformers' class by the architecture that the config names."""
    import transformers
    from transformers.models.auto import modeling_auto

    config = json.loads((checkpoint / "config.json").read_bytes())
    model_type, named = str(config["model_type"]), config.get("architectures") or []
    classes = {}
    for task, infix in _TASKS.items():
        known = getattr(modeling_auto, f"MODEL_{infix}MAPPING_NAMES").get(model_type, ())
        classes[task] = [known] if isinstance(known, str) else list(known)
    if not any(classes.values()):
        version = transformers.__version__
        raise UnsupportedError(f"transformers {version} has no model {model_type!r}; {BY_HAND}")
    matches = [(task, name) for task, names in classes.items() for name in names if name in named]
    is_classifier = any(task.endswith("classification") for task, _ in matches)
    if (checkpoint / "modules.json").exists() and not is_classifier:
        # sentence-transformers uses the bare model, whichever head it was trained with.
        matches = [(_EMBEDDING, name) for name in classes[_EMBEDDING]]
    if not matches:
        expected = listing((name for names in classes.values() for name in names), 20)
        raise UnsupportedError(
            f"config.json gives `architectures` as {named}; expected one of {expected}"
        )
    return matches[0][0], getattr(transformers, matches[0][1])


def onnx_config_of(model: Any, task: str, **options: bool) -> Any:
    import optimum.exporters.onnx.model_configs  # noqa: F401 (it registers the architectures)
    from optimum.exporters.tasks import TasksManager

    try:
        make = TasksManager.get_exporter_config_constructor(
            "onnx", model, task, library_name="transformers"
        )
    except (KeyError, ValueError) as error:
        problem = f"optimum can't export {type(model).__name__} for the task {task}"
        raise UnsupportedError(f"{problem}; {BY_HAND}") from error
    return make(model.config, **options)


def _torch_outputs(model: Any, onnx_config: Any, inputs: Any, missing: list[str]) -> Tensors:
    import torch

    with torch.no_grad():
        found = model(**onnx_config.rename_ambiguous_inputs(inputs), return_dict=True)
    found = {onnx_config.torch_to_onnx_output_map.get(key, key): one for key, one in found.items()}
    outputs = {name: found[name].numpy() for name in onnx_config.outputs}
    check_finite(model, outputs, missing)
    return outputs


def check_finite(model: Any, outputs: Tensors, missing: list[str]) -> None:
    """Refuse a model that gives NaN, as it does if a weight that it lacks reaches an output."""
    if not any(np.isnan(output).any() for output in outputs.values()):
        return
    if not missing:
        raise UnsupportedError("the checkpoint gives NaN in torch, so no export can be checked")
    raise UnsupportedError(
        f"the checkpoint lacks {listing(sorted(missing))}, which {type(model).__name__} would "
        "fill with random numbers; name a trained checkpoint, or correct `architectures` in "
        "config.json"
    )


def _takes_other_image_sizes(path: Path, model: Any, onnx_config: Any, inputs: Any) -> bool:
    import torch

    batch, channels, height, width = inputs["pixel_values"].shape
    larger = inputs | {"pixel_values": torch.rand(batch, channels, height + 32, width + 64)}
    try:
        check_outputs(path, _arrays(larger), _torch_outputs(model, onnx_config, larger, []))
    except Exception:  # torch or ONNX Runtime refuses the size, or they disagree
        return False
    return True


def _fix_sizes(path: Path, sizes: dict[str, int]) -> None:
    model = onnx.load(path, load_external_data=False)
    for dim in (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param in sizes:
            dim.dim_value = sizes[dim.dim_param]
    onnx.save(model, path)


def _arrays(tensors: Any) -> Tensors:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def check_outputs(path: Path, inputs: Tensors, expected: Tensors) -> None:
    """Refuse an export whose outputs differ from torch's by more than rounding."""
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feed = {port.name: inputs[port.name] for port in session.get_inputs()}
    for name, found in zip(expected, session.run(list(expected), feed), strict=True):
        check_output(repr(name), found, expected[name])


def check_output(label: str, found: NDArray[Any], wanted: NDArray[Any]) -> None:
    if found.shape != wanted.shape:
        problem = f"has the shape {list(found.shape)}, and torch's has {list(wanted.shape)}"
    elif not np.allclose(found, wanted, rtol=0, atol=_MAX_ERROR * np.abs(wanted).max()):
        problem = f"differs from torch's by up to {np.abs(found - wanted).max():.3g}"
    else:
        return
    raise UnsupportedError(f"the export is wrong: its output {label} {problem}; {BY_HAND}")


def _add_tokenizer(checkpoint: Path, destination: Path) -> list[str]:
    """Write tokenizer.json from a vocabulary in an older format. Failing is worth a warning."""
    import transformers

    if destination.exists() or not any(any(checkpoint.glob(one)) for one in _VOCABULARIES):
        return []
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint, local_files_only=True, trust_remote_code=False
        )
    except Exception as error:  # the model can still be measured, on tensors
        return [f"its tokenizer can't be read, so it takes no text: {' '.join(str(error).split())}"]
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.save(str(destination))
    return []
