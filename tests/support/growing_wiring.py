"""The worker's half of an assembly that backbench doesn't ship: a step that keeps its history."""

from dataclasses import dataclass

import numpy as np

from backbench_runners.assemblies import AssemblyRunner, PartCall, Wiring

STEPS, WIDTH = 4, 64


@dataclass(frozen=True)
class Growing(Wiring):
    is_judged_apart: bool = False

    def runner(self, parts):
        return (JudgedOnHistory if self.is_judged_apart else GrowingRunner)(parts)


class GrowingRunner(AssemblyRunner):
    def bind(self, inputs):
        return lambda: self._run(inputs)[-1]

    def outputs(self, result):
        return {"y": result[1]["y"]}

    def part_calls(self, inputs):
        return (call for call, _ in self._run(inputs))

    def part_placements(self, inputs):
        last = {call.part: call.inputs for call in self.part_calls(inputs)}
        return {name: part.placement(last[name]) for name, part in self.parts.items()}

    def _run(self, inputs):
        calls = []

        def call(name, number, **fed):
            part = self.parts[name]
            outputs = {k: v.copy() for k, v in part.outputs(part.bind(fed)()).items()}
            calls.append((PartCall(part=name, number=number, inputs=fed), outputs))
            return outputs

        outputs = call("first", 0, x=inputs["x"]) | {"present": np.zeros((0, WIDTH), np.float32)}
        for number in range(STEPS):
            outputs = call("step", number, x=outputs["y"], past=outputs["present"])
        return calls


class JudgedOnHistory(GrowingRunner):
    def evaluate(self, inputs):
        return {"present": self._run(inputs)[-1][1]["present"]}
