"""Every command works on a pipeline and on a generation, or says what to run in its place."""

import pickle
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import backbench
import chained_models
import decoders
from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.jobs import ab
from backbench.jobs.cluster import connection, dispatch
from backbench.jobs.pair_rule import PairRule
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.records.schema import Selection
from backbench.records.store import list_runs, read_run
from backbench.scenario import loading, selection
from backbench.scenario.plan import cases_of

ORT = ("-t", "onnxruntime:cpu")
QUICK = (*ORT, "--quick", "--threads", 1, "--json")
GENERATE = 'model = "t5/decoder_model.onnx"\ngenerate = { prompt_tokens = 5, new_tokens = 3 }'


@pytest.fixture(autouse=True)
def scenarios():
    chained_models.write()
    decoders.write(Path("t5"), "encoder_split")
    Path("p.toml").write_text("dims = { seq = 4 }\n" + chained_models.PIPELINE)
    Path("g.toml").write_text(GENERATE)


def test_built_stages_are_used_and_a_changed_stage_is_refused(cli):
    built = cli("build", "p.toml", *ORT, "-p", "int8", "--json").json["artifacts"]
    assert [one["variant"] for one in built] == ["part=encode", "part=denoise", "part=decode"]
    arguments = ("run", "p.toml", "-p", "int8", *QUICK, "--artifacts", "artifacts")
    (row,) = cli(*arguments).json["cases"]
    assert (row["ran_precision"], row["recipe"].count("built beforehand")) == ("int8", 2)
    chained_models.save("encode", "(float[1, seq, 8] prompt) => (float[1, seq, 16] hidden)",
        "a = MatMul(prompt, w) hidden = Neg(a)", w=(8, 16))  # fmt: skip
    refused = cli(*arguments)
    assert (refused.code, "built from another model" in refused.stderr) == (2, True)


def test_a_run_is_not_resumed_once_an_encoder_has_changed(cli):
    assert cli("run", "g.toml", "-p", "fp32", *QUICK).code == 0
    ((path, _),) = list_runs(Path("results"))
    header = path.read_text().splitlines(keepends=True)[0]
    path.write_text(header)
    assert cli("run", "--resume").code == 0 and not read_run(path).missing
    path.write_text(header)
    with Path("t5/encoder_model.onnx").open("ab") as file:
        file.write(b"\x32\x01a")  # the model's doc_string
    refused = cli("run", "--resume")
    assert (refused.code, "model or sample has changed" in refused.stderr) == (2, True)


def test_ab_takes_each_stage_from_its_own_side(cli, git, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    git("init", "-b", "main"), git("add", "."), git("commit", "-m", "Add the models")
    chained_models.save("decode", "(float[1, n, 16] z) => (float[1, n, 4] y)",
        "a = MatMul(z, w) y = Neg(a)", w=(16, 4))  # fmt: skip
    flags = ("--base-ref=main", *ORT, "-p", "fp32", "--threads", 1, "--budget", 0.1, "--json")
    found = cli("ab", "p.toml", "g.toml", *flags).json["comparisons"]
    cosines = {c["scenario"]: c["output_cosine"] for c in found if c["metric"] == "accuracy"}
    assert cosines == {"p": pytest.approx(-1), "g": pytest.approx(1)}
    rows = backbench.load("results/ab")
    assert set(rows.scenario[rows.stop_reason == "identical"]) == {"g"}


@pytest.mark.runtime
def test_abs_operators_are_named_by_stage():
    chosen = selection.parse(installed(), ["p.toml"], ["onnxruntime:cpu"], ["fp32"], threads=1)
    with open_probe(chosen) as probe:
        prepared = Preparer(probe).prepare(cases_of(probe.plan(chosen))[0])
        (ops,) = ab.parts.operators_of([prepared], probe.workspace)
    products = [op.node.partition(": ")[0] for op in ops if op.op_type == "MatMul"]
    assert products == ["encode", "denoise", "decode"]


def test_each_stage_is_profiled_alone_and_shown_in_the_runs_report(cli, monkeypatch):
    done = cli("profile", "p.toml", "g.toml", "-p", "fp32", "--no-roofline", *QUICK)
    profiles = done.json["profiles"]
    assert (done.code, "g: the shapes of its decoder" in done.stderr) == (0, True)
    assert done.json["differences"] == []  # one stage is not compared with another
    assert [one["variant"] for one in profiles] == ["part=encode", "part=denoise", "part=decode"]
    has_tanh = [any(op["name"] == "Tanh" for op in one["by_type"]) for one in profiles]
    assert has_tanh == [False, True, False]

    monkeypatch.setattr("backbench.report.files._MOST_CHARTED", 0)
    stages = cli("run", "p.toml", "-p", "fp32", "--report", "report", *QUICK).json["stages"]
    assert [one["part_id"] for one in stages] == [one["case_id"] for one in profiles]
    page = Path("report/index.html").read_text("utf-8")
    assert all(one["variant"] in page for one in profiles)


def test_a_generation_is_not_profiled_and_the_command_that_is_offered_works(cli):
    decoders.write(Path("plain"), "plain")
    refused = cli("profile", "plain", "--new-tokens", 3, "-p", "fp32", *QUICK)
    assert refused.code == 2
    _, *arguments = shlex.split(refused.stderr.split("`")[-2])
    (profile,) = cli(*arguments, "-p", "fp32", "--no-roofline", *QUICK).json["profiles"]
    assert profile["by_type"] and "sequence_length=1" in profile["shape"]


def test_tune_names_one_model_to_tune(cli):
    refused = cli("tune", "p.toml")
    assert refused.code == 2 and "backbench tune" in refused.stderr
    assert "denoise.onnx`" in refused.stderr


@pytest.mark.runtime
def test_the_api_generates_and_compares_files_though_one_part_is_never_called():
    shutil.copytree("t5", "copy")
    options = {"targets": "onnxruntime:cpu", "threads": 1, "quick": True}
    rows = backbench.run("copy", reference="t5", prompt_tokens=[5], new_tokens=1, **options)
    assert list(rows.status) == ["ok", "ok"] and set(rows.new_tokens) == {1}
    assert np.allclose(rows.cosine, 1) and set(rows.model_file) == {"t5", "copy"}


def test_every_file_of_every_part_is_sent_to_a_cluster():
    sent = set()

    def send(key, path):
        sent.update(connection.bundle_of(key, path).hashes)
        return f"/there/{path.name}"

    read = loading.find(["p.toml", "g.toml"], None, Path(), installed())
    request = pickle.loads(pickle.dumps(dispatch._request(read, Selection(), Limits(), send)))
    stages = {"encode.onnx", "denoise.onnx", "decode.onnx"}
    assert sent == stages | {file.name for file in Path("t5").iterdir()}
    pipeline, _ = request.scenarios(installed())
    assert {stage.model for stage in pipeline.scenario.stage} == {f"/there/{n}" for n in stages}


@pytest.mark.parametrize(("table", "requests"), [("", [1]), ("requests = [1, 2, 4]", [1, 2, 4])])
def test_the_requests_of_arrivals_are_the_same_in_a_stored_scenario(plan, table, requests):
    text = f'model = "decode.onnx"\ndims.n = 1\n[throughput]\nrate_per_s = 5\n{table}'
    planned = plan(text, precisions=["fp32"])
    assert [case.of_workload.requests for case in planned.cases[1:]] == requests
    stored = planned.scenario.model_dump(by_alias=True, exclude_defaults=True)
    read = loading.scenario_type(installed()).model_validate(stored, context=installed())
    assert read.throughput == planned.scenario.throughput
