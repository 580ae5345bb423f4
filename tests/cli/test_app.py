"""The entry point: its errors, its start-up, and the installed wheel."""

import logging
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from backbench.cli.app import main

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "vae-decodr"], "did you mean 'vae-decoder'"),
        (["run", "vae-decoder", "--dim", "side=65"], "outside the profile"),
        (["run", "-p", "fp9"], "unknown precision"),
        (["run", "--timeout", "nan"], "expected seconds above 0"),
        (["optimize", "file", "-o", "out", "--budget", "5m"], "found '5m'; expected seconds"),
        (["optimize", "file", "-o", "out", "--budget", "0"], "found '0'; expected seconds"),
        (["run", "-p", "mixed"], "name a precision such as int8"),
        (["run", "--resume"], "no run to resume"),
        (["run", "--quick", "--report", "file/in"], "file: found a file"),
        (["run", "--quick", "--results", "file"], "file: found a file"),
        (["report"], "no such file or folder"),
        (["report", "file"], "not a run record"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_code_2(cli, arguments, message):
    Path("file").write_text("text")
    outcome = cli(*arguments)
    assert (outcome.code, outcome.stdout) == (2, "")
    assert message in outcome.stderr
    assert not Path("results").exists()


def test_main_leaves_no_handler_behind(monkeypatch):
    def handlers():
        log = logging.getLogger("backbench")
        return list(log.handlers), log.propagate, signal.getsignal(signal.SIGTERM)

    before = handlers()
    monkeypatch.setattr(sys, "argv", ["backbench", "--version"])
    with pytest.raises(SystemExit):
        main()
    assert handlers() == before


@pytest.mark.runtime
@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("backbench.cli.app", {"numpy", "pandas", "pydantic", "onnx"}),
        (
            "backbench_runners.service, backbench_runners.onnxruntime.runner",
            {"backbench", "onnx", "openvino"},
        ),
        (
            "backbench_runners.service, backbench_runners.openvino.runner",
            {"backbench", "onnx", "nncf", "pandas"},
        ),
    ],
)
def test_imports_stay_light(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not unwanted & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_the_wheel_runs_a_shipped_scenario_outside_the_checkout(cli_process, monkeypatch):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("dist").absolute()],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        wheel.extractall("site")
    monkeypatch.setenv("PYTHONPATH", os.fspath(Path("site").absolute()))
    assert "site" in Path(cli_process("run", "--dim", "side=65").stderr.split(": ")[1]).parts
    case = ("vae-decoder", "-t", "onnxruntime:cpu", "-p", "fp32", "--quick")
    assert cli_process("run", *case, "--report", "out").code == 0
    assert "vae-decoder" in Path("out/index.html").read_text(encoding="utf-8")
