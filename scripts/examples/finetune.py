"""Fine-tunes a several-input transformer with a dynamic loss scale, clipping and warm-up.

It first learns to copy its tokens. It is then tuned, with a new head, to tell whether the second of
two padded segments holds the token 1, which the first may hold too.
"""

from typing import Any

import numpy as np

import toolkit as tk
from toolkit import layers, losses, optim

TOKENS, LENGTH, WIDTH, BATCH = 12, 16, 32, 32


class Encoder(tk.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.segments = layers.Embedding(TOKENS, WIDTH), layers.Embedding(2, WIDTH)
        self.positions = layers.SinusoidalPositions(WIDTH)
        self.layer = layers.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH)

    def symb_forward(self, tokens: Any, segments: Any, padding: Any) -> Any:
        x = self.positions(self.tokens(tokens) + self.segments(segments))
        return self.layer(x, src_key_padding_mask=padding)


def batch(rng: np.random.Generator, rows: int = BATCH) -> tuple[dict[str, np.ndarray], np.ndarray]:
    tokens, places = rng.integers(TOKENS, size=(rows, LENGTH)), np.arange(LENGTH)
    segments, padding = (
        places >= rng.integers(3, 7, (rows, 1)),
        places >= rng.integers(10, 17, (rows, 1)),
    )
    labels = ((tokens == 1) & segments & ~padding).any(axis=1)
    return {"tokens": tokens, "segments": segments.astype(int), "padding": padding}, labels


def train(steps: int = 600) -> tuple[float, float]:
    """The accuracy on new data, and the loss scale at the end."""
    tk.seed(0)
    rng, encoder = np.random.default_rng(0), Encoder()
    copier = layers.Sequential(encoder, layers.Linear(WIDTH, TOKENS))
    pretrain = tk.TrainStep(copier, losses.CrossEntropy(axis=-1), optim.Adam(3e-3))
    for _ in range(steps // 10):
        inputs, _ = batch(rng)
        pretrain(inputs, inputs["tokens"])

    model = layers.Sequential(encoder, layers.Lambda(lambda x: x[:, 0]), layers.Linear(WIDTH, 2))
    rate = optim.schedules.warmup(steps // 10, optim.schedules.polynomial(1e-2, steps))
    adamw = optim.AdamW(
        rate, groups={"*bias": {"weight_decay": 0}, "*.norm?.*": {"weight_decay": 0}}
    )
    opt = optim.chain(optim.clip_by_global_norm(1.0), adamw)
    step = tk.TrainStep(
        model, losses.CrossEntropy(), opt, loss_scale=optim.DynamicLossScale(window=100)
    )
    for _ in range(steps):
        step(*batch(rng))
    inputs, labels = batch(rng, 1000)
    return float(np.mean(model.eval().forward(inputs).argmax(axis=1) == labels)), step.scale


if __name__ == "__main__":
    print("accuracy {:.1%}, loss scale {:g}".format(*train()))
