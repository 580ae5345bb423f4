"""Opens the two sides of `ab --base-ref` without measuring, and writes the files for that."""

import contextlib
import sys
from pathlib import Path

from backbench.exchange.build_command import BuildCommand
from backbench.jobs.ab_sides import open_sides
from backbench.records.schema import Selection

PYTHON = f'"{sys.executable}"'


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@contextlib.contextmanager
def sides(*arguments, build=None, show=lambda line: None):
    """Yield base and head, against the last commit."""
    chosen = Selection(scenarios=list(arguments))
    with open_sides(chosen, chosen, "HEAD", build and BuildCommand(build, show)) as both:
        yield both


def model_of(side):
    (loaded,) = side.scenarios
    return loaded.folder / loaded.scenario.model


def built(command, model="model.onnx"):
    """Return what a command writes as the model, in base and in head."""
    with sides(model, build=command) as both:
        return tuple(model_of(side).read_text().strip() for side in both)
