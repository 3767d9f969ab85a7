"""What describes a workload for all frameworks, and what each framework makes of it."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, cycle, product
from math import prod
from typing import Any

import numpy as np

CLASSES = 10
PIECE = 100_000  # weights drawn at once, so that drawing does not set the peak of memory

Batch = tuple[np.ndarray, ...]
Arrays = dict[str, np.ndarray]  # under PyTorch's names, in PyTorch's layouts
Predictor = Callable[[np.ndarray], np.ndarray]


def labelled(sample: tuple[int, ...], rng: np.random.Generator, *rows: int) -> Batch:
    return rng.standard_normal((*rows, *sample), "float32"), rng.integers(CLASSES, size=rows[0])


def token_by_token(model: Callable[..., Any], tokens: Any) -> Any:
    """The last logits of a model that takes one token at a time, and its own cache."""
    cache = None
    for i in range(tokens.shape[1]):
        logits, cache = model(tokens[:, i : i + 1], cache)
    return logits


@dataclass(frozen=True)
class Case:
    """A model, with its weights and batches."""

    model: str  # a class in `built_in` or `handwritten` or both, and in `twins` if it has peers
    sizes: tuple[Any, ...]  # the constructor's arguments
    draw: Callable[..., Batch]  # the loss's arguments, from a generator and the lengths
    lengths: tuple[int, ...]  # the batch size first
    framework: str = "toolkit"  # or "handwritten"
    peers: tuple[str, ...] = ("torch", "torch.compile", "onnxruntime")
    optimizer: str = "Adam"
    pool: int = 8  # the number of batches, which are taken in turn
    is_changing: bool = False
    has_cache: bool = False  # so that it predicts `token_by_token`
    dtype: str = "float32"  # of the model
    gain: float = 1.0  # multiplies all weights

    def changing(self) -> "Case":
        """With a new batch at each step, whose lengths lie between these and their halves."""
        return replace(self, is_changing=True)

    def one_row(self) -> "Case":
        return replace(self, lengths=(1, *self.lengths[1:]))

    def without_dropout(self) -> "Case":
        kept = (("dropout", 0.0) if size == ("dropout", 0.5) else size for size in self.sizes)
        return replace(self, sizes=tuple(kept))

    def _batch(self, rng: np.random.Generator, *lengths: int) -> Batch:
        if self.is_changing:
            lengths = tuple(int(rng.integers(n // 2, n)) + 1 for n in lengths)
        drawn = self.draw(rng, *lengths)
        return tuple(x.astype(self.dtype) if x.dtype.kind == "f" else x for x in drawn)

    def batches(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        if self.is_changing:
            return (self._batch(rng, *self.lengths) for _ in count())
        return cycle([self._batch(rng, *self.lengths) for _ in range(self.pool)])

    def every_shape(self) -> Iterator[Batch]:
        """A batch of each shape from lengths of 2 upward: the largest, then the rest shuffled."""
        rng = np.random.default_rng(0)
        *smaller, largest = product(*(range(2, n + 1) for n in self.lengths))
        rng.shuffle(smaller)
        return (self._batch(rng, *lengths) for lengths in (largest, *smaller))

    def fill(self, name: str, array: np.ndarray) -> np.ndarray:
        """Gives a parameter or a statistic, under PyTorch's name and layout, its first value."""
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        bound, middle = 0.1, float(name.endswith("weight"))
        if array.ndim > 1:
            bound, middle = prod(array.shape[1:]) ** -0.5, 0
        elif name.endswith("running_var"):
            middle = 0.25  # near the true variance, or the signal would die out in eval mode
        for piece in np.array_split(array, 1 + array.size // PIECE):
            values = self.gain * rng.uniform(middle - bound, middle + bound, piece.shape)
            piece[...] = values.astype("float32")
        return array


class Contestant(ABC):
    """A case in one framework, starting from the case's weights."""

    @abstractmethod
    def __init__(self, case: Case, variant: str) -> None: ...

    @abstractmethod
    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        """The loss and its gradients, in train mode."""

    @abstractmethod
    def predictor(self) -> Predictor:
        """The forward pass in eval mode, from NumPy to NumPy."""

    step: Callable[..., Any]  # forward, loss, backward and update: NumPy batch in, loss out
