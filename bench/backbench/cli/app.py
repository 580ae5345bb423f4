"""The entry point."""

import logging
import signal
import sys
from typing import Annotated

import typer
from typer import Option

import backbench
from backbench.cli.commands import changes, exchange, explaining, measuring
from backbench.errors import BackbenchError, CaseError, describe_os_error, printable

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
        print(f"backbench {backbench.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark neural-network inference, and learn which backend and precision to use."""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _complain("warning", record.getMessage())


def _complain(kind: str, message: str) -> None:
    for line in message.split("\n"):
        print(f"{kind}: {printable(line)}", file=sys.stderr)


def main() -> None:
    """The one place where an error becomes a message and an exit code."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("backbench").addHandler(_Warnings())
    logging.getLogger("backbench").propagate = False
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # how CI systems cancel a job
    try:
        app()
    except (BackbenchError, CaseError, OSError) as error:
        _complain("error", describe_os_error(error) if isinstance(error, OSError) else str(error))
        sys.exit(2)
