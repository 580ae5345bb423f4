"""Runs a workflow file here as GitHub would: its shell steps and composite actions, as written.

GitHub's own actions have stand-ins below. It knows no matrix, and runs the jobs in their order.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

from ruamel.yaml import YAML

from github_server import REPOSITORY
from workflows.expressions import expand, holds, text_of
from workflows.git_server import credentials

ROOT = Path(__file__).parents[3]
SOURCE, REF = "org/backbench", "v1"
"""Where the workflows find this project."""


def load(path):
    return YAML(typ="safe").load(Path(path))


def inputs_for(declared, given, contexts):
    assert set(given) <= set(declared), "the caller names an input that doesn't exist"
    defaults = {name: expand(one.get("default", ""), contexts) for name, one in declared.items()}
    return defaults | given


class Runner:
    def __init__(self, server, folder, cli):
        self.server, self.folder, self.cli = server, folder, cli
        self.python = Path(__file__).with_name("python.sh")
        self.env = {}
        self.artifacts = defaultdict(dict)
        """Each run's folders, by their names."""
        self.commands, self.log, self.run_id, self.deployed = [], "", 0, None
        self.summary, self.request = folder / "summary.md", folder / "request"

    def run(self, path, sha, event=None, **changes):
        """Run a workflow, with these changes to its last step's or its job's inputs."""
        self.run_id += 1
        self.sha, self.commands, self.log = sha, [], ""
        self.summary.write_text("")
        self.github = {"event": event or {}, "run_id": self.run_id, "run_attempt": "1"}
        workflow = load(path)
        (job,) = workflow["jobs"].values()
        changed = job.get("steps", [job])[-1].setdefault("with", {})
        changed |= {name.replace("_", "-"): value for name, value in changes.items()}
        return self._jobs(workflow, workflow.get("permissions"), {})

    def _jobs(self, workflow, granted, inputs):
        needs = {}
        for name, job in workflow["jobs"].items():
            contexts = {"github": self.github | {"job": name}, "inputs": inputs, "needs": needs}
            permissions = job.get("permissions", granted)
            if inputs:
                assert permissions.items() <= granted.items(), "GitHub would refuse to start it"
            status = needs.get(job.get("needs"), {}).get("result", "success")
            if not holds(job.get("if"), contexts, status):
                needs[name] = {"result": "skipped"}
            elif "uses" in job:
                called = load(self._place(job["uses"]))
                given = expand(job["with"], contexts)
                given = inputs_for(called["on"]["workflow_call"]["inputs"], given, contexts)
                needs[name] = {"result": self._jobs(called, permissions, given)}
            else:
                needs[name] = self._job(job, workflow.get("env", {}), permissions, contexts)
        return "failure" if any(one["result"] == "failure" for one in needs.values()) else "success"

    def _job(self, job, env, permissions, contexts):
        home = Path(tempfile.mkdtemp(dir=self.folder))
        self.workspace, self.temp = home / "work space", home / "temp dir"
        self.workspace.mkdir(), self.temp.mkdir()
        token = "write" if permissions.get("contents") == "write" else "read"
        contexts |= {
            "github": contexts["github"] | {"token": token},
            "job": {"workflow_repository": SOURCE, "workflow_sha": REF},
            "strategy": {"job-index": 0},
            "secrets": {},
        }
        status, contexts = self._steps(job["steps"], contexts, expand(env, contexts))
        return {"result": status, "outputs": expand(job.get("outputs", {}), contexts)}

    def _steps(self, steps, contexts, env):
        status, contexts = "success", contexts | {"steps": {}}
        for step in steps:
            outcome, outputs = "skipped", {}
            if holds(step.get("if"), contexts, status):
                given = expand(step.get("with", {}), contexts)
                if "run" in step:
                    own = expand(step.get("env", {}), contexts)
                    outcome, outputs = self._shell(step["run"], env | own)
                elif step["uses"].startswith("actions/"):
                    name = step["uses"].partition("@")[0].removeprefix("actions/").replace("-", "_")
                    outcome, outputs = "success", getattr(self, name)(given) or {}
                else:
                    outcome, outputs = self._composite(self._place(step["uses"]), given, contexts)
            contexts["steps"][step.get("id")] = {"outcome": outcome, "outputs": outputs}
            status = "failure" if outcome == "failure" else status
        return status, contexts

    def _place(self, uses):
        assert uses.startswith("./") or (uses.startswith(SOURCE) and uses.endswith(f"@{REF}"))
        return ROOT / uses.removeprefix(SOURCE).removesuffix(f"@{REF}").removeprefix("/")

    def _composite(self, folder, given, contexts):
        action = load(folder / "action.yml")
        inner = contexts | {"inputs": inputs_for(action["inputs"], given, contexts)}
        status, inner = self._steps(action["runs"]["steps"], inner, {"GITHUB_ACTION_PATH": folder})
        outputs = action.get("outputs", {})
        return status, {name: expand(one["value"], inner) for name, one in outputs.items()}

    def _shell(self, script, env):
        outputs, log = self.folder / "outputs", self.folder / "log"
        outputs.write_text("")
        (asked, ask), (answered, answer) = os.pipe(), os.pipe()
        env = self.env | env
        env |= {"RUNNER_TEMP": self.temp, "GITHUB_OUTPUT": outputs}
        env |= {"GITHUB_STEP_SUMMARY": self.summary, "TEST_PYTHON": sys.executable}
        env |= {"TEST_REQUEST": self.request, "TEST_ASK": ask, "TEST_ANSWER": answered}
        inherited = {name: value for name, value in os.environ.items() if name != "GITHUB_TOKEN"}
        with log.open("w") as file, open(asked) as requests, open(answer, "w", 1) as answers:  # noqa: PTH123
            process = subprocess.Popen(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
                cwd=self.workspace,
                env=inherited | {name: str(text_of(value)) for name, value in env.items()},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                pass_fds=(ask, answered),
            )
            os.close(ask), os.close(answered)
            # A fork server that this process starts doesn't inherit the pipes, so they do end.
            for _ in requests:
                print(self._backbench(), file=answers)
            code = process.wait()
        self.log += log.read_text()
        found = dict(line.split("=", 1) for line in outputs.read_text().splitlines())
        return "failure" if code else "success", found

    def _backbench(self):
        folder, *arguments = self.request.with_suffix(".arguments").read_text().split("\0")[:-1]
        env = ast.literal_eval(self.request.with_suffix(".environment").read_text())
        self.commands.append((arguments, env))
        with mock.patch.dict(os.environ, env, clear=True):
            done = self.cli(*arguments, cwd=folder)
        self.log += done.stdout + done.stderr
        return done.code

    def checkout(self, given):
        """Fetch one commit, with no Git LFS objects, and keep the token unless told otherwise."""
        folder = self.workspace / given.get("path", "")
        if "repository" in given:
            assert (given["repository"], given["ref"]) == (SOURCE, REF)
            shutil.copytree(ROOT / ".github", folder / ".github")
            shutil.copy(ROOT / "pyproject.toml", folder)
            return
        key = f"http.{self.server.url}/.extraheader"
        header = f"AUTHORIZATION: Basic {credentials('read')}"
        for arguments in [
            ["init"],
            ["remote", "add", "origin", f"{self.server.url}/{REPOSITORY}"],
            ["-c", f"{key}={header}", "fetch", "--depth=1", "origin", self.sha],
            ["checkout", self.sha],
            *[["config", key, header]] * given.get("persist-credentials", True),
        ]:
            subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)

    def setup_python(self, given):
        return {"python-path": str(self.python)}

    def upload_artifact(self, given):
        artifacts = self.artifacts[self.run_id]
        assert given["name"] not in artifacts and not set(given["name"]) & set('":<>|*?\\/\r\n')
        if Path(given["path"]).exists():
            artifacts[given["name"]] = Path(given["path"])

    upload_pages_artifact = upload_artifact

    def download_artifact(self, given):
        for name, folder in self.artifacts[given["run-id"]].items():
            if Path(name).match(given["pattern"]):
                shutil.copytree(folder, Path(given["path"], name))

    def deploy_pages(self, given):
        self.deployed = self.artifacts[self.run_id][given["artifact_name"]]
