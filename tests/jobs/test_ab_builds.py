"""`backbench ab --build`, with real git and a real shell. Most of the models are only text."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

import small_models as models
from backbench.errors import BackbenchError
from backbench.jobs.pair_rule import PairRule
from git_sides import PYTHON, built, sides, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for sh")
BRIEF = ("-t", "onnxruntime:cpu", "-p", "fp32", "--threads", 1, "--budget", 0.1, "--json")
EXPORT = "from net import NAME\nopen('model.onnx', 'w').write(NAME)"


@pytest.fixture(autouse=True)
def checkout(git, monkeypatch):
    """Makes a project whose working tree has changed its script and its package."""
    git("init", "-b", "main", "repo")
    monkeypatch.chdir("repo")
    write({".gitignore": "*.onnx\n*.pt\nresults\n__pycache__", "tools/export.py": EXPORT})
    write({"export.sh": "echo old > model.onnx", "src/net/__init__.py": "NAME = 'old'"})
    git("add", "-A"), git("commit", "-m", "base")
    write({"export.sh": "echo new > model.onnx", "src/net/__init__.py": "NAME = 'newer'"})
    return Path.cwd()


def left_in_cache():
    return list(Path(os.environ["BACKBENCH_CACHE"]).glob("backbench-runs/*/base"))


def test_a_change_to_the_script_alone_is_measured(cli, git, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    for name, step in ("old", "Identity"), ("new", "Neg"):
        models.save(f"../{name}.onnx", f"m (float[8] x) => (float[8] y) {{ y = {step}(x) }}")
    script = f"echo exporting; cp {Path.cwd().parent}/{{}}.onnx model.onnx"
    write({"export.sh": script.format("old"), "m.toml": "model = 'model.onnx'"})
    git("add", "-A"), git("commit", "-m", "export")
    write({"export.sh": script.format("new")})
    done = cli("ab", "m.toml", "--base-ref=HEAD", "--build", "sh export.sh", *BRIEF, "--no-profile")
    rows = {row["metric"]: row for row in done.json["comparisons"]}
    assert rows["accuracy"]["output_cosine"] == pytest.approx(-1)
    assert (rows["status"]["verdict"], done.json["warnings"]) == ("unchanged", [])
    assert done.stderr.count("\nexporting\n") == 2


def test_only_heads_model_is_left_behind(git, monkeypatch):
    def state():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = state()
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(Path(".git").absolute()))
        script = "[ $BACKBENCH_SIDE = head ] || { git tag x; mkdir -p a/b; chmod 500 a; }"
        assert built(f"sh export.sh; {script}") == ("old", "new")
    assert state() == before | {Path("model.onnx"): b"new\n"}
    assert not left_in_cache()


def test_a_script_learns_its_side_from_git_and_from_variables(git, monkeypatch, checkout):
    git("tag", "v1"), monkeypatch.chdir("tools"), monkeypatch.setenv("WORKSPACE", str(checkout))
    words = "$BACKBENCH_SIDE $BACKBENCH_COMMIT $(git describe --tags --dirty) ${PWD#$WORKSPACE}"
    found = built(f'test "$WORKSPACE" = "$BACKBENCH_TREE" && echo {words} > model.onnx')
    commit = git("rev-parse", "HEAD")
    assert found == (f"base {commit} v1 /tools", f"head {commit} v1-dirty /tools")


@pytest.mark.exhaustive
def test_a_script_finds_its_sides_submodule_and_an_ignored_input(git):
    git("init", "../library"), write({"../library/name": "first", "weights.pt": "weights"})
    git("-C", "../library", "add", "-A"), git("-C", "../library", "commit", "-m", "first")
    git("-c", "protocol.file.allow=always", "submodule", "add", "../library")
    git("commit", "-m", "library"), write({"library/name": "second"})
    git("-C", "library", "commit", "-am", "second")
    with pytest.raises(BackbenchError, match=r"git ignores weights\.pt.*BACKBENCH_CHECKOUT"):
        built("cat weights.pt > model.onnx")
    found = built('cat library/name "$BACKBENCH_CHECKOUT/weights.pt" > model.onnx')
    assert found == ("firstweights", "secondweights")


def test_a_pattern_and_a_folder_are_looked_at_after_the_build():
    command = "mkdir -p out one; touch out/both.onnx out/$BACKBENCH_SIDE.onnx one/model.onnx"
    with sides("out/*.onnx", "one", build=command) as (base, head):
        assert [loaded.name for loaded in head.scenarios] == ["both", "head", "one"]
        own = [one.name for one in base.scenarios if "backbench-runs" in one.scenario.model]
        assert own == ["both", "base", "one"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("echo why; test $BACKBENCH_SIDE = head", r"failed in base: .* code 1.*\n  why"),
        ("echo why >&2; test $BACKBENCH_SIDE = base", r"failed in head: .* code 1.*\n  why"),
        ("sh added.sh", r"(?s)failed in base.*added\.sh is not in git at the base"),
        ("true", r"head's build left no model\.onnx, for m\.toml"),
        ("touch CHECKOUT/model.onnx", r"base's build wrote model\.onnx outside its own tree"),
        ("sh CHECKOUT/export.sh", r"base's build used head's export\.sh"),
    ],
)
def test_a_build_that_goes_wrong_is_named_with_its_side(checkout, command, message):
    write({"added.sh": "", "m.toml": "model = 'model.onnx'"})
    with pytest.raises(BackbenchError, match=message):
        built(command.replace("CHECKOUT", str(checkout)), "m.toml")
    assert not left_in_cache()


def test_a_model_from_an_earlier_build_is_refused(cli):
    shutil.copy(source := models.mlp("../source.onnx").absolute(), "model.onnx")
    command = f"test -f model.onnx || cp {source} model.onnx"
    done = cli("ab", "model.onnx", "--base-ref=HEAD", "--build", command, *BRIEF)
    assert (done.code, "head's build did not write model.onnx" in done.stderr) == (2, True)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("condition", "verdict", "reason"),
    [
        ("test $BACKBENCH_SIDE = base", "inconclusive", "the base's build did not make model.onnx"),
        ("false", "unchanged", "identical"),
    ],
)
def test_a_model_is_unchanged_only_if_both_sides_made_it(cli, condition, verdict, reason):
    command = f"{condition} || cp {models.mlp('../source.onnx').absolute()} model.onnx"
    found = cli("ab", "model.onnx", "--base-ref=HEAD", "--build", command, *BRIEF).json
    assert (found["verdict"], reason in found["comparisons"][0]["reason"]) == (verdict, True)


@pytest.fixture
def packages(monkeypatch):
    """Makes a virtual environment within the checkout, and returns its folder of packages."""
    venv.create(".venv", symlinks=True)
    monkeypatch.setenv("PATH", f"{Path('.venv/bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return Path(sysconfig.get_path("purelib", "venv", {"base": ".venv"}))


FINDER = """import importlib.machinery, sys
class Finder:
    def find_spec(name, *_):
        return importlib.machinery.PathFinder.find_spec(name, [{!r}])
