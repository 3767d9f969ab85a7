"""A variational autoencoder of scikit-learn's digits, whose KL term comes from add_loss."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from sklearn.datasets import load_digits

import toolkit as tk
from toolkit import layers, losses, optim

PIXELS, LATENT, BATCH = 64, 4, 64


def network(inputs: int, outputs: int) -> tk.Module:
    return layers.Sequential(layers.Linear(inputs, 128), layers.SiLU(), layers.Linear(128, outputs))


class VAE(tk.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = network(PIXELS, 2 * LATENT), network(LATENT, PIXELS)

    def symb_forward(self, x: Any) -> Any:
        code = self.encoder(x)
        mean, log_variance = code[:, :LATENT], code[:, LATENT:]
        self.add_loss((mean**2 + pt.exp(log_variance) - log_variance - 1).sum(axis=1) / 2, "KL")
        return self.decoder(tk.random.normal(mean.shape, mean, pt.exp(log_variance / 2)))


def train(steps: int = 3000) -> tuple[float, float]:
    """Nats for each held-out image: the negative ELBO, and those of independent pixels."""
    tk.seed(0)
    images = load_digits().data > 7
    data, held_out = images[np.arange(len(images)) % 5 > 0], images[::5]
    model, loss, rng = VAE(), PIXELS * losses.BCEWithLogits(), np.random.default_rng(0)
    step = tk.TrainStep(model, loss, optim.Adam(optim.schedules.one_cycle(1e-2, steps)))
    for _ in range(steps):
        x = rng.choice(data, BATCH)
        step(x, x)
    shares = np.broadcast_to((data.sum(axis=0) + 0.5) / (len(data) + 1), held_out.shape)
    independent = PIXELS * losses.BCE().forward(shares, held_out)
    return float(model.accumulate_gradients(held_out, held_out, loss)), float(independent)


if __name__ == "__main__":
    print("negative ELBO {:.1f} nats; independent pixels {:.1f}".format(*train()))
