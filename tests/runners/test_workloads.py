"""The real runtimes, with several requests in flight."""

from pathlib import Path

import small_models


def test_both_runtimes_run_under_load(cli):
    small_models.mlp(rows="n")
    sweep = "batch_dim = 'n'\nbatch = [2, 8]\nrequests = 3\nthreads = 2\nstreams = 2"
    Path("m.toml").write_text(f"model = 'mlp.onnx'\n[throughput]\n{sweep}\nmax_latency_ms = 5000")
    flags = ("-t", "ort:cpu,ov:cpu", "-p", "fp32", "--dim", "n=8", "--quick", "--report", "out")
    found = cli("run", "m.toml", *flags, "--json").json
    single, loaded = found["cases"][:2], found["cases"][2:]
    assert [(row["requests"], row["throughput_per_s"]) for row in single] == [(None, None)] * 2
    assert [(row["status"], row["requests"]) for row in loaded] == [("ok", 3)] * 2
    assert loaded[0]["streams"] is None and loaded[1]["streams"] >= 1
    for row in loaded:  # three calls of eight items at a time, and none faster than the fastest
        assert 0 < row["throughput_per_s"] <= 3 * 8 * 1e3 / row["min_ms"]
    assert [advice["goal"] for advice in found["recommendations"]] == ["latency", "throughput"]
    assert Path("out/charts/1-throughput-1.png").exists()