sys.meta_path.append(Finder)"""


@pytest.mark.parametrize("way", ["PYTHONPATH", "path file", "finder", "script"])
def test_the_base_imports_its_own_package(packages, monkeypatch, way):
    source = str(Path("src").absolute())
    if way == "PYTHONPATH":
        monkeypatch.setenv(way, source)
    elif way == "path file":
        write({packages / "net.pth": source})
    elif way == "finder":
        write({packages / "net.pth": "import hook", packages / "hook.py": FINDER.format(source)})
    start = f"import sys; sys.path.insert(0, '{source}');" if way == "script" else ""
    command = f"python -c \"{start}exec(open('tools/export.py').read())\""
    assert built(command) == ("old", "newer")


def test_the_environments_own_sitecustomize_still_runs(monkeypatch):
    write({"../own/sitecustomize.py": "NAME = 'own'"})
    monkeypatch.setenv("PYTHONPATH", str(Path("../own").resolve()))
    command = f"{PYTHON} -c 'import sitecustomize; print(sitecustomize.NAME)' > model.onnx"
    assert built(command) == ("own", "own")


def test_heads_code_that_cannot_be_redirected_is_refused(packages, checkout):
    shutil.copytree("src/net", packages / "net")
    with pytest.raises(BackbenchError, match=r"head's src/net/__init__\.py from an installed copy"):
        built("python tools/export.py")
    read = "import os; print(open(os.environ['BACKBENCH_CHECKOUT'] + '/export.sh').read())"
    with pytest.raises(BackbenchError, match=r"used head's export\.sh from"):
        built(f'python -c "{read}" > model.onnx')


@pytest.mark.exhaustive
def test_a_python_that_is_out_of_reach_is_warned_of(monkeypatch, checkout):
    record = {"METADATA": "Name: net", "direct_url.json": f'{{"url": "{checkout.as_uri()}"}}'}
    write({f"../site/net-1.dist-info/{name}": text for name, text in record.items()})
    monkeypatch.syspath_prepend(checkout.parent / "site")
    with sides("model.onnx", build=f"PYTHONPATH=src {PYTHON} tools/export.py") as (base, _):
        assert "if the base's build imports net, it may have got head's code" in base.warnings[0]


@pytest.mark.exhaustive
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_build_and_removes_the_base(stop):
    command = "sleep 600 & echo $!; wait"
    arguments = "-m", "backbench", "ab", "model.onnx", "--base-ref=HEAD", "--build", command
    with subprocess.Popen(
        [sys.executable, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        child = psutil.Process(int(next(line for line in process.stderr if line[0].isdigit())))
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert not left_in_cache()


def test_the_command_is_a_flag_of_base_ref_and_no_scenario_key(cli):
    write({"m.toml": "model = 'model.onnx'\nbuild = 'touch ran'"})
    done = cli("ab", "m.toml", "--base-ref=HEAD")
    assert (done.code, "--build COMMAND" in done.stderr) == (2, True)
    assert "needs --base-ref" in cli("ab", "a.onnx", "b.onnx", "--build", "touch ran").stderr
    assert not Path("ran").exists()
