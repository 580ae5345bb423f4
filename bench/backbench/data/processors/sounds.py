"""Feeds a model's waveform, or its features, from sound files."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from backbench.data.examples import Example, Processor
from backbench.data.processors import configs, feeding
from backbench.data.processors.delegation import NeedsTransformers, Transformers
from backbench.data.processors.sound_files import MAX_RATE_HZ, read_sound
from backbench.files import content_key
from backbench.services import StartService
from backbench.tensors import ModelInput
from backbench.validation import check_names
from backbench_runners.protocol import Shapes, Tensors

DEFAULT_MAX_SECONDS = 30
"""The default length's limit, where the processor has none."""
_WAVEFORM_CLASS = "Wav2Vec2FeatureExtractor"
_WAVEFORM_MODELS = (
    *("wav2vec2", "wav2vec2-conformer", "hubert", "wavlm", "data2vec-audio"),
    *("sew", "sew-d", "unispeech", "unispeech-sat"),
)
_VARIANCE_FLOOR = 1e-7
_EXAMPLE = {"feature_extractor_type": _WAVEFORM_CLASS, "sampling_rate": 16000, "do_normalize": True}


class _SoundConfig(configs.Config):
    feature_extractor_type: str | None = None
    feature_size: int = 1
    sampling_rate: Annotated[int, Field(gt=0, le=MAX_RATE_HZ)] = 16_000
    do_normalize: bool = True
    padding_value: float = 0.0
    padding_side: Literal["left", "right"] = "right"
    return_attention_mask: bool = False


def open_sound_processor(
    folder: Path, inputs: Sequence[ModelInput], start_service: StartService
) -> Processor:
    main = _sound_input(inputs)
    config = configs.read_preprocessor(folder, "feature_extractor", _SoundConfig, _EXAMPLE)
    model = configs.read_config(folder / "config.json", configs.ModelConfig)
    name = config.feature_extractor_type or model.model_type
    if not name:
        path, known = folder / configs.PREPROCESSOR_FILE, _SoundConfig.model_fields
        check_names(config.model_extra or {}, known, f"{path}: names no class, and has the key")
        for key in sorted({"sampling_rate", "do_normalize"} - config.model_fields_set):
            raise configs.lacking_settings(path, f"found neither a class nor `{key}`", _EXAMPLE)
    if name in (None, _WAVEFORM_CLASS, *_WAVEFORM_MODELS) and config.feature_size == 1:
        return _WaveformProcessor(config, main, inputs)
    cause = NeedsTransformers(f"the feature extractor of {name or folder.name!r}")
    return _FeatureProcessor(Transformers(folder, cause, start_service), config, main, inputs)


def _sound_input(inputs: Sequence[ModelInput]) -> ModelInput:
    floats = [one for one in inputs if one.dtype.kind == "f" and "mask" not in one.name.casefold()]
    if named := feeding.find_input(floats, ("input_values", "input_features")):
        return named
    if len(floats) != 1:
        expected = "`input_values`, `input_features` or one input of floats"
        raise feeding.unsuited("sounds", expected, inputs)
    return floats[0]


class _WaveformProcessor:
    """Gives the sound's own values, as Wav2Vec2FeatureExtractor does."""

    def __init__(
        self, config: _SoundConfig, main: ModelInput, inputs: Sequence[ModelInput]
    ) -> None:
        if not feeding.has_rank(main, 2):
            raise feeding.unsuited("sounds", "a waveform of the shape [batch, length]", inputs)
        self._config, self._main = config, main
        self._mask = feeding.find_input(
            [one for one in inputs if feeding.has_rank(one, 2)], feeding.MASK_NAMES
        )
        self._inputs = [main, self._mask] if self._mask else [main]
        self._padding_warning = feeding.PaddingWarning(None if self._mask else feeding.NO_MASK)
        self._read = functools.lru_cache(maxsize=1)(
            lambda example: read_sound(example.file, example.place, config.sampling_rate)
        )
        self.identity = content_key(
            config.model_dump(), [(one.name, one.dtype) for one in self._inputs]
        )

    def fitting_shapes(self, examples: Sequence[Example]) -> Shapes:
        rate_hz = self._config.sampling_rate
        longest = max((len(self._read(example)) for example in examples), default=rate_hz)
        fixed = filter(None, (feeding.fixed_size(one, 1) for one in self._inputs))
        length = next(fixed, min(longest, DEFAULT_MAX_SECONDS * rate_hz))
        return {one.name: [1, length] for one in self._inputs}

    def is_cut(self, example: Example, shapes: Shapes) -> bool:
        return len(self._read(example)) > shapes[self._main.name][1]

    def encode(self, example: Example, shapes: Shapes) -> Tensors:
        config, length = self._config, shapes[self._main.name][1]
        values = self._read(example)[:length]
        if config.do_normalize:
            values = (values - values.mean()) / np.sqrt(values.var() + _VARIANCE_FLOOR)
        if spare := length - len(values):
            self._padding_warning.give()
        sides = (spare, 0) if config.padding_side == "left" else (0, spare)
        rows = {self._main: np.pad(values, sides, constant_values=config.padding_value)}
        if self._mask:
            if (shape := shapes[self._mask.name][1:]) != [length]:
                raise feeding.wrong_shape(example.place, [length], self._mask.name, shape)
            rows[self._mask] = np.pad(np.ones(len(values), np.int32), sides)
        return {one.name: feeding.as_row(row, one, example.place) for one, row in rows.items()}


