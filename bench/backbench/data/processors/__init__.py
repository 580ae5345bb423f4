"""Turns raw examples into tensors, as the model's own tokenizer or processor does."""

from collections.abc import Sequence
from pathlib import Path

from backbench.data.examples import Medium, Processor
from backbench.data.processors.images import ImageProcessor
from backbench.data.processors.sounds import open_sound_processor
from backbench.data.processors.text import TextProcessor
from backbench.errors import BackbenchError
from backbench.services import StartService
from backbench.tensors import ModelInput


def open_processor(
    medium: Medium, folder: Path, inputs: Sequence[ModelInput], start_service: StartService
) -> Processor:
    """Read the tokenizer's or the processor's files in a folder, and match it to the inputs."""
    if not folder.is_dir():
        raise BackbenchError(f"{folder}: no such folder; expected a tokenizer's or a processor's")
    if medium == "image":
        return ImageProcessor(folder, inputs, start_service)
    if medium == "sound":
        return open_sound_processor(folder, inputs, start_service)
    return TextProcessor(folder, inputs, start_service)
