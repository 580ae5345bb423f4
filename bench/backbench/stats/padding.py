"""Leaves the padded positions out of a model's tensors, before they are compared."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from backbench_runners.protocol import Tensors


class PositionAxis(TypedDict):
    """An axis of a tensor that runs over the positions of a padding mask, or over its last ones."""

    mask: str
    axis: int
    size: int
    batch_axis: int | None
    """The tensor's axis that runs over the mask's rows, if that is known."""


PositionAxes = dict[str, list[PositionAxis]]
"""By the tensor's name."""


@dataclass(frozen=True)
class Padding:
    """Where one sample is padded. Without arguments, it leaves nothing out."""

    masks: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Each is [batch, positions], and true at the real positions."""
    axes: PositionAxes = field(default_factory=dict)

    @classmethod
    def in_sample(cls, sample: Tensors, axes: PositionAxes) -> Self:
        """Rebuild a sample's padding from its `axes`, which can be sent to another process."""
        names = {one["mask"] for own in axes.values() for one in own}
        return cls({name: sample[name] == 1 for name in names}, axes)

    def axes_of(self, names: Iterable[str]) -> PositionAxes:
        return {name: self.axes[name] for name in names if name in self.axes}

    def real(self, name: str, shape: tuple[int, ...]) -> NDArray[np.bool_] | None:
        """Mark a tensor's real elements. None means that all count."""
        by_axis: dict[int, NDArray[np.bool_]] = {}
        for one in self.axes.get(name, ()):
            axis, size, batch_axis = one["axis"], one["size"], one["batch_axis"]
            if one["mask"] not in self.masks or shape[axis : axis + 1] != (size,):
                return None
            mask, layout = self.masks[one["mask"]][:, -size:], [1] * len(shape)
            layout[axis] = size
            if batch_axis is None or shape[batch_axis : batch_axis + 1] != (len(mask),):
                mask = mask.max(axis=0, keepdims=True)
            else:
                layout[batch_axis] = len(mask)
                mask = mask if batch_axis < axis else mask.T
            # Of two masks over one axis, either makes a position real.
            by_axis[axis] = mask.reshape(layout) | by_axis.get(axis, False)
        real = np.ones((), bool)
        for along_axis in by_axis.values():
            real = real & along_axis
        return np.broadcast_to(real, shape) if real.any() and not real.all() else None

    def select(self, name: str, *forms: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        """Keep the real elements of each form of a tensor. Forms of unequal shapes stay whole."""
        shapes = {form.shape for form in forms}
        real = self.real(name, *shapes) if len(shapes) == 1 else None
        return forms if real is None else tuple(form[real] for form in forms)

    def select_outputs(self, outputs: Tensors, reference: Tensors) -> tuple[Tensors, Tensors]:
        got, want = dict(outputs), dict(reference)
        for name in got.keys() & want.keys() & self.axes.keys():
            got[name], want[name] = self.select(name, got[name], want[name])
        return got, want

    def affects(self, tensors: Tensors) -> bool:
        return any(self.real(name, values.shape) is not None for name, values in tensors.items())