class _FeatureProcessor:
    """Gives what transformers extracts. Any axis that grows with the sound is padded or cut."""

    def __init__(
        self,
        transformers: Transformers,
        config: _SoundConfig,
        main: ModelInput,
        inputs: Sequence[ModelInput],
    ) -> None:
        self._transformers, self._config, self._main = transformers, config, main
        place, service = str(transformers.folder), transformers.service
        with transformers.explaining(place):
            self._rate_hz, kept = service.describe_extractor(transformers.folder)
        self._kept_frames = kept or DEFAULT_MAX_SECONDS * self._rate_hz
        noise = np.random.default_rng(0).uniform(-1, 1, 2 * self._rate_hz).astype(np.float32)
        short, long = (
            transformers.process(service.process_sound, values, place)
            for values in (noise[: self._rate_hz], noise)
        )
        if not feeding.has_rank(main, (first := next(iter(short.values()))).ndim + 1):
            raise feeding.wrong_shape(place, first.shape, main.name, (main.shape or ())[1:])
        self._inputs = feeding.match_inputs(short, inputs, main)
        self._grows = {key: np.not_equal(short[key].shape, long[key].shape) for key in self._inputs}
        self._least = {
            key: np.where(grows, 1, short[key].shape).tolist() for key, grows in self._grows.items()
        }
        has_mask = "attention_mask" in self._inputs
        self._padding_warning = feeding.PaddingWarning(None if has_mask else feeding.NO_MASK)
        self._features = functools.lru_cache(maxsize=1)(self._extract)
        self.identity = content_key(
            transformers.identity, {key: (one.name, one.dtype) for key, one in self._inputs.items()}
        )

    def fitting_shapes(self, examples: Sequence[Example]) -> Shapes:
        largest = dict(self._least)
        for example in examples:
            if any(grows.any() for grows in self._grows.values()):
                arrays, _ = self._features(example)
                largest = {key: list(map(max, largest[key], arrays[key].shape)) for key in largest}
            else:  # the shape is known, so it is enough to check the file
                read_sound(cast(Path, example.file), example.place, self._rate_hz)
        return {
            one.name: [1]
            + [feeding.fixed_size(one, axis) or size for axis, size in enumerate(largest[key], 1)]
            for key, one in self._inputs.items()
        }

    def is_cut(self, example: Example, shapes: Shapes) -> bool:
        arrays, is_too_long = self._features(example)
        return is_too_long or any(
            np.greater(arrays[key].shape, shapes[one.name][1:]).any()
            for key, one in self._inputs.items()
        )

    def encode(self, example: Example, shapes: Shapes) -> Tensors:
        tensors = {}
        for key, wanted in self._inputs.items():
            values, shape = self._features(example)[0][key], shapes[wanted.name][1:]
            if (np.not_equal(values.shape, shape) & ~self._grows[key]).any():
                raise feeding.wrong_shape(example.place, values.shape, wanted.name, shape)
            values = values[tuple(map(slice, shape))]
            if (lacking := np.subtract(shape, values.shape)).any():
                self._padding_warning.give()
                is_left = self._config.padding_side == "left"
                values = np.pad(
                    values,
                    [(one, 0) if is_left else (0, one) for one in lacking],
                    constant_values=self._config.padding_value if wanted == self._main else 0,
                )
            tensors[wanted.name] = feeding.as_row(values, wanted, example.place)
        return tensors

    def _extract(self, example: Example) -> tuple[Tensors, bool]:
        """Return the features, and whether they leave out the sound's end."""
        transformers = self._transformers
        values = read_sound(cast(Path, example.file), example.place, self._rate_hz)
        kept = values[: self._kept_frames]
        arrays = transformers.process(transformers.service.process_sound, kept, example.place)
        return arrays, len(values) > len(kept)
