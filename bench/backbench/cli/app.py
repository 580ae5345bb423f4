"""The entry point."""

import atexit
import gc
import io
import logging
import os
import signal
import sys

import typer

from backbench.cli.commands import changes, exchange, explaining, measuring
from backbench.cli.output import complain
from backbench.errors import BackbenchError, CaseError, describe_os_error
from backbench.version import VERSION

_ALLOCATIONS_PER_COLLECTION = 50_000
# How CI cancels a job. Like Ctrl-C, these end a command in a way that can be resumed.
if sys.platform == "win32":
    _CANCEL = signal.SIGBREAK
else:
    _CANCEL = signal.SIGTERM

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for group in measuring, explaining, changes, exchange:
    app.add_typer(group.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"backbench {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    """Benchmark neural-network inference, and learn which backend and precision to use."""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain("warning", record.getMessage())


def _collect_less() -> None:
    """Spare the garbage collector most of its passes over the libraries' long-lived objects."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


def _set_encodings() -> None:
    """Write UTF-8 to Windows' pipes and files, whose code page lacks most characters."""
    is_code_page = sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            encoding = "utf-8" if is_code_page else None
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def main() -> None:
    """Run the command in `sys.argv`. Only here does an error become a message and an exit code."""
    _collect_less()
    _set_encodings()
    log, handler = logging.getLogger("backbench"), _Warnings()
    log.addHandler(handler)
    log.propagate = False
    on_cancel = signal.signal(_CANCEL, signal.default_int_handler)
    try:
        app()
    except (BackbenchError, CaseError, OSError) as error:
        complain("error", describe_os_error(error) if isinstance(error, OSError) else str(error))
        sys.exit(2)
    finally:
        signal.signal(_CANCEL, on_cancel)
        log.removeHandler(handler)
        log.propagate = True
