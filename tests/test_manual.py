"""Tries the commands, scenarios and links that the README and docs/ show."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import profiled  # noqa: F401 - makes profiles brief
import small_models as models
import stand_ins
from backbench.jobs.pair_rule import PairRule
from manual import guide_format, guides
from manual.fields import undescribed
from manual.json_documents import document_of

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
REFINE = """refine (float[1, seq, 32] h, float[1] t) => (float[1, seq, 32] out) {
    product = MatMul(h, w)
    out = Mul(product, t)
}"""
# These need a second machine or the reader's own script, or take long; other tests run them.
ELSEWHERE = (
    "--build",
    "--cluster",
    "--check",
    "--artifacts",
    "onnxruntime:cuda",
    "optimize my-scenario",
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if line.startswith("backbench ")]


@pytest.fixture
def project(git):
    stand_ins.write_project()
    git("init", "--initial-branch=main")
    git("add", ".")
    git("commit", "-m", "A project")


@pytest.fixture
def backbench(cli, monkeypatch):
    """Runs a command briefly, and checks that the reference has every key that it prints."""
    monkeypatch.setattr(PairRule, "max_rounds", 3)

    def invoke(words, exit_codes=(0,)):
        outcome = cli(*stand_ins.cheap(words), "--json")
        assert outcome.code in exit_codes, f"{words}\n{outcome.stderr}"
        assert list(undescribed(json.loads(outcome.stdout), document_of(words).table)) == []

    return invoke


@pytest.mark.parametrize("page", sorted(guides.GUIDES.glob("*.md")), ids=lambda page: page.stem)
def test_a_guide_works_in_an_empty_folder(page, backbench):
    stand_ins.write_shipped()
    run, is_timed = guides.in_environment(Path(sys.executable).parent), False
    for step in guide_format.steps(page.read_text("utf-8")):
        if isinstance(step, guide_format.File):
            guides.save(replace(step, text=stand_ins.smaller(step.text)), Path())
        elif isinstance(step, guide_format.Picture):
            assert is_timed or len(list(Path().glob(step.source))) == 1, step.source
        else:
            is_timed = 0 not in step.exit_codes  # a regression, which no test waits for
            for program, *words in map(guide_format.words, step.commands):
                if program == "backbench":
                    backbench(words, (0, *step.exit_codes))
                else:
                    finished = run([program, *words], Path.cwd())
                    assert finished.returncode == 0, finished.stderr


def test_every_command_parses(cli):
    lines = [line for page in PAGES for line in commands(page)]
    assert len(lines) > 30
    for line in lines:
        outcome = cli(*shlex.split(line, comments=True)[1:], "--help")
        assert outcome.code == 0, f"{line}\n{outcome.stderr}"
    assert cli("run", "--no-such-flag", "--help").code == 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", list(filter(commands, PAGES)))
def test_the_commands_for_the_readers_own_files_run(page, project, backbench):
    for line in commands(page):
        if not any(sign in line for sign in ELSEWHERE):
            backbench(shlex.split(line, comments=True)[1:])


def test_the_scenarios_plan(plan, project):
    Path("quant_config.json").write_text("{}")
    models.save("refine.onnx", REFINE, w=models.normal(32, 32))
    Path("device.toml").write_bytes((ROOT / "scenarios/npu/device.toml").read_bytes())
    for page in PAGES:
        for text in blocks(page, "toml"):
            if "entry-points" in text or ".engine" in text:  # no scenario; files of a vendor's
                continue
            head = "" if re.search("^model", text, re.M) else stand_ins.SMALL
            head = head.replace("model.onnx", "batched.onnx") if "batch" in text else head
            assert plan(head + text).cases, page


def test_the_full_scenario_runs_and_python_reads_it(cli, project):
    Path("s.toml").write_text(blocks("scenarios.md", "toml")[0])
    assert cli("run", "s.toml", "--quick").code == 0
    exec(blocks("running.md", "python")[0], names := {})
    assert {"onnxruntime:cpu", "openvino:cpu"} == set(names["cases"].dropna(subset="cosine").target)
    exec(blocks("running.md", "python")[1], names)
    assert list(names["cases"].dropna(subset="speedup").precision) == ["int8"]


@pytest.mark.runtime
def test_the_pytest_example_passes():
    models.embedding("model.onnx")
    Path("test_speed.py").write_text(blocks("other-tools.md", "python")[0])
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    subprocess.run([sys.executable, "-m", "pytest", "--backbench-quick"], check=True, env=env)


def test_every_link_leads_somewhere():
    for page in PAGES.values():
        for path, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"
