"""JAX with Optax: one jitted step with donated state, in JAX's own weight layouts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarking.workloads import Arrays, Contestant, Workload

# From PyTorch's axis order to JAX's, by rank.
ORDER = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}


def batch_norm(x: Any, weight: Any, bias: Any, running: Any) -> tuple[Any, Any]:
    axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
    mean, variance = x.mean(axes), x.var(axes)
    running = 0.9 * running + 0.1 * jnp.stack([mean, variance * count / (count - 1)])
    return (x - mean) * (weight * jax.lax.rsqrt(variance + 1e-5)) + bias, running


class Entry(Contestant):
    def __init__(self, workload: Workload, variant: str) -> None:
        self.layers, self.opt = workload.layers, optax.adam(1e-3)
        params = {
            name: jnp.array(w.transpose(ORDER[w.ndim])) for name, w in workload.weights().items()
        }
        running = {
            i: jnp.stack([jnp.zeros(layer[1]), jnp.ones(layer[1])])
            for i, layer in enumerate(self.layers)
            if layer[0] == "norm"
        }
        key = jax.random.key(0) if any(layer[0] == "dropout" for layer in self.layers) else None
        self.state = params, self.opt.init(params), running, key
        self.jitted = jax.jit(self.update, donate_argnums=0)

    def cost(self, params: Any, running: Any, key: Any, x: Any, y: Any) -> tuple[Any, Any]:
        running = dict(running)
        x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x
        for i, (kind, *sizes) in enumerate(self.layers):
            weight, bias = params.get(f"{i}.weight"), params.get(f"{i}.bias")
            if kind == "linear":
                x = x @ weight + bias
            elif kind == "conv":
                layouts = ("NHWC", "HWIO", "NHWC")
                x = jax.lax.conv_general_dilated(
                    x, weight, (1, 1), "SAME", dimension_numbers=layouts
                )
            elif kind == "norm":
                x, running[i] = batch_norm(x, weight, bias, running[i])
            elif kind == "relu":
                x = jax.nn.relu(x)
            elif kind == "pool":
                x = jax.lax.reduce_window(
                    x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
                )
            elif kind == "flatten":
                x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
            elif kind == "dropout":
                key, own = jax.random.split(key)
                x = x * jax.random.bernoulli(own, 1 - sizes[0], x.shape) / (1 - sizes[0])
        return optax.softmax_cross_entropy_with_integer_labels(x, y).mean(), (running, key)

    def update(self, state: Any, x: Any, y: Any) -> tuple[Any, Any]:
        params, moments, *rest = state
        (loss, rest), grads = jax.value_and_grad(self.cost, has_aux=True)(params, *rest, x, y)
        steps, moments = self.opt.update(grads, moments)
        return (optax.apply_updates(params, steps), moments, *rest), loss

    def gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[float, Arrays]:
        params, _, *rest = self.state
        (loss, _), grads = jax.jit(jax.value_and_grad(self.cost, has_aux=True))(params, *rest, x, y)
        return float(loss), {
            name: np.transpose(np.asarray(g), np.argsort(ORDER[g.ndim]))
            for name, g in grads.items()
        }

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        self.state, loss = self.jitted(self.state, x, y)
        return float(loss)
