"""Makes a decoder's inputs for each step, except for its caches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.protocol import Tensors


class StepInputs:
    """The inputs of one decoder in sequences of up to `most_tokens`.

    All but the tokens depend only on the step's place, so they are made once and kept. They are
    views of a few arrays, which keeps their memory linear in the length.
    """

    def __init__(self, layout: DecoderLayout, most_tokens: int) -> None:
        self._layout = layout
        self._token_type = np.dtype(layout.dtypes[layout.tokens])
        self._ones = self._typed(layout.mask, np.ones((1, most_tokens)))
        self._positions = self._typed(layout.positions, np.arange(most_tokens)[None])
        self._cache_positions = self._typed(layout.cache_positions, np.arange(most_tokens))
        self._branches = [self._typed(layout.cache_branch, [flag]) for flag in (False, True)]
        self._constants = self._typed(layout.beam, [0]) | self._typed(layout.logits_to_keep, 1)
        self._by_place: dict[tuple[int, int], Tensors] = {}
        self._from_encoder: Tensors = {}

    def set_encoder_states(self, states: NDArray[Any]) -> None:
        # A view is a new object, by which a decoder sees that the encoder's buffer has new values.
        self._from_encoder = self._typed(self._layout.encoder_states, states.view())
        self._from_encoder |= self._typed(self._layout.encoder_mask, np.ones(states.shape[:2]))

    def of(self, tokens: list[int], past: int) -> Tensors:
        """Give the inputs of the step that runs these tokens after `past` others."""
        place = past, past + len(tokens)
        if (known := self._by_place.get(place)) is None:
            known = self._by_place[place] = self._at(*place)
        ids = np.array([tokens], self._token_type)
        return {self._layout.tokens: ids, **known, **self._from_encoder}

    def with_all_logits(self, inputs: Tensors) -> Tensors:
        """Ask for the logits of every position, where the decoder would give only the last."""
        count = inputs[self._layout.tokens].shape[1]
        return inputs | self._typed(self._layout.logits_to_keep, count)

    def _at(self, past: int, end: int) -> Tensors:
        places = self._positions | self._cache_positions
        return {
            **{name: ones[:, :end] for name, ones in self._ones.items()},
            **{name: values[..., past:end] for name, values in places.items()},
            **self._branches[past > 0],
            **self._constants,
        }

    def _typed(self, name: str | None, values: Any) -> Tensors:
        """Give the input in its type, or nothing if the decoder lacks it."""
        return {name: np.asarray(values, self._layout.dtypes[name])} if name else {}
