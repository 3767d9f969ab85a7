"""Returns many outputs through few arrays. Numba's compile time grows with their number squared."""

from collections.abc import Sequence
from itertools import islice
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol

MOST_OUTPUTS = 8  # that are returned one by one


class Packing:
    """`outputs` as their shapes, followed by one vector for each dtype."""

    def __init__(self, outputs: Sequence[Symbol]) -> None:
        dtypes = list(dict.fromkeys(y.dtype for y in outputs))
        self._places = [(dtypes.index(y.dtype), y.ndim) for y in outputs]
        self.outputs = [
            pt.concatenate([y.shape for y in outputs]),
            *(pt.concatenate([y.ravel() for y in outputs if y.dtype == own]) for own in dtypes),
        ]

    def unpack(self, results: Sequence[Any]) -> list[np.ndarray]:
        lengths, vectors = iter(results[0].tolist()), results[1:]
        outputs, starts = [], [0] * len(vectors)
        for place, rank in self._places:
            shape = tuple(islice(lengths, rank))
            start, starts[place] = starts[place], starts[place] + prod(shape)
            outputs.append(vectors[place][start : starts[place]].reshape(shape))
        return outputs
