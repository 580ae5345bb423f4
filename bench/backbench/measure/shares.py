"""Weighs a runtime's kernels by their work, to find the share of each device and precision."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from backbench.records.row import ReadBack
from backbench_runners.macs import total_macs
from backbench_runners.protocol import Kernel

_NEGLIGIBLE = 0.01  # so much of the work may have a hidden precision, and be left out of a share
Weights = list[float | None]
"""Each kernel's work. None is unknown."""


def shares(
    kernels: Sequence[Kernel], device: str, precision: str, model_macs: int | None
) -> tuple[ReadBack, dict[str, float]]:
    """Return the read-back and each device's share. Weigh by the runtime's cost, or by work."""
    work = effort = _work(kernels)
    rest = None
    # The model's total tells nothing of arithmetic that is not matrix work.
    is_all = not any(kernel.runs is None and kernel.elements for kernel in kernels)
    if any(kernel.cost for kernel in kernels):
        effort = [_in_all(kernel, kernel.cost or 0.0) for kernel in kernels]
        work = [0.0 if own == 0 else cost for cost, own in zip(effort, work, strict=True)]
    elif model_macs:
        rest = max(model_macs - sum(filter(None, work)), 1)
    devices = _Split.of([kernel.device for kernel in kernels], effort, rest, is_all)
    precisions = _Split.of([kernel.precision for kernel in kernels], work, rest, is_all)
    found = ReadBack(
        ran_device=devices.most(device),
        ran_precision=precisions.most(precision),
        device_share=devices.share(device),
        precision_share=precisions.share(precision),
        unknown_precision_share=precisions.hidden_share(),
    )
    known = {name: devices.share(name) for name in devices.sums if name}
    return found, {name: share for name, share in known.items() if share is not None}


def with_node_macs(kernels: Sequence[Kernel], node_macs: Mapping[str, int | None]) -> list[Kernel]:
    """Count a kernel's work from its ONNX nodes. Kernels that name the same node share it."""
    claims = Counter(node for kernel in kernels for node in set(kernel.nodes))

    def part(node: str) -> int | None:
        macs = node_macs.get(node, 0)
        return macs and macs // claims[node]

    def counted(kernel: Kernel) -> Kernel:
        macs = total_macs(map(part, set(kernel.nodes)))
        return replace(kernel, macs=macs, runs=1) if macs and kernel.macs is None else kernel

    return list(map(counted, kernels))


def _work(kernels: Sequence[Kernel]) -> Weights:
    """Weigh by matrix work. Other arithmetic counts too where there is more of that."""
    macs = [_in_all(kernel, kernel.macs) for kernel in kernels]
    others = [_in_all(kernel, kernel.elements) for kernel in kernels]
    if not any(own != 0 for own in (*macs, *others)):
        return [1.0] * len(kernels)
    if None in macs or sum(filter(None, macs)) >= sum(filter(None, others)):
        others = [None if own is None else 0 for own in others]
    return [None if a is None or b is None else a + b for a, b in zip(macs, others, strict=True)]


def _in_all(kernel: Kernel, each_run: float | None) -> float | None:
    if each_run == 0:
        return 0
    return None if each_run is None or kernel.runs is None else each_run * kernel.runs


@dataclass(frozen=True)
class _Split:
    """How the work is divided among labels. None is the label of what the runtime hides."""

    sums: dict[str | None, float]
    """The work that is known."""
    open: frozenset[str | None]
    """The labels that have more work than that."""
    total: float | None

    @staticmethod
    def of(
        labels: Sequence[str | None], weights: Weights, rest: float | None, is_all: bool
    ) -> "_Split":
        """`rest` is what the kernels whose work is unknown do together: all, or the least."""
        sums: dict[str | None, float] = defaultdict(float)
        pairs = [pair for pair in zip(labels, weights, strict=True) if pair[1] != 0]
        for label, weight in pairs:
            sums[label] += weight or 0
        unknown = {label for label, weight in pairs if weight is None}
        if len(sums) == 1:
            return _Split(dict.fromkeys(sums, 1.0), frozenset(), 1.0)
        if len(unknown) == 1 and rest is not None:
            sums[next(iter(unknown))] += rest
            if is_all:
                unknown.clear()
        total = sum(sums.values())
        if not unknown:
            return _Split(dict(sums), frozenset(), total)
        return _Split(dict(sums), frozenset(unknown), total + rest if rest and is_all else None)

    def share(self, label: str) -> float | None:
        hidden = self.sums.get(None, 0)
        if not self.sums or self.open & {label, None}:
            return None
        if label not in self.sums and not hidden:
            return 0.0
        if not self.total or hidden > _NEGLIGIBLE * self.total:
            return None
        return min(self.sums.get(label, 0) / (self.total - hidden), 1.0)

    def hidden_share(self) -> float | None:
        if not self.sums or None in self.open:
            return None
        if None not in self.sums:
            return 0.0
        return self.sums[None] / self.total if self.total else None

    def most(self, asked: str) -> str | None:
        """Name the label with the most work, if what is unknown can't change that."""
        if not self.sums:
            return None
        label = max(self.sums, key=lambda own: (self.sums[own], own == asked, own is None))
        # At exactly half, hidden work could still bring the asked label level with it.
        is_level = label != asked and None in self.sums and 2 * self.sums[label] == self.total
        if self.total and 2 * self.sums[label] >= self.total and not is_level:
            return label
        return label if self.open <= {label} and None not in self.sums else None
