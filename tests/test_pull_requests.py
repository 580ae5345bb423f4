"""The summary, the comment and the results branch, against a local GitHub and real git."""

import json
import os
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from markdown_it import MarkdownIt
from ruamel.yaml import YAML

import made_up_runs as made_up
import small_models as models
from backbench.changes.records import Comparison, Outcome
from backbench.hosting import results_branch
from backbench.report import comparison, ratio_chart

WORKFLOWS = Path(__file__).parents[1] / ".github" / "workflows"
MARKDOWN = MarkdownIt("commonmark").enable("table")


def judged(name, ratio, verdict, reach=1.02):
    same = ("scenario", "target", "precision", "shape", "variant", "run_id", "machine_id")
    return Comparison(
        **dict.fromkeys(same, ""),
        status="ok",
        base_status="ok",
        metric="latency",
        unit="ms",
        ratio=ratio,
        ratio_lo=ratio / reach,
        ratio_hi=ratio * reach,
        case_id=name,
        verdict=verdict,
        threshold=0.02,
        base=1,
        head=ratio,
    )


def outcome(*comparisons, **fields):
    side = {"label": "main", "run_id": "r", "commit": None}
    known = {"method": "ab", "verdict": "regressed", "base": side, "head": side, "machine": "m"}
    lists = {name: [] for name in ("added", "removed", "skipped", "warnings")} | {"failed": {}}
    return Outcome(**known | lists | fields, comparisons=comparisons)


def test_the_chart_puts_each_mark_where_its_ratio_is():
    lines = ratio_chart.draw([judged("a", 1.1 ** (9 / 15), "regressed", 1.1 ** (3 / 15))], str)
    assert [line.in_diff[:33] for line in lines] == [
        "  -9% faster     |    slower +10%",
        "-             :  |  :  [==o==]   ",
    ]


@pytest.mark.parametrize("machines", [1, 200])
def test_a_thousand_cases_fit_in_a_comment_with_the_worst_on_top(machines):
    names = [f"{'é|' * 200}{number}" for number in range(1000)]
    cases = [judged(name, 1.1 + at / 1000, "regressed") for at, name in enumerate(names)]
    some = cases if machines == 1 else cases[-5:]
    text = comparison.markdown([outcome(*some, added=names, warnings=names)] * machines)
    assert len(text.encode()) < 65_000
    assert text.startswith("## backbench: Regressed: 1000 of 1000 cases")
    assert "999 |" in next(line for line in text.splitlines() if "**regressed**" in line)


def test_names_stay_text_and_mention_nobody():
    name = "```\n</sub><img src=x> [a](b) | @all #1 :tada: $x$"
    text = comparison.markdown([outcome(judged(name, 2, "regressed"), added=[name], machine=name)])
    page = MARKDOWN.render(text)
    assert "<img" not in page and "<a " not in page
    assert (page.count("<td"), page.count("<pre>")) == (len(comparison.COLUMNS), 1)
    outside = page[: page.index("<pre>")] + page[page.index("</pre>") :]
    assert not any(live in outside for live in ("@all", "#1", ":tada:"))


