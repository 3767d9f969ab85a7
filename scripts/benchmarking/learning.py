"""Whether the small GPT learns as well in bfloat16: on the English of Python's own help topics."""

import math
from pydoc_data.topics import topics

import numpy as np

import toolkit as tk
from benchmarking.built_in.models import Transformer
from benchmarking.cases import parse_case
from toolkit import losses, optim

STEPS, RATE, HELD_OUT_SHARE = 600, 2e-3, 0.1


def bits_per_byte(precision: str, seed: int) -> float:
    """On held-out text, after training from this seed."""
    case, rng = parse_case("gpt"), np.random.default_rng(seed)
    batch, context = next(case.batches())[0].shape
    text = np.frombuffer("".join(dict.fromkeys(topics.values())).encode(), "uint8").astype("int64")
    train, test = (
        np.lib.stride_tricks.sliding_window_view(part, context + 1)
        for part in np.split(text, [-int(HELD_OUT_SHARE * len(text))])
    )
    before = tk.get_matmul_precision()
    tk.seed(seed)
    tk.set_matmul_precision(precision)
    try:
        model, loss = Transformer(*case.sizes), losses.CrossEntropy(axis=-1)
        step = tk.TrainStep(model, loss, opt := optim.Adam())
        for i in range(STEPS):
            opt.lr = RATE * (1 - i / STEPS)
            windows = train[rng.integers(len(train), size=batch)]
            step(windows[:, :-1], windows[:, 1:])
        windows = test[::context]
        found = tk.evaluate(model, windows[:, :-1], windows[:, 1:], loss=loss, batch_size=batch)
    finally:
        tk.set_matmul_precision(before)
    return float(found["loss"]) / math.log(2)
