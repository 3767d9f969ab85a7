"""The hand-written models' sizes, batches and weights, described once for all frameworks."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

import numpy as np

from benchmarking.workloads import CLASSES, initial_weight, sized

DIFFUSION_TIMES = 1000


Batch = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Case:
    """A class of that name is in `handwritten`, and in `twins` or `built_in` or both."""

    model: str
    sizes: tuple[int, ...]  # the constructor's arguments
    draw: Callable[..., Batch]  # the loss's arguments, from a generator and the lengths
    lengths: tuple[int, ...]
    is_changing: bool = False
    dtype: str = "float32"  # of the model
    gain: float = 1.0  # multiplies all weights

    def changing(self) -> "Case":
        """With a new batch at each step, whose lengths lie between these and their halves."""
        return replace(self, is_changing=True)

    def _batch(self, rng: np.random.Generator) -> Batch:
        lengths = [
            int(rng.integers(n // 2, n)) + 1 if self.is_changing else n for n in self.lengths
        ]
        return tuple(
            x.astype(self.dtype) if x.dtype.kind == "f" else x for x in self.draw(rng, *lengths)
        )

    def batches(self) -> Iterator[Batch]:
        rng = np.random.default_rng(0)
        return map(self._batch, repeat(rng)) if self.is_changing else repeat(self._batch(rng))

    def weight(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A parameter's first value, under PyTorch's name and in its layout."""
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        return self.gain * initial_weight(rng, name, shape)

    def without_dropout(self) -> "Case":
        return self


def _text(vocabulary: int, rng: np.random.Generator, batch: int, steps: int) -> Batch:
    text = rng.integers(vocabulary, size=(batch, steps + 1))
    return text[:, :-1].copy(), text[:, 1:].copy()


def transformer(
    batch: int, steps: int, vocabulary: int, width: int, heads: int, hidden: int, depth: int
) -> Case:
    if width % heads:
        raise ValueError("heads must divide width")
    sizes = vocabulary, steps, width, heads, hidden, depth
    return Case("Transformer", sizes, partial(_text, vocabulary), (batch, steps))


def _tagged(vocabulary: int, tags: int, rng: np.random.Generator, batch: int, steps: int) -> Batch:
    words, gold = (rng.integers(count, size=(batch, steps)) for count in (vocabulary, tags))
    return words, gold, np.linspace(steps, 1, batch).astype("int64")


def crf(batch: int, steps: int, vocabulary: int, width: int, hidden: int, tags: int) -> Case:
    if steps < 2:
        raise ValueError("steps must be at least 2")
    sizes = vocabulary, width, hidden, tags
    return Case("CRFTagger", sizes, partial(_tagged, vocabulary, tags), (batch, steps))


def _graph(features: int, rng: np.random.Generator, nodes: int, edges: int) -> Batch:
    x, labels = rng.standard_normal((nodes, features)), rng.integers(CLASSES, size=nodes)
    self_loops = np.arange(nodes)
    source, sink = (np.append(rng.integers(nodes, size=edges), self_loops) for _ in range(2))
    return x, source, sink, labels


def gat(nodes: int, edges: int, features: int, heads: int, width: int) -> Case:
    sizes = features, heads, width, CLASSES
    return Case("GraphAttentionNetwork", sizes, partial(_graph, features), (nodes, edges))


def _labelled(features: int, rng: np.random.Generator, *rows: int) -> Batch:
    return rng.standard_normal((*rows, features)), rng.integers(CLASSES, size=rows[0])


def experts(batch: int, width: int, hidden: int, experts: int) -> Case:
    if experts < 2:
        raise ValueError("experts must be at least 2")
    sizes = width, hidden, experts, CLASSES
    return Case("MixtureOfExperts", sizes, partial(_labelled, width), (batch,))


def _points(features: int, rng: np.random.Generator, batch: int) -> Batch:
    return (rng.standard_normal((batch, features)),)


def flow(batch: int, features: int, hidden: int, depth: int) -> Case:
    if features < 2:
        raise ValueError("features must be at least 2")
    return Case("Flow", (features, hidden, depth), partial(_points, features), (batch,))


def _two_views(features: int, rng: np.random.Generator, batch: int) -> Batch:
    x, *noises = rng.standard_normal((3, batch, features))
    return tuple(x + noise for noise in noises)


def contrastive(batch: int, features: int, hidden: int, width: int) -> Case:
    return Case("Contrastive", (features, hidden, width), partial(_two_views, features), (batch,))


def _noised(features: int, rng: np.random.Generator, batch: int) -> Batch:
    x, noise = rng.standard_normal((2, batch, features))
    return x, rng.integers(DIFFUSION_TIMES, size=batch), noise


def diffusion(batch: int, features: int, width: int, depth: int) -> Case:
    if width % 2:
        raise ValueError("width must be even")
    sizes = features, width, depth, DIFFUSION_TIMES
    return Case("Diffusion", sizes, partial(_noised, features), (batch,))


def dense(batch: int, widths: tuple[int, ...]) -> Case:
    return Case("Perceptron", (*widths, CLASSES), partial(_labelled, widths[0]), (batch,))


def _documents(vocabulary: int, rng: np.random.Generator, batch: int, steps: int) -> Batch:
    return rng.integers(vocabulary, size=(batch, steps)), rng.integers(CLASSES, size=batch)


def embedding(batch: int, steps: int, vocabulary: int, width: int) -> Case:
    sizes = vocabulary, width, CLASSES
    return Case("BagOfWords", sizes, partial(_documents, vocabulary), (batch, steps))


def gru(batch: int, steps: int, features: int, hidden: int) -> Case:
    sizes = features, hidden, CLASSES
    return Case("GRUClassifier", sizes, partial(_labelled, features), (batch, steps))


CASES: dict[str, partial[Case]] = {
    "transformer": partial(
        transformer, batch=6, steps=75, vocabulary=1003, width=96, heads=4, hidden=384, depth=12
    ),
    "crf": partial(crf, batch=48, steps=57, vocabulary=5003, width=100, hidden=150, tags=17),
    "gat": partial(gat, nodes=2708, edges=10556, features=143, heads=8, width=12),
    "experts": partial(experts, batch=1000, width=120, hidden=300, experts=8),
    "flow": partial(flow, batch=500, features=43, hidden=150, depth=8),
    "contrastive": partial(contrastive, batch=300, features=200, hidden=300, width=100),
    "diffusion": partial(diffusion, batch=250, features=196, width=200, depth=4),
    "dense": partial(dense, batch=250, widths=(784, 500, 300)),
    "embedding": partial(embedding, batch=200, steps=90, vocabulary=10007, width=100),
    "gru": partial(gru, batch=50, steps=45, features=40, hidden=120),
}
TWINNED = ("transformer", "crf", "gat", "experts", "flow", "contrastive", "diffusion")
CHANGING = ("transformer", "crf", "gat", "experts")
BUILT_IN = ("transformer", "dense", "embedding", "gru")


def parse_case(text: str) -> Case:
    return sized(text, CASES)
