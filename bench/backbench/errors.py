"""The errors that users see, and the wording they share."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator
from pathlib import Path


class BackbenchError(Exception):
    """Bad usage or input. The message is complete: it is shown without a traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Say what was expected in place of a name, leading with the nearest match."""
    names = list(dict.fromkeys(known))
    if not names:
        return "there are none"
    folded = {candidate.casefold(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    listing = "expected one of: " + ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"did you mean {folded[nearest[0]]!r}? ({listing})" if nearest else listing


def listing(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - most
    return ", ".join(distinct[:most]) + (f" and {rest} more" if rest > 0 else "")


def printable(text: str) -> str:
    """One line, in which a control character is spelled out and can't act."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def nothing_could(verb: str, causes: Iterable[str]) -> BackbenchError:
    return BackbenchError("\n".join([f"nothing could {verb}", *list(dict.fromkeys(causes))[:10]]))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """A failed write, unlike a failed open, doesn't say where it was going."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def describe_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{where}the disk is full; free some space (`backbench cache clear` may help)"
    return f"{where}{error.strerror or error}"


class CaseError(Exception):
    """Ends one case, and no more. `code` becomes its row's `reason_code`."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason

    @property
    def skips(self) -> bool:
        return self.code in _SKIP_CODES


ABSENT_CODES = frozenset({"runner_missing", "runtime_missing", "device_missing"})
_SKIP_CODES = ABSENT_CODES | {
    "device_fallback",
    "precision_unsupported",
    "precision_fallback",
    "format_unsupported",
    "no_calibration",
    "unsupported",
}
