"""The errors that users see."""

import errno
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

ABSENT_CODES = frozenset({"runner_missing", "runtime_missing", "device_missing"})
_UNSUPPORTED_CODES = {"unsupported", "precision_unsupported", "format_unsupported"}
_FALLBACK_CODES = {"device_fallback", "precision_fallback"}
_SKIP_CODES = ABSENT_CODES | _UNSUPPORTED_CODES | _FALLBACK_CODES | {"no_calibration"}
_LONGEST_WINDOWS_FOLDER = 247  # a file's path may have 12 characters more


class BackbenchError(Exception):
    """Bad usage or input. The message is complete: it is shown without a traceback."""


def nothing_could(verb: str, causes: Iterable[str]) -> BackbenchError:
    return BackbenchError("\n".join([f"nothing could {verb}", *list(dict.fromkeys(causes))[:10]]))


def describe_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{where}the disk is full; free some space (`backbench cache clear` may help)"
    return f"{where}{error.strerror or error}{_advice_on_length(error)}"


def _advice_on_length(error: OSError) -> str:
    """Explain Windows' limit, since it reports a path that is too long as one that is missing."""
    if not (sys.platform == "win32" and isinstance(error, FileNotFoundError)):
        return ""
    names = [name for name in (error.filename, error.filename2) if isinstance(name, str | Path)]
    length = max((len(str(Path(name).absolute())) for name in names), default=0)
    if length <= _LONGEST_WINDOWS_FOLDER:
        return ""
    return (
        f"; the path has {length} characters, and Windows allows about 260 unless LongPathsEnabled "
        "is set. Set that, or choose a shorter folder (BACKBENCH_CACHE moves the cache)"
    )


class CaseError(Exception):
    """An error that ends one case, and not the run. `code` becomes its row's `reason_code`."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason
        self.skips = code in _SKIP_CODES
        self.status: Literal["skipped", "failed"] = "skipped" if self.skips else "failed"
