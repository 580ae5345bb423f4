import ast
import contextlib
import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reviews
import small_models
import stateful_models
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.load_scripts import literal
from backbench.jobs.optimize.guard_scenario import spelled
from backbench.scenario.cases import Recipe
from shipped import called, fp32, ship

ORT, OV = "onnxruntime:cpu", "openvino:cpu"
NO_SPINNING = Setting(name="still", options={"session.intra_op.allow_spinning": "0"}, threads=1)
TEXT = st.text("a\"'\\\n\r\0\x7f{}%#é\u2028\U0001f600", max_size=40)
WINNERS = {
    "ort-int8": Candidate(target=ORT, precision="int8", settings=(NO_SPINNING,)),
    "ov-mixed": Candidate(target=OV, precision="int8", recipe=Recipe(float_layers=("a",))),
    "ov-weights": Candidate(target=OV, precision="int8-weights"),
}


@pytest.fixture(scope="module")
def winners(tmp_path_factory):
    """Ships each winner of a project, and then moves the project."""
    root = tmp_path_factory.mktemp("shipped")
    (root / "project").mkdir()
    with contextlib.chdir(root / "project"):
        small_models.mlp(rows="rows")
        x = [small_models.normal(1, rows, 64, seed=n) for n in range(6) for rows in (4, 9)]
        small_models.samples("data", x=x)
        Path("mlp.toml").write_text('model = "mlp.onnx"\ndata = "data"\naccuracy.min_cosine = 0.99')
        found = ship("mlp.toml", *WINNERS.items())
    moved = (root / "project").rename(root / "moved")
    return {name: (moved / name, one) for name, one in zip(WINNERS, found, strict=True)}


@pytest.mark.runtime
def test_load_gives_the_measured_outputs_at_each_shape_and_keeps_them(winners):
    inputs = {}
    for folder, one in winners.values():
        timed, other = (tensors for tensors, _ in one.calls)
        assert timed["x"].shape != other["x"].shape
        inputs[folder] = [timed, other, {"x": -timed["x"].astype(np.float64)}]
    for (_, one), results in zip(winners.values(), called(inputs), strict=True):
        for (_, measured), result in zip(one.calls, results, strict=False):
            np.testing.assert_array_equal(result["y"], measured["y"])
        assert not np.array_equal(results[0]["y"], results[2]["y"])


@pytest.mark.parametrize("name", WINNERS)
def test_the_scenario_measures_the_winner_again(winners, cli, name):
    folder, one = winners[name]
    done = cli("run", folder / "scenario.toml", "--quick", "--json", "--dim", "rows=9")
    (row,), (settings,) = done.json["cases"], done.json["settings"]
    assert (done.code, row["status"], row["required"], row["min_cosine"]) == (0, "ok", True, 0.99)
    assert (row["precision"], row["inputs"]) == (one.winner.row.precision, "real")
    assert row["precision_share"] == one.winner.row.precision_share
    assert row["sqnr_db"] < 60, "the reference is the original, and not the winner"
    assert settings["settings"] == one.winner.settings


@pytest.mark.runtime
def test_the_settings_are_those_of_the_search(winners):
    folder, one = winners["ort-int8"]
    assert one.winner.settings == {
        "provider": "CPUExecutionProvider",
        "provider_options": {},
        "session_options": {"intra_op_num_threads": 1, "inter_op_num_threads": 1},
        "session_config": {"session.intra_op.allow_spinning": "0"},
        "disabled_optimizers": ["MatMulAddFusion"],
        "free_dimension_overrides": {"rows": 9},
        "io_binding": True,
    }
    assert '{"session.intra_op.allow_spinning": "0"}' in (folder / "load.py").read_text()
    properties = winners["ov-weights"][1].winner.settings["properties"]
    assert properties["DYNAMIC_QUANTIZATION_GROUP_SIZE"] == "0"


def test_a_winner_that_misses_the_gate_fails_the_run(winners, cli):
    shutil.copytree(winners["ort-int8"][0].parent, "copy")
    other = onnx.load("copy/mlp.onnx")
    bias = next(tensor for tensor in other.graph.initializer if tensor.name == "b2")
    bias.raw_data = np.ones(32, np.float32).tobytes()
    onnx.save(other, "copy/mlp.onnx")
    done = cli("run", "copy/ort-int8/scenario.toml", "--quick", "--json")
    assert (done.code, done.json["cases"][0]["status"]) == (1, "inaccurate")


