from backbench import wording
from backbench.report import content, overview_tables, tables
from made_up_runs import case, cells, run

FP32 = case("fp32", [100, 101, 99], peak_rss_mib=300)


def test_only_accelerators_get_the_table_of_devices_with_what_is_known():
    gpu = case("fp16", [5], target="tensorrt:cuda", device_name="A GPU", energy_mj=12.0)
    (results,) = content.Report([run(FP32, gpu)]).models
    devices = tables.of_model(results)[-1]
    (ranked,) = devices.rows
    cells = {column.title: column.cell(ranked) for column in devices.columns[1:]}
    assert cells == {"Case": "tensorrt:cuda fp16", "Device": "A GPU", "Energy mJ": "12.0"}


def test_dynamic_shapes_and_machines_are_set_side_by_side():
    first = run(FP32, case("fp32", [120, 121.2, 118.8], variant="dynamic"))
    second = run(case("int8", [5]), run_id="r2", machine_id="m2")
    models = content.Report([first, second]).models

    assert cells(tables.of_model(models[0])[1])[0][4] == "1.20× (1.20–1.20)"
    assert cells(overview_tables.side_by_side(models)) == [
        [
            "model",
            "n=8",
            "100 ms (97.5–103), openvino:cpu fp32",
            "5.00 ms (too few samples), openvino:cpu int8",
        ]
    ]


def test_a_miss_never_reads_as_the_gate():
    assert (wording.cosine(0.9989999), wording.cosine(0.999)) == ("0.998999", "0.999000")


def test_core_ml_adds_its_split_to_the_table_of_accelerators():
    split = {"ane_share": 0.9, "gpu_share": 0, "cpu_share": 0.1, "fallback_nodes": 2}
    stored = run(case("fp16", [5], "coreml:ane", **split), case("fp16", [4], "tensorrt:cuda"))
    devices = tables.of_model(content.Report([stored]).models[0])[-1]
    assert [column.title for column in devices.columns[2:]] == [
        "ANE / GPU / CPU",
        "Nodes elsewhere",
    ]
    assert [row[2] for row in cells(devices)] == ["90% / 0% / 10%", "–"]
