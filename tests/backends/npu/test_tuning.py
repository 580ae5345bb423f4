"""The search for promotions, on made-up errors."""

from backbench.backends.npu.records import DeviceProfile, NodeRecord
from backbench.backends.npu.tuning import promote


def test_the_search_takes_the_fewest_and_cheapest_promotions():
    left = {"int16": 1, "dual-int16": 0.001, "float16": 0.001, "float32": 0}
    errors = {f"/{n}": 0.002 for n in range(60)} | {"/big": 0.5, "/small": 0.5, "/broken": 40}
    blank = dict.fromkeys(NodeRecord.model_fields) | {"input_types": [], "input_thresholds": []}
    nodes = [
        NodeRecord(
            **blank
            | {"node": name, "op_type": "Add" if name == "/broken" else "MatMul", "unit": "integer"}
            | {"precision": "int16", "weights": 0, "operations": 10**9 if name == "/big" else 10**6}
        )
        for name in errors
    ]

    class Evaluator:
        def spent(self):
            return 0

        def error_alone(self, types):
            return sum(errors[name] * left[kind or "int16"] for name, kind in types.items())

        def passes(self, promotions):
            return self.error_alone(dict.fromkeys(errors) | promotions) < 1

    found = promote(nodes, DeviceProfile(), Evaluator(), None)
    assert found == ({"/small": "dual-int16", "/broken": "float16"}, True)