@pytest.mark.runtime
def test_a_model_with_odd_names_takes_any_shape_and_a_stateful_one_is_reset(tmp_path):
    model, name = onnx.load(small_models.mlp(rows="rows")), 'x"""\n{{ 1 }}\\'
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, "split.onnx", save_as_external_data=True, location="split.data")
    dims = "dims.rows = {min = 2, max = 8, measure = [4]}"
    Path("odd.toml").write_text(f'model = "split.onnx"\nshape_mode = "dynamic"\n{dims}')
    ship("odd.toml", ("ort", fp32()), ("ov", fp32(OV)), samples=2)
    Path("fixed.toml").write_text('model = "split.onnx"\ndims.rows = 4')
    ship("fixed.toml", ("ort-fixed", fp32()), ("ov-fixed", fp32(OV)), samples=2)
    ship(stateful_models.recurrent(), ("state", fp32(OV)), samples=2)
    for source in [*Path().glob("split.*"), *Path().glob("recurrent.*")]:
        source.unlink()

    xs = [small_models.normal(1, rows, 64) for rows in (4, 7, 20)]
    inputs, x = [{name: x} for x in xs], small_models.normal(4, 64)
    calls = {tmp_path / folder: inputs for folder in ("ort", "ov", "ort-fixed", "ov-fixed")}
    *plain, stateful = called(calls | {tmp_path / "state": [{"x": x}] * 2})
    for results in plain:
        for one, result in zip(xs, results, strict=True):
            np.testing.assert_allclose(result["y"], small_models.mlp_in_numpy(one), atol=1e-5)
    for result in stateful:
        np.testing.assert_allclose(result["y"], stateful_models.first_of_recurrent(x), atol=1e-5)


@pytest.mark.runtime
def test_flags_go_into_the_scenario_and_a_taken_folder_loses_nothing(caplog):
    def take():
        Path("out").mkdir()
        Path("out/load.py").write_text("mine")

    reviews.classifier(), reviews.table(12)
    flags = {"data": "reviews.csv", "max_drop": "1%", "dims": ["batch=2"]}
    (one,) = ship("classifier", ("out", fp32()), meanwhile=take, **flags)
    assert Path("out/load.py").read_text() == "mine"
    assert one.file == Path("out/optimized-1/model.onnx").absolute()
    assert f"is in {Path('out/optimized-1')} instead" in caplog.text
    scenario = tomllib.loads(one.file.with_name("scenario.toml").read_text())
    assert (scenario["model"], scenario["data"]) == ("../../classifier", "../../reviews.csv")
    assert (scenario["task"], scenario["accuracy"]) == ({"max_drop": 0.01}, {"required": ["fp32"]})
    assert scenario["dims"] == {"batch": {"measure": [2]}}


@pytest.mark.runtime
def test_a_plug_in_gets_no_load_script(faulty_backend, caplog):
    (one,) = ship(small_models.mlp(), ("out", fp32("faulty:wrong")), samples=2)
    assert one.file.read_bytes() == Path("mlp.onnx").read_bytes()
    assert not Path("out/load.py").exists()
    assert "there is no load.py: the backend faulty" in caplog.text


@pytest.mark.parametrize(
    ("output", "problem"),
    [
        (".", "the search reads this file"),
        ("data/out", "would be read as part of `data`"),
        ("model.onnx", "found a file; expected a folder"),
    ],
)
def test_the_search_never_writes_into_what_it_reads(cli, output, problem):
    before = small_models.mlp("model.onnx").read_bytes()
    small_models.samples("data", x=[small_models.normal(1, 8, 64, seed=n) for n in range(6)])
    done = cli("optimize", "model.onnx", "--data", "data", "-t", ORT, "-o", output, "--overwrite")
    assert done.code == 2
    assert problem in " ".join(done.stderr.split())
    assert Path("model.onnx").read_bytes() == before


def test_a_path_is_relative_only_within_a_project(tmp_path):
    (tmp_path / "deep" / "real").mkdir(parents=True)
    assert spelled(tmp_path / "data.csv", tmp_path / "deep" / "real") == "../../data.csv"
    assert spelled(tmp_path / "~data", tmp_path) == "./~data"
    elsewhere = Path(tmp_path.anchor, "elsewhere", "data.csv")
    assert spelled(elsewhere, tmp_path) == elsewhere.as_posix()


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | TEXT,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
        max_leaves=8,
    )
)
def test_any_value_stays_data_in_the_script(value):
    assert ast.literal_eval(literal(value)) == value


@pytest.mark.parametrize("table", ["", 'model = "mlp.onnx"', 'precisions = ["int8"]'])
def test_converted_needs_a_model_and_its_precision(plan, table):
    small_models.mlp()
    with pytest.raises(Exception, match="`converted` needs"):
        plan(f'model = "mlp.onnx"\n[target."{ORT}"]\nconverted = true\n{table}')


def test_build_lists_the_settings_without_loading(build):
    ort, openvino = build(small_models.mlp(), [ORT, OV], ["fp32"], threads=1)
    assert ort.settings["session_options"]["intra_op_num_threads"] == 1
    assert ort.settings["io_binding"] is None
    assert openvino.settings["properties"]["INFERENCE_PRECISION_HINT"] == "f32"
    assert '"INFERENCE_NUM_THREADS": 1' in Path("artifacts/artifacts.json").read_text()