@pytest.fixture
def github(monkeypatch):
    """Pull request 7 is from a fork. Returns its comments."""
    human = {"user": {"login": "someone", "type": "User"}, "body": "<!-- backbench -->\nmine"}
    comments = [{"id": number, **human} for number in range(120)]

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            query, path = parse_qs(url.query), url.path.removeprefix("/repos/org/repo/")
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            code, body = 200, {"html_url": "the comment"}
            if self.headers["Authorization"] != "Bearer write" or path == "/user":
                code = 403
            elif path == "pulls":
                body = [{"number": 7, "head": {"sha": "abc"}}] * (query["head"] == ["fork:topic"])
            elif (self.command, path) == ("GET", "issues/7/comments"):
                body = comments[100 * (int(query["page"][0]) - 1) :][:100]
            elif (self.command, path) == ("POST", "issues/7/comments"):
                comments.append({"id": len(comments), "user": {"type": "Bot"}, **sent})
            else:
                comments[int(path.removeprefix("issues/comments/"))].update(sent)
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        do_GET = do_POST = do_PATCH = answer

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    fork = {"head_repository": {"owner": {"login": "fork"}}, "head_branch": "topic"}
    Path("event.json").write_text(json.dumps({"workflow_run": {"head_sha": "abc", **fork}}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(Path("event.json").absolute()))
    monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("GITHUB_REPOSITORY", "org/repo")
    monkeypatch.setenv("GITHUB_TOKEN", "write")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield comments
    server.shutdown()
    server.server_close()


def test_one_comment_is_kept_up_to_date(cli, github):
    Path("empty").mkdir()
    assert (cli("comment", "empty").code, len(github)) == (0, 120)
    for verdict in "regressed", "improved":
        Path("c.json").write_text(outcome(judged("a", 2, verdict)).model_dump_json())
        assert cli("comment", "c.json").stdout == "the comment\n"
        assert len(github) == 121
        assert f"backbench: {verdict.title()}" in github[-1]["body"]
    cli("comment", "empty")
    assert "No verdict" in github[-1]["body"]
    assert all(one["body"].endswith("mine") for one in github[:-1])


def test_nothing_is_posted_for_an_old_commit_a_bad_file_or_a_weak_token(cli, github, monkeypatch):
    Path("c.json").write_text(outcome(judged("a", 2, "regressed")).model_dump_json())
    Path("bad.json").write_text('{"verdict": "fine"}')
    Path("event.json").write_text(Path("event.json").read_text().replace("abc", "old"))
    assert "No open pull request" in cli("comment", "c.json").stderr
    assert "bad.json: `verdict`" in cli("comment", "bad.json", "--pr", 7).stderr
    monkeypatch.setenv("GITHUB_TOKEN", "read")
    assert "pull-requests: write" in cli("comment", "c.json", "--pr", 7).stderr
    assert len(github) == 120


@pytest.fixture
def clone(git, monkeypatch):
    git("init", "--bare", "-b", "main", "remote"), git("init", "-b", "main", "clone")
    monkeypatch.chdir("clone")
    Path("scenarios").mkdir()
    models.mlp("scenarios/m.onnx")
    text = 'model = "m.onnx"\ntags = "nightly"\ntargets = "ort:cpu"\nprecisions = "fp32"\n'
    Path("scenarios/m.toml").write_text(text + "sampling.budget_s = 0.01")
    git("add", "-A"), git("commit", "-m", "first"), git("remote", "add", "origin", "../remote")
    git("push", "origin", "main")


def test_sync_goes_both_ways_and_loses_nothing(git, clone, caplog):
    def sync(folder):
        done = results_branch.sync(Path(folder), "origin", "runs", push=True)
        return done.fetched, done.pushed

    first = made_up.run(made_up.case("fp32", [1]), run_id="r1", folder="a").path
    whole = first.read_bytes()
    first.write_bytes(whole[:-50])
    made_up.run(made_up.case("fp32", [2]), run_id="r2", folder="b")
    assert [sync("a"), sync("b")] == [([], ["r1.jsonl"]), (["r1.jsonl"], ["r2.jsonl"])]
    first.write_bytes(whole)
    assert [sync("a"), sync("b")] == [(["r2.jsonl"], ["r1.jsonl"]), (["r1.jsonl"], [])]
    assert Path("b/r1.jsonl").read_bytes() == whole
    first.write_bytes(whole.replace(b"fp32", b"int8"))
    assert sync("a") == ([], [])
    assert "both are left as they are" in caplog.text
    assert git("-C", "../remote", "show", "runs:r1.jsonl") == whole.decode().strip()
    assert git("branch") == "* main"


def test_sync_goes_on_when_another_machine_pushes_first(git, clone, monkeypatch):
    for name in "ab":
        made_up.run(made_up.case("fp32", [1]), run_id=name, folder=name)
    commit = results_branch._commit

    def slow_commit(*arguments):
        monkeypatch.setattr(results_branch, "_commit", commit)
        results_branch.sync(Path("b"), "origin", "runs", push=True)
        return commit(*arguments)

    monkeypatch.setattr(results_branch, "_commit", slow_commit)
    results_branch.sync(Path("a"), "origin", "runs", push=True)
    assert git("-C", "../remote", "ls-tree", "--name-only", "runs") == "a.jsonl\nb.jsonl"


def test_sync_refuses_a_branch_of_code(cli, clone):
    done = cli("sync", "--branch", "main")
    assert (done.code, "main holds scenarios" in done.stderr) == (2, True)


def workflow(name):
    return YAML(typ="safe").load(WORKFLOWS / f"{name}.yml")


def play(name, **variables):
    """Run a workflow's backbench commands, as they are written there."""
    steps = [step for job in workflow(name)["jobs"].values() for step in job["steps"]]
    program = f"{shlex.quote(sys.executable)} -m "
    env = os.environ | variables | {"GITHUB_STEP_SUMMARY": "summary.md", "SCENARIOS": "scenarios"}
    return [
        subprocess.run(["bash", "-c", program + step["run"]], env=env).returncode
        for step in steps
        if step.get("run", "").startswith("backbench ")
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="the workflows run bash")
def test_the_workflows_commands_work_from_a_branch_to_its_comment(git, clone, github):
    git("switch", "-c", "topic")
    models.save("scenarios/m.onnx", "m (float[1, 8, 64] x) => (float[1, 8, 64] y) { y = Log(x) }")
    assert play("benchmark", GITHUB_BASE_REF="main") == [1]
    Path("comparison").rename("comparisons")
    assert play("benchmark-comment", RUNNER_TEMP=".") == [0]
    assert "newly failed" in github[-1]["body"]
    assert Path("summary.md").read_text(encoding="utf-8").strip() in github[-1]["body"]


@pytest.mark.skipif(sys.platform == "win32", reason="the workflows run bash")
def test_the_nightly_commands_keep_a_history(git, clone):
    for _ in range(2):
        git("clean", "-fdx")
        assert play("nightly", TARGETS="onnxruntime:cpu", BACKBENCH_MACHINE="lab") == [0, 0, 0]
    (series,) = json.loads(Path("site/trend.json").read_bytes())["series"]
    assert (series["runs"], series["machine"][:4]) == (2, "lab:")


def test_a_pull_requests_code_never_meets_a_write_token():
    for path in WORKFLOWS.glob("*.yml"):
        flow, text = workflow(path.stem), path.read_text()
        assert "pull_request_target" not in text
        if "pull_request" in flow["on"]:
            assert flow["permissions"] == {"contents": "read"}
            assert ": write" not in text and "{{ secrets" not in text
        else:
            steps = [step for job in flow["jobs"].values() for step in job["steps"]]
            assert not any({"ref", "repository"} & set(step.get("with", ())) for step in steps)
