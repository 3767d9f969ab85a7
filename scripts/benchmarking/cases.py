"""The hand-written models' sizes, batches and weights, described once for all frameworks."""

import zlib
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarking.workloads import CLASSES, initial_weight, sized

DIFFUSION_TIMES = 1000


@dataclass(frozen=True)
class Case:
    """A class of that name is in `handwritten`, and in `twins` or `built_in` or both."""

    model: str
    sizes: tuple[int, ...]  # the constructor's arguments
    batch: tuple[np.ndarray, ...]  # the loss's arguments
    dtype: str = "float32"  # of the model
    gain: float = 1.0  # multiplies all weights
    rate: float = 1e-3  # Adam's

    def batches(self) -> list[tuple[np.ndarray, ...]]:
        return [tuple(x.astype(self.dtype) if x.dtype.kind == "f" else x for x in self.batch)]

    def weight(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A parameter's first value, under PyTorch's name and in its layout."""
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        return self.gain * initial_weight(rng, name, shape)

    def without_dropout(self) -> "Case":
        return self


def transformer(
    batch: int, steps: int, vocabulary: int, width: int, heads: int, hidden: int, depth: int
) -> Case:
    if width % heads:
        raise ValueError("heads must divide width")
    text = np.random.default_rng(0).integers(vocabulary, size=(batch, steps + 1))
    sizes = vocabulary, steps, width, heads, hidden, depth
    return Case("Transformer", sizes, (text[:, :-1].copy(), text[:, 1:].copy()))


def crf(batch: int, steps: int, vocabulary: int, width: int, hidden: int, tags: int) -> Case:
    if steps < 2:
        raise ValueError("steps must be at least 2")
    rng = np.random.default_rng(0)
    words, gold = (rng.integers(count, size=(batch, steps)) for count in (vocabulary, tags))
    lengths = np.linspace(steps, 1, batch).astype("int64")
    return Case("CRFTagger", (vocabulary, width, hidden, tags), (words, gold, lengths))


def gat(nodes: int, edges: int, features: int, heads: int, width: int) -> Case:
    rng = np.random.default_rng(0)
    x, labels = rng.standard_normal((nodes, features)), rng.integers(CLASSES, size=nodes)
    self_loops = np.arange(nodes)
    source, sink = (np.append(rng.integers(nodes, size=edges), self_loops) for _ in range(2))
    sizes = features, heads, width, CLASSES
    return Case("GraphAttentionNetwork", sizes, (x, source, sink, labels))


def _labelled(*shape: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape), rng.integers(CLASSES, size=shape[0])


def experts(batch: int, width: int, hidden: int, experts: int) -> Case:
    if experts < 2:
        raise ValueError("experts must be at least 2")
    return Case("MixtureOfExperts", (width, hidden, experts, CLASSES), _labelled(batch, width))


def settled_experts(**sizes: int) -> Case:
    """Learning moves rows between the experts at each step. This learns too slowly to move any."""
    return replace(experts(**sizes), rate=1e-12)


def flow(batch: int, features: int, hidden: int, depth: int) -> Case:
    if features < 2:
        raise ValueError("features must be at least 2")
    x = np.random.default_rng(0).standard_normal((batch, features))
    return Case("Flow", (features, hidden, depth), (x,))


def contrastive(batch: int, features: int, hidden: int, width: int) -> Case:
    x, *noises = np.random.default_rng(0).standard_normal((3, batch, features))
    return Case("Contrastive", (features, hidden, width), tuple(x + noise for noise in noises))


def diffusion(batch: int, features: int, width: int, depth: int) -> Case:
    if width % 2:
        raise ValueError("width must be even")
    rng = np.random.default_rng(0)
    x, noise = rng.standard_normal((2, batch, features))
    t = rng.integers(DIFFUSION_TIMES, size=batch)
    return Case("Diffusion", (features, width, depth, DIFFUSION_TIMES), (x, t, noise))


def dense(batch: int, widths: tuple[int, ...]) -> Case:
    return Case("Perceptron", (*widths, CLASSES), _labelled(batch, widths[0]))


def embedding(batch: int, steps: int, vocabulary: int, width: int) -> Case:
    rng = np.random.default_rng(0)
    words, labels = rng.integers(vocabulary, size=(batch, steps)), rng.integers(CLASSES, size=batch)
    return Case("BagOfWords", (vocabulary, width, CLASSES), (words, labels))


def gru(batch: int, steps: int, features: int, hidden: int) -> Case:
    return Case("GRUClassifier", (features, hidden, CLASSES), _labelled(batch, steps, features))


CASES: dict[str, partial[Case]] = {
    "transformer": partial(
        transformer, batch=6, steps=75, vocabulary=1003, width=96, heads=4, hidden=384, depth=12
    ),
    "crf": partial(crf, batch=48, steps=57, vocabulary=5003, width=100, hidden=150, tags=17),
    "gat": partial(gat, nodes=2708, edges=10556, features=143, heads=8, width=12),
    "experts": partial(experts, batch=1000, width=120, hidden=300, experts=8),
    "settled-experts": partial(settled_experts, batch=1000, width=120, hidden=300, experts=8),
    "flow": partial(flow, batch=500, features=43, hidden=150, depth=8),
    "contrastive": partial(contrastive, batch=300, features=200, hidden=300, width=100),
    "diffusion": partial(diffusion, batch=250, features=196, width=200, depth=4),
    "dense": partial(dense, batch=250, widths=(784, 500, 300)),
    "embedding": partial(embedding, batch=200, steps=90, vocabulary=10007, width=100),
    "gru": partial(gru, batch=50, steps=45, features=40, hidden=120),
}
TWINNED = (
    "transformer",
    "crf",
    "gat",
    "experts",
    "settled-experts",
    "flow",
    "contrastive",
    "diffusion",
)
BUILT_IN = ("transformer", "dense", "embedding", "gru")


def parse_case(text: str) -> Case:
    return sized(text, CASES)
