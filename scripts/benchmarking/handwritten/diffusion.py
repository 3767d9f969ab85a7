"""A denoising diffusion model (Ho and others, 2020) of vectors."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import MLP, Dense, silu


def sinusoids(t: Any, width: int) -> Any:
    half = width // 2
    angles = t[:, None] * pt.exp(-np.log(10_000) * pt.arange(half) / half)
    return pt.concatenate([pt.sin(angles), pt.cos(angles)], axis=1)


class Block(tk.Module):
    """A residual block whose input is scaled and shifted by the time's embedding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = Dense(width, width), Dense(width, width)
        self.net = MLP(width, width, width, activation=silu)

    def symb_forward(self, h: Any, time: Any) -> Any:
        return h + self.net(h * (1 + self.scale(time)) + self.shift(time))


class Diffusion(tk.Module):
    """From noisy rows (batch, features) and their times to a guess of the noise."""

    def __init__(self, features: int, width: int, depth: int, times: int) -> None:
        super().__init__()
        self.width = width
        alpha_bar = np.cumprod(1 - np.linspace(1e-4, 0.02, times))
        self.signal_level = tk.Buffer(np.sqrt(alpha_bar))
        self.noise_level = tk.Buffer(np.sqrt(1 - alpha_bar))
        self.embed_time = MLP(width, width, width, activation=silu)
        self.first, self.last = Dense(features, width), Dense(width, features)
        self.blocks = [Block(width) for _ in range(depth)]

    def symb_forward(self, x: Any, t: Any) -> Any:
        h, time = self.first(x), self.embed_time(sinusoids(t, self.width))
        for block in self.blocks:
            h = block(h, time)
        return self.last(silu(h))

    def loss(self, x: Any, t: Any, noise: Any) -> Any:
        noisy = self.signal_level[t][:, None] * x + self.noise_level[t][:, None] * noise
        return ((self(noisy, t) - noise) ** 2).mean()
