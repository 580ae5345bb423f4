"""Reads an image processor's settings, with the defaults of its class in transformers."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from backbench.data.processors import configs
from backbench.data.processors.delegation import NeedsTransformers
from backbench.data.processors.image_steps import ImageSteps, Size
from backbench.errors import BackbenchError
from backbench.validation import check_names, listed

_Side = Annotated[int, Field(gt=0, le=16_384)]
_WrittenSize = _Side | tuple[_Side, _Side] | dict[str, _Side | None]
_BILINEAR, _BICUBIC = 2, 3
_HALVES = {"image_mean": [0.5], "image_std": [0.5]}
_CROPS = {"do_center_crop": True, "crop_size": 224}
_CLIP = {
    "size": 224,
    "resample": _BICUBIC,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    **_CROPS,
}
# A family is a class's name without `ImageProcessor` or `FeatureExtractor`, in lower case.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"size": 224, **_HALVES},
    "siglip": {"size": 224, "resample": _BICUBIC, **_HALVES},
    "deit": {"size": 256, "resample": _BICUBIC, **_CROPS, **_HALVES},
    "beit": {"size": 256, "resample": _BICUBIC, **_CROPS, **_HALVES},
    "convnext": {"size": 384, "crop_pct": 0.875, **_HALVES},
    "clip": _CLIP,
    "bit": _CLIP,
    "mobilenetv1": {"size": 256, **_CROPS, **_HALVES},
    "mobilenetv2": {"size": 256, **_CROPS, **_HALVES},
    "swin2sr": {"do_pad": True},
}
_SIZE_IS_SHORTER_SIDE = ("convnext", "clip", "bit", "mobilenetv1", "mobilenetv2")
_FAMILY_OF_MODEL = {
    **dict.fromkeys(("swin", "swinv2", "vitmae", "vitmsn", "ijepa", "swiftformer"), "vit"),
    **dict.fromkeys(("resnet", "regnet", "convnextv2", "cvt"), "convnext"),
    **dict.fromkeys(("dinov2", "focalnet", "hiera"), "bit"),
    "data2vecvision": "beit",
}
_CONVNEXT_WARPS_FROM = 384
_EXAMPLE = {
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 224, "width": 224},
    "rescale_factor": 1 / 255,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
_log = logging.getLogger(__name__)


def _listed_if_set(value: Any) -> Any:
    return None if value is None else listed(value)


_PER_CHANNEL = (Field(min_length=1), BeforeValidator(_listed_if_set))


class _ImageConfig(configs.Config):
    image_processor_type: str | None = None
    feature_extractor_type: str | None = None
    do_resize: bool | None = True
    size: _WrittenSize | None = None
    resample: Annotated[int, Field(ge=0, le=5)] = _BILINEAR
    crop_pct: Annotated[float, Field(gt=0.01)] | None = None
    do_center_crop: bool | None = False
    crop_size: _WrittenSize | None = None
    do_rescale: bool | None = True
    rescale_factor: float = 1 / 255
    do_normalize: bool | None = True
    image_mean: Annotated[list[float] | None, *_PER_CHANNEL] = None
    image_std: Annotated[list[Annotated[float, Field(gt=0)]] | None, *_PER_CHANNEL] = None
    do_convert_rgb: bool | None = None
    do_pad: bool | None = False
    size_divisor: _Side | None = 8


def read_image_steps(folder: Path, model: configs.ModelConfig) -> ImageSteps:
    """Raise NeedsTransformers if the checkpoint's class would do more than ImageSteps can."""
    config = configs.read_preprocessor(folder, "image_processor", _ImageConfig, _EXAMPLE)
    path = folder / configs.PREPROCESSOR_FILE
    name = config.image_processor_type or config.feature_extractor_type or model.model_type or ""
    family = re.sub(r"(imageprocessor|featureextractor)(fast)?$|[-_]", "", name.casefold())
    family = _FAMILY_OF_MODEL.get(family, family)
    if not family:
        config = _without_class(config, path)
    elif family in _DEFAULTS:
        config = _with_defaults(config, family, path)
    else:
        raise NeedsTransformers(f"the image processor of {name!r}")
    is_shorter_side = family in _SIZE_IS_SHORTER_SIDE or config.crop_pct is not None
    resize = _size(config.size, is_shorter_side) if config.do_resize else None
    crop = _size(config.crop_size, False) if config.do_center_crop else None
    if isinstance(crop, int) or (config.model_extra or {}).get("use_square_size"):
        raise NeedsTransformers("this way to state a size")
    if config.crop_pct and resize:
        if not isinstance(resize, int):
            raise BackbenchError(
                f'{path}: with `crop_pct`, expected a `size` like {{"shortest_edge": 224}}'
            )
        if resize < _CONVNEXT_WARPS_FROM:
            resize, crop = int(resize / config.crop_pct), (resize, resize)
        else:
            resize = resize, resize
    return ImageSteps(
        resize=resize,
        resample=config.resample,
        crop=crop,
        rescale=config.rescale_factor if config.do_rescale else None,
        mean=tuple(config.image_mean or ()) if config.do_normalize else None,
        std=tuple(config.image_std or ()) if config.do_normalize else None,
        pad_multiple=(config.size_divisor or 8) if config.do_pad else None,
    )


