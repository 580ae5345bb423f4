"""Reads a sound file as one channel at a given sampling rate."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from backbench.errors import BackbenchError

MAX_SECONDS = 3600
MAX_RATE_HZ = 768_000
_MAX_VALUES = 400_000_000
_UNKNOWN_BYTES = 0x7FFF0000  # a program that writes to a pipe states a size of at least this


def read_sound(path: Path, place: str, rate_hz: int) -> NDArray[np.float32]:
    import soundfile

    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            _check_size(file.frames, file.channels, file.samplerate, place)
            _check_complete(file.extra_info, place)
            values, own_rate_hz = file.read(dtype="float32", always_2d=True), file.samplerate
    except (soundfile.LibsndfileError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string
        raise BackbenchError(
            f"{place}: the sound can't be read ({reason}); save it as WAV, FLAC, Ogg or MP3, or "
            "remove it"
        ) from error
    if not len(values):
        raise BackbenchError(f"{place}: the sound is empty; remove it")
    if not np.isfinite(values).all():
        raise BackbenchError(f"{place}: the sound holds NaN or an infinity; replace or remove it")
    mono = values.mean(axis=1)
    if own_rate_hz != rate_hz:
        from scipy.signal import resample_poly

        mono = resample_poly(mono, rate_hz, own_rate_hz)
    return np.asarray(mono, np.float32)


def _check_size(frames: int, channels: int, rate_hz: int, place: str) -> None:
    if rate_hz > MAX_RATE_HZ:
        raise BackbenchError(f"{place}: a sound's sampling rate is at most {MAX_RATE_HZ:,} Hz")
    if frames > MAX_SECONDS * rate_hz or frames * channels > _MAX_VALUES:
        raise BackbenchError(
            f"{place}: a sound has a known length of at most {MAX_SECONDS // 60} minutes and "
            f"{_MAX_VALUES:,} values; split it"
        )


def _check_complete(log: str, place: str) -> None:
    """Refuse a file that is cut off, which libsndfile mentions only in its log."""
    sizes = re.search(r"(?m)^ *(?:data|SSND|Data Size) +: (\d+) \(should be (\d+)\)", log)
    lacks_bytes = sizes and int(sizes[2]) < int(sizes[1]) < _UNKNOWN_BYTES
    if lacks_bytes or ("lacks an end-of-stream bit" in log and "Junk after the last page" in log):
        raise BackbenchError(f"{place}: the file is cut off; replace or remove it")
