"""A machine with a fake clock, and processes that only pretend to take time on it."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from types import SimpleNamespace

from backbench.errors import CaseError
from backbench.measure.forms import Measurement
from backbench.measure.scheduler import Scheduler, Warmed
from backbench.records.schema import AnchorRecord
from backbench_runners.sensors.gpus import GpuMemory
from backbench_runners.timing import Block
from backbench_runners.workloads import Workload

MS = 10**6


@dataclass(eq=False)
class FakeCase:
    """Stands for a PreparedCase. `call_ms` has one time for each process, and repeats."""

    id: str
    call_ms: tuple = (1,)
    target: str = "fake:cpu"
    workload: Workload = field(default_factory=Workload)
    weights_mib: float = 0
    peak_mib: float = 100
    gpu: str | None = None
    gpu_mib: float = 0
    warms_in_one_call: bool = False
    disturbed_rounds: Container = ()
    fails: dict = field(default_factory=dict)
    """The code of the error to raise, by the step and the number of the case's process."""

    @property
    def case(self):
        return self

    @property
    def targets(self):
        return {"": self.target}


class FakeProcess:
    def __init__(self, machine, measurement):
        self.machine, self.measurement, self.case = machine, measurement, measurement.prepared
        self.number = machine.started[self.case.id]
        machine.started[self.case.id] += 1
        self.call_ns = self.case.call_ms[self.number % len(self.case.call_ms)] * MS
        self.step("start", 0)
        machine.alive.add(self)

    def step(self, name, elapsed_ns):
        self.machine.now_s += elapsed_ns / 1e9
        self.machine.events.append((name, self.case.id))
        if code := self.case.fails.get((name, self.number)):
            raise CaseError(code, name)

    def wait_until_ready(self):
        self.step("ready", 0)

    def load(self):
        self.step("load", 200 * MS)
        case, gpus = self.case, {}
        if case.gpu:
            held = sum(one.case.gpu_mib for one in self.machine.alive if one.case.gpu == case.gpu)
            memory = GpuMemory(total_mib=8000, free_mib=8000 - held, used_mib=case.gpu_mib)
            gpus[case.target] = case.gpu, memory
        return Warmed(self.call_ns, case.peak_mib, case.warms_in_one_call, gpus)

    def take_turn(self, turn):
        calls = min(max(turn.duration_ns // self.call_ns, 1), turn.max_calls)
        self.step("turn", turn.rewarm_ns + calls * self.call_ns)
        self.machine.turns.append((self.case.id, turn))
        waited = 0.5 if turn.round in self.case.disturbed_rounds else 0.0
        return Block(turn.process, turn.round, [self.call_ns] * calls, disturbance=waited)

    def finish(self):
        self.step("finish", 0)
        self.measurement.processes.append(self.number)

    def close(self):
        self.machine.alive.discard(self)


class Machine:
    def __init__(self, room_mib=10_000):
        self.now_s, self.room_mib = 0.0, room_mib
        self.alive, self.events, self.turns, self.started = set(), [], [], Counter()

    def start_anchor(self):
        return SimpleNamespace(take_turn=lambda: [2 * MS], close=lambda: None)

    def ends(self, rule, *cases):
        return Scheduler(
            rule=rule,
            start_process=lambda measurement: FakeProcess(self, measurement),
            start_anchor=self.start_anchor,
            room_mib=lambda: self.room_mib,
            activity=lambda text: None,
            clock_s=lambda: self.now_s,
        ).measure(cases)

    def measure(self, rule, *cases):
        ends = list(self.ends(rule, *cases))
        assert not self.alive
        self.anchors = [end for end in ends if isinstance(end, AnchorRecord)]
        found = {end.prepared: end for end in ends if isinstance(end, Measurement)}
        assert len(ends) == len(cases) + len(self.anchors)
        return [found[case] for case in cases]
