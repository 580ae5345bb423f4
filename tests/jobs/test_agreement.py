"""`ab --min-agreement`, on real runtimes, against cosines from NumPy."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import chained_models
import decoders
import small_models as models
from backbench.jobs.pair_rule import PairRule
from backbench.measure import agreement
from backbench.records.metrics import METRICS

OFF = [f"--metric-threshold={name}=off" for name in {m.name for m in METRICS} - {"latency"}]
FLAGS = ("-t", "ort:cpu", "-p", "fp32", "--threads=1", "--threshold=900%", "--no-profile", *OFF)
ABS = "(float[8] x) => (float[8] y) { y = Abs(x) }"
exhaustive = pytest.mark.exhaustive


@pytest.fixture
def ab(cli, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)

    def invoke(*arguments, least=0.99):
        return cli("ab", *arguments, *FLAGS, "--budget=0.1", f"--min-agreement={least}")

    return invoke


def test_a_small_output_that_moves_in_one_sample_fails_in_every_output(ab):
    text = """m (float[8] x) => (float[4096] large, float[8] small) {{
        large = Tile(x, times) small = {}(x) }}"""
    for name, op in ("base", "Identity"), ("head", "Abs"):
        models.save(f"{name}.onnx", text.format(op), times=np.array([512]))
    samples = np.abs(models.normal(3, 8))
    samples[2, :2] *= -1
    models.samples("data", x=samples)
    expected = samples[2] @ np.abs(samples[2]) / (samples[2] @ samples[2])
    done = ab("base.onnx", "head.onnx", "--data=data", "--json", "--summary=job.md")
    (found,) = done.json["agreements"]
    assert (done.code, found["result"], found["output"]) == (1, "missed", "small")
    assert (found["cosine"], found["samples"]) == (pytest.approx(expected), 3)
    assert "2.npz" in found["reason"] and done.json["failed"] == {found["case_id"]: found["reason"]}
    summary = Path("job.md").read_text(encoding="utf-8")
    assert summary.startswith("## backbench: Failed: the outputs moved too far in 1 case")
    assert found["reason"] in summary


@exhaustive
def test_outputs_within_the_limit_pass_and_the_changed_facts_are_still_said(ab):
    models.save("base.onnx", f"m {ABS}")
    mixing = np.eye(8, dtype=np.float32) + models.normal(8, 8, scale=0.01)
    text = "m (float[8] x) => (float[8] y, float[8] a) { a = Abs(x) y = MatMul(a, w) }"
    models.save("head.onnx", text, w=mixing)
    done = ab("base.onnx", "head.onnx")
    said = " ".join(done.stdout.split())
    assert done.code == 0
    assert "agree with base's to cosine 0.99 in 1 of 1 case; the lowest of those is 0.99" in said
    assert "Not checked for agreement: only head has output 'a'." in said
    assert "arithmetic 0 MAC → 64 MAC; parameters 0 → 64; file size" in said


def _to(outputs, body, inputs="float[8] x"):
    return f"({inputs}) => ({outputs}) {{ {body} }}"


@exhaustive
def test_doubled_outputs_meet_any_cosine_and_are_said_to_have_moved(cli, monkeypatch):
    monkeypatch.setattr(PairRule, "max_rounds", 3)
    models.save("base.onnx", f"m {ABS}")
    models.save("head.onnx", f"m {_to('float[8] y', 'a = Abs(x) y = Add(a, a)')}")
    flags = [flag for flag in FLAGS if "accuracy" not in flag]
    done = cli("ab", "base.onnx", "head.onnx", *flags, "--budget=0.1", "--min-agreement=0.999")
    said = " ".join(done.stdout.split())
    assert (done.code, "SQNR 0.0 dB" in said, "Their scale changed" in said) == (0, True, True)


ZEROS = _to("float[8] y", "y = Sub(x, x)")
RANDOM = _to("float[8] y, float[8] r", "y = Abs(x) r = RandomNormalLike(x)")
LABELS = _to("int64[8] y", "y = {}<axis = 1, keepdims = 0>(x)", "float[8, 4] x").replace
CASES = [
    (ABS, _to("float[8] z", "z = Abs(x)"), "output 'y' is missing in head", exhaustive),
    (ABS, _to("float[16] y", "y = Concat<axis = 0>(x, x)"), "has another shape", exhaustive),
    (ABS, _to("float[8] y", "y = Log(x)"), "head failed: output 'y' holds NaN", exhaustive),
    (_to("float[8] y", "y = Log(x)"), ABS, "base failed: output 'y' holds NaN", exhaustive),
    (ZEROS, ZEROS, "all zeros on both sides", exhaustive),
    (RANDOM, RANDOM, "output 'r' is random", exhaustive),
    (ABS, ZEROS, "cosine 0.000000 is below", exhaustive),
    (LABELS("{}", "ArgMax"), LABELS("{}", "ArgMin"), "cosine 0.000000 is below", exhaustive),
]


@pytest.mark.parametrize(
    ("base", "head", "said"), [pytest.param(*case, marks=marks) for *case, marks in CASES]
)
def test_what_is_not_shown_to_agree_fails(ab, base, head, said):
    models.save("base.onnx", f"m {base}"), models.save("head.onnx", f"m {head}")
    done = ab("base.onnx", "head.onnx", "--json")
    (found,) = done.json["agreements"]
    assert (done.code, list(done.json["failed"])) == (1, [found["case_id"]])
    assert said in found["reason"]


@exhaustive
@pytest.mark.parametrize(("head", "code"), [([2, 0, 1], 0), ([0, 2], 1)])
def test_head_may_add_samples_but_not_lose_them(ab, head, code):
    models.save("m.onnx", f"m {ABS}")
    for name, rows in ("base", [0, 1]), ("head", head):
        models.samples(name, x=models.normal(3, 8)[rows])
        Path(f"{name}.toml").write_text(f'model = "m.onnx"\ndata = "{name}"')
    done = ab("base.toml", "head.toml", "--json", least=1)
    assert done.code == code
    assert ("head lacks 1 of base's 2 samples" in str(done.json["failed"])) == bool(code)


def test_identical_sides_agree_and_a_model_of_another_shape_does_not_slip_through(ab, git):
    models.save("same.onnx", f"m {RANDOM}"), models.save("wider.onnx", f"m {ABS}")
    git("init", "-b", "main"), git("add", "."), git("commit", "-m", "Add the models")
    models.save("wider.onnx", f"m {ABS.replace('8', '9')}")
    done = ab("same.onnx", "wider.onnx", "--base-ref=main", "--json")
    results = {one["case_id"].split("/")[0]: one["result"] for one in done.json["agreements"]}
    assert (done.code, results) == (1, {"same": "met", "wider": "unmeasured"})
    assert [(one["scenario"], one["fact"]) for one in done.json["facts"]] == [("wider", "hash")]


@exhaustive
def test_a_model_that_git_does_not_hold_is_not_taken_to_agree_with_itself(ab, git):
    Path(".gitignore").write_text("*.onnx")
    Path("m.toml").write_text('model = "m.onnx"')
    models.save("m.onnx", f"m {ABS}")
    git("init", "-b", "main"), git("add", "."), git("commit", "-m", "Add the scenario")
    done = ab("m.toml", "--base-ref=main", "--json")
    assert (done.code, done.json["agreements"][0]["result"]) == (1, "unmeasured")


@exhaustive
def test_pipelines_and_generations_have_facts_and_agreement(ab, git):
    chained_models.write()
    decoders.write(Path("t5"), "encoder_split")
    Path("p.toml").write_text("dims = { seq = 4 }\n" + chained_models.PIPELINE)
    generate = "generate = { prompt_tokens = 5, new_tokens = 3 }"
    Path("g.toml").write_text(f'model = "t5/decoder_model.onnx"\n{generate}')
    git("init", "-b", "main"), git("add", "."), git("commit", "-m", "Add the models")
    signature = "(float[1, n, 16] z) => (float[1, n, 4] y)"
    chained_models.save("decode", signature, "a = MatMul(z, w) y = Neg(a)", w=(16, 4))
    encoder = onnx.load("t5/encoder_model.onnx")
    encoder.doc_string = "The weights are the same."
    onnx.save(encoder, "t5/encoder_model.onnx")
    done = ab("p.toml", "g.toml", "--base-ref=main", "--json")
    found = {one["case_id"][0]: (one["result"], one["cosine"]) for one in done.json["agreements"]}
    assert found == {"p": ("missed", pytest.approx(-1)), "g": ("met", 1)}
    changed = {(one["scenario"], one["fact"]) for one in done.json["facts"]}
    assert changed == {(name, fact) for name in "pg" for fact in ("file-size", "hash")}


@pytest.mark.parametrize("value", ["nan", "inf", "99%", "1.5", "0", "-0.5", "high"])
def test_the_limit_must_be_a_cosine(ab, value):
    done = ab("a.onnx", "b.onnx", least=value)
    assert (done.code, "--min-agreement" in done.stderr, "0.999" in done.stderr) == (2, True, True)


def test_commands_without_both_sides_outputs_refuse_the_flag(cli):
    stored = cli("compare", "r1", "r2", "--min-agreement=0.99")
    assert (stored.code, "run records hold no outputs" in stored.stderr) == (2, True)
    assert "no base or head" in cli("ab", "--calibrate", "--min-agreement=0.99").stderr


@pytest.mark.parametrize(
    ("head", "base", "said"),
    [
        ([1, np.nan], [1, 2], "holds NaN in head"),
        ([1, 2], [1, np.nan], "holds NaN in base"),
        ([np.inf, 0.1], [10, 0.1], "has other infinities in head"),
        ([1, -np.inf], [1, -np.inf], None),
    ],
)
def test_values_that_have_no_cosine_are_found_even_where_no_reference_has_seen_them(
    head, base, said
):
    outputs = agreement._Outputs("sample 2", {"y": np.array(head)}, {"y": np.array(base)})
    assert agreement._not_finite(outputs, ["y"]).get("y") == said
