"""Tells images and sounds by their files' names. The processors decode them."""

from backbench.data.examples import Medium
from backbench.errors import BackbenchError

# fmt: off
_IMAGES = ("avif", "bmp", "gif", "jfif", "jp2", "jpe", "jpeg", "jpg", "pbm", "pgm", "png", "pnm",
           "ppm", "tif", "tiff", "webp")
_OTHER_IMAGES = ("arw", "cr2", "cr3", "dcm", "dng", "eps", "exr", "hdr", "heic", "heif", "jxl",
                 "nef", "orf", "psd", "raf", "raw", "rw2", "svg", "tga")
_SOUNDS = ("aif", "aiff", "au", "flac", "mp3", "oga", "ogg", "opus", "wav")
_OTHER_SOUNDS = ("3gp", "aac", "ac3", "amr", "ape", "caf", "m4a", "m4b", "pcm", "sph", "wma")
_VIDEOS = ("avi", "mkv", "mov", "mp4", "webm")
# fmt: on
_MEDIA: dict[str, Medium] = {**dict.fromkeys(_IMAGES, "image"), **dict.fromkeys(_SOUNDS, "sound")}
_ADVICE = {
    **dict.fromkeys(_OTHER_IMAGES, "convert it to .png or .jpg"),
    **dict.fromkeys(_OTHER_SOUNDS, "convert it to .wav or .flac"),
    **dict.fromkeys(_VIDEOS, "save its sound as .wav, or its frames as .png"),
}


def is_media(name: str) -> bool:
    """Say whether a name is that of an image, a sound or a video, even one that can't be read."""
    suffix = _suffix(name)
    return suffix in _MEDIA or suffix in _ADVICE


def medium_of(name: str, place: str) -> Medium:
    """Give a file's medium, or refuse a kind of file that no processor reads."""
    if (suffix := _suffix(name)) in _MEDIA:
        return _MEDIA[suffix]
    if suffix in _ADVICE:
        raise BackbenchError(f"{place}: .{suffix} files can't be read; {_ADVICE[suffix]}")
    raise BackbenchError(
        f"{place}: expected the name of an image or a sound, with a suffix such as .jpg or .wav"
    )


def _suffix(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return suffix.strip().casefold() if stem else ""
