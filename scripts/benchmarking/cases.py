"""The workloads by name, with the sizes and batches of those that are not stacks of layers."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarking import stacks
from benchmarking.case import CLASSES, Batch, Case, labelled

DIFFUSION_TIMES = 1000
BOTH_TORCHES = "torch", "torch.compile"

_by_hand = partial(Case, framework="handwritten", peers=("torch",))


def _text(vocabulary: int, rng: np.random.Generator, batch: int, steps: int) -> Batch:
    text = rng.integers(vocabulary, size=(batch, steps + 1))
    return text[:, :-1].copy(), text[:, 1:].copy()


def transformer(
    batch: int, steps: int, vocabulary: int, width: int, heads: int, hidden: int, depth: int
) -> Case:
    if width % heads:
        raise ValueError("heads must divide width")
    sizes = vocabulary, steps, width, heads, hidden, depth
    return _by_hand("Transformer", sizes, partial(_text, vocabulary), (batch, steps))


def _tagged(vocabulary: int, tags: int, rng: np.random.Generator, batch: int, steps: int) -> Batch:
    words, gold = (rng.integers(count, size=(batch, steps)) for count in (vocabulary, tags))
    return words, gold, np.linspace(steps, 1, batch).astype("int64")


def crf(batch: int, steps: int, vocabulary: int, width: int, hidden: int, tags: int) -> Case:
    if steps < 2:
        raise ValueError("steps must be at least 2")
    sizes = vocabulary, width, hidden, tags
    return _by_hand("CRFTagger", sizes, partial(_tagged, vocabulary, tags), (batch, steps))


def gpt(**sizes: int) -> Case:
    return replace(transformer(**sizes), framework="toolkit", peers=Case.peers)


def generation(**sizes: int) -> Case:
    return replace(gpt(**sizes), model="Decoder", has_cache=True, peers=BOTH_TORCHES)


def _graph(features: int, rng: np.random.Generator, nodes: int, edges: int) -> Batch:
    x, labels = rng.standard_normal((nodes, features)), rng.integers(CLASSES, size=nodes)
    self_loops = np.arange(nodes)
    source, sink = (np.append(rng.integers(nodes, size=edges), self_loops) for _ in range(2))
    return x, source, sink, labels


def gat(nodes: int, edges: int, features: int, heads: int, width: int) -> Case:
    sizes = features, heads, width, CLASSES
    return _by_hand("GraphAttentionNetwork", sizes, partial(_graph, features), (nodes, edges))


def graph(nodes: int, edges: int, features: int, width: int, depth: int) -> Case:
    sizes = features, width, depth, CLASSES
    return Case("GraphNetwork", sizes, partial(_graph, features), (nodes, edges))


def experts(batch: int, width: int, hidden: int, experts: int) -> Case:
    if experts < 2:
        raise ValueError("experts must be at least 2")
    sizes = width, hidden, experts, CLASSES
    case = _by_hand("MixtureOfExperts", sizes, partial(labelled, (width,)), (batch,))
    return replace(case, peers=BOTH_TORCHES)


def _ratings(users: int, items: int, rng: np.random.Generator, batch: int) -> Batch:
    pairs = rng.integers((users, items), size=(batch, 2))
    return pairs, rng.standard_normal((batch, 1))


def recommender(optimizer: str, batch: int, users: int, items: int, width: int) -> Case:
    draw = partial(_ratings, users, items)
    case = Case("Recommender", (users, items, width), draw, (batch,), peers=("torch",))
    return replace(case, optimizer=optimizer, pool=500)  # so that the rows are not in the caches


def _points(features: int, rng: np.random.Generator, batch: int) -> Batch:
    return (rng.standard_normal((batch, features)),)


def flow(batch: int, features: int, hidden: int, depth: int) -> Case:
    if features < 2:
        raise ValueError("features must be at least 2")
    return _by_hand("Flow", (features, hidden, depth), partial(_points, features), (batch,))


def _two_views(features: int, rng: np.random.Generator, batch: int) -> Batch:
    x, *noises = rng.standard_normal((3, batch, features))
    return tuple(x + noise for noise in noises)


def contrastive(batch: int, features: int, hidden: int, width: int) -> Case:
    return _by_hand(
        "Contrastive", (features, hidden, width), partial(_two_views, features), (batch,)
    )


def _noised(features: int, rng: np.random.Generator, batch: int) -> Batch:
    x, noise = rng.standard_normal((2, batch, features))
    return x, rng.integers(DIFFUSION_TIMES, size=batch), noise


def diffusion(batch: int, features: int, width: int, depth: int) -> Case:
    if width % 2:
        raise ValueError("width must be even")
    sizes = features, width, depth, DIFFUSION_TIMES
    return _by_hand("Diffusion", sizes, partial(_noised, features), (batch,))


def dense(batch: int, widths: tuple[int, ...]) -> Case:
    return _by_hand("Perceptron", (*widths, CLASSES), partial(labelled, (widths[0],)), (batch,))


def _documents(vocabulary: int, rng: np.random.Generator, batch: int, steps: int) -> Batch:
    return rng.integers(vocabulary, size=(batch, steps)), rng.integers(CLASSES, size=batch)


def embedding(batch: int, steps: int, vocabulary: int, width: int) -> Case:
    sizes = vocabulary, width, CLASSES
    return _by_hand("BagOfWords", sizes, partial(_documents, vocabulary), (batch, steps))


def gru(batch: int, steps: int, features: int, hidden: int) -> Case:
    sizes = features, hidden, CLASSES
    return _by_hand("GRUClassifier", sizes, partial(labelled, (features,)), (batch, steps))


CLASSIC: dict[str, partial[Case]] = {
    "tiny": partial(stacks.mlp, batch=32, widths=(16, 64, 64)),
    "mlp": partial(stacks.mlp, batch=128, widths=(784, 256, 128)),
    "wide": partial(stacks.mlp, batch=256, widths=(1024, 1024, 1024)),
    "lenet": partial(stacks.convnet, batch=64, side=28, kernel=5, channels=(1, 32, 64), hidden=100),
    "vgg": partial(
        stacks.convnet, batch=64, side=32, kernel=3, channels=(3, 32, 64, 128), hidden=128
    ),
    "lstm": partial(stacks.lstm, batch=64, steps=28, features=28, hidden=128),
    "encoder": partial(stacks.encoder, batch=32, steps=64, width=128, heads=4, hidden=512, depth=2),
    "plain": partial(stacks.plain, batch=128, widths=(784, 256, 128)),
}

AWKWARD = (
    "mlp:batch=77,widths=501x203x99",
    "lenet:batch=50,side=27,channels=3x21x45,hidden=77",
    "vgg:batch=37,side=30,channels=3x27x51x99,hidden=101",
    "lstm:batch=45,steps=33,features=19,hidden=101",
    "encoder:batch=21,steps=51,width=102,heads=3,hidden=333",
)

_GPT = {"vocabulary": 503, "width": 204, "heads": 6, "hidden": 816, "depth": 3}
_TABLES = {"batch": 1000, "users": 500_000, "items": 50_000, "width": 48}

MODELS: dict[str, partial[Case]] = {
    "resnet20": partial(stacks.resnet, batch=50, side=32, channels=(16, 32, 64), blocks=3, stem=3),
    "resnet18": partial(
        stacks.resnet, batch=6, side=112, channels=(64, 128, 256, 512), blocks=2, stem=7
    ),
    "mobilenet": partial(
        stacks.mobilenet, batch=14, side=104, channels=(16, 24, 40, 80), expansion=4
    ),
    "unet": partial(stacks.unet, batch=5, side=72, channels=(24, 48, 96)),
    "gpt": partial(gpt, batch=7, steps=160, **_GPT),
    "gpt-long": partial(gpt, batch=2, steps=1500, **_GPT),
    "graph": partial(graph, nodes=3001, edges=17_000, features=37, width=72, depth=3),
    "dilated": partial(stacks.dilated, batch=12, steps=1000, features=9, channels=56, depth=7),
    "bigru": partial(stacks.bigru, batch=27, steps=70, features=40, hidden=100, depth=2),
    "pinn": partial(stacks.pinn, batch=2000, width=50, depth=4),
    "recommender-sgd": partial(recommender, "SGD", **_TABLES),
    "recommender-adagrad": partial(recommender, "Adagrad", **_TABLES),
    "recommender-adam": partial(recommender, "Adam", **_TABLES),
}
GENERATION = {"generation": partial(generation, batch=1, steps=300, **_GPT)}

HANDWRITTEN: dict[str, partial[Case]] = {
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
BUILT_IN = ("transformer", "dense", "embedding", "gru")

CASES = CLASSIC | MODELS | GENERATION | HANDWRITTEN


def family_of(text: str) -> str:
    return text.partition(":")[0]


def parse_case(text: str) -> Case:
    """A family's name, perhaps with other sizes: ``mlp:batch=77,widths=501x203x99``."""
    name, _, changes = text.partition(":")
    if name not in CASES:
        raise ValueError(f"unknown workload {name!r}; there are {', '.join(CASES)}")
    sizes = dict(CASES[name].keywords)
    for change in filter(None, changes.split(",")):
        key, _, value = change.partition("=")
        if key not in sizes:
            raise ValueError(f"{name} has no size {key!r}, only {', '.join(sizes)}")
        numbers = tuple(int(n) if n.isdecimal() else 0 for n in value.split("x"))
        is_list = isinstance(sizes[key], tuple)
        if min(numbers) < 1 or (len(numbers) > 1) != is_list:
            form = "positive integers joined by x" if is_list else "a positive integer"
            raise ValueError(f"expected {form} for {key}, got {value!r}")
        sizes[key] = numbers if is_list else numbers[0]
    return CASES[name](**sizes)
