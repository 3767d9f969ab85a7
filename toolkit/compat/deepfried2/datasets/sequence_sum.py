"""The adding problem. It draws from `numpy.random`."""

import numpy as np

from toolkit.support import arguments


def data(T: int, N: int, nterms: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """`N` sequences of `T` pairs (number, mark), and a column of the marked numbers' sums."""
    if arguments.whole("sequence_sum", "nterms", nterms) > T:
        raise ValueError(f"sequence_sum: cannot mark {nterms} terms among {T}")
    pairs = np.zeros((N, T, 2), "float32")
    pairs[..., 0] = np.random.random_sample((N, T))
    for sequence in pairs:
        sequence[np.random.permutation(T)[:nterms], 1] = 1
    return pairs, pairs.prod(axis=2).sum(axis=1, keepdims=True)