def _with_defaults(config: _ImageConfig, family: str, path: Path) -> _ImageConfig:
    """Fill in the class's defaults, and switch off the steps that the class doesn't have."""
    defaults = _DEFAULTS[family]
    changes = {
        key: value
        for key, value in defaults.items()
        if key not in config.model_fields_set
        or (getattr(config, key) is None and not key.startswith("do_"))
    }
    needs = {
        "do_resize": "size",
        "crop_pct": "crop_pct",
        "do_center_crop": "crop_size",
        "do_normalize": "image_mean",
        "do_pad": "do_pad",
    }
    for step, setting in needs.items():
        if setting not in defaults:
            changes[step] = None
            if step in config.model_fields_set and getattr(config, step):
                _log.warning("%s: `%s` is ignored, as its class in transformers does", path, step)
    return config.model_copy(update=changes)


def _without_class(config: _ImageConfig, path: Path) -> _ImageConfig:
    """Take a file that names no class at its word. It has to state every step in full."""
    extra = config.model_extra or {}
    check_names(extra, _ImageConfig.model_fields, f"{path}: names no class, and has the key")
    changes = {
        step: value is not None
        for step, value in (("do_resize", config.size), ("do_center_crop", config.crop_size))
        if step not in config.model_fields_set
    }
    config = config.model_copy(update=changes)
    needed = {
        "size": config.do_resize,
        "crop_size": config.do_center_crop,
        "image_mean": config.do_normalize,
        "image_std": config.do_normalize,
    }
    for key, is_needed in needed.items():
        if is_needed and getattr(config, key) is None:
            raise configs.lacking_settings(path, f"found neither a class nor `{key}`", _EXAMPLE)
    if isinstance(side := config.size, int) and config.do_center_crop and not config.crop_pct:
        raise BackbenchError(
            f"{path}: `size` may mean a square or the shorter side; write "
            f'{{"shortest_edge": {side}}} or {{"height": {side}, "width": {side}}}'
        )
    return config


def _size(written: Any, is_shorter_side: bool) -> Size | int:
    match written:
        case int():
            return written if is_shorter_side else (written, written)
        case (height, width):
            return height, width
    sides: dict[str, int] = {key: side for key, side in written.items() if side}
    if sides.keys() == {"height", "width"}:
        return sides["height"], sides["width"]
    if sides.keys() == {"shortest_edge"}:
        return sides["shortest_edge"]
    raise NeedsTransformers(f"a size with the keys {sorted(sides)}")
