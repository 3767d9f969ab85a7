"""JAX with Optax: one jitted step with donated state, in JAX's own weight layouts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarking.case import Arrays, Case, Contestant, Predictor
from benchmarking.stacks import VISCOSITY, first_weights


def order(name: str, rank: int) -> tuple[int, ...]:
    """From PyTorch's axis order to JAX's."""
    return (0, 1) if name.endswith(".w") else {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}[rank]


def lstm(x: Any, own: Any) -> Any:
    def step(state: Any, projected: Any) -> Any:
        i, f, g, o = jnp.split(projected + state[0] @ own["weight_hh_l0"], 4, axis=1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    first = jnp.zeros((len(x), len(own["weight_hh_l0"])))
    projected = x.swapaxes(0, 1) @ own["weight_ih_l0"] + own["bias_ih_l0"] + own["bias_hh_l0"]
    return jax.lax.scan(step, (first, first), projected)[1].swapaxes(0, 1)


def encoder(x: Any, own: Any, heads: int) -> Any:
    def linear(x: Any, name: str) -> Any:
        return x @ own[f"{name}weight"] + own[f"{name}bias"]

    def norm(x: Any, name: str) -> Any:
        x = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * own[f"{name}.weight"] + own[f"{name}.bias"]

    parts = jnp.split(linear(x, "self_attn.in_proj_"), 3, axis=2)
    mixed = jax.nn.dot_product_attention(*(p.reshape(*x.shape[:2], heads, -1) for p in parts))
    x = norm(x + linear(mixed.reshape(x.shape), "self_attn.out_proj."), "norm1")
    return norm(x + linear(jax.nn.relu(linear(x, "linear1.")), "linear2."), "norm2")


def batch_norm(x: Any, weight: Any, bias: Any, running: Any) -> tuple[Any, Any]:
    axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
    mean, variance = x.mean(axes), x.var(axes)
    running = 0.9 * running + 0.1 * jnp.stack([mean, variance * count / (count - 1)])
    return (x - mean) * (weight * jax.lax.rsqrt(variance + 1e-5)) + bias, running


class Entry(Contestant):
    def __init__(self, case: Case, variant: str) -> None:
        self.layers, self.opt = case.sizes, optax.adam(1e-3)
        self.cost = self.burgers if case.model == "Burgers" else self.cross_entropy
        params = {
            name: jnp.array(w.transpose(order(name, w.ndim)))
            for name, w in first_weights(case).items()
        }
        running = {
            i: jnp.array(
                [
                    case.fill(f"{i}.running_{what}", np.empty(layer[1], "float32"))
                    for what in ("mean", "var")
                ]
            )
            for i, layer in enumerate(self.layers)
            if layer[0] == "norm"
        }
        key = jax.random.key(0) if any(layer[0] == "dropout" for layer in self.layers) else None
        self.state = params, self.opt.init(params), running, key
        self.jitted = jax.jit(self.update, donate_argnums=0)

    def forward(
        self, params: Any, running: Any, key: Any, x: Any, training: bool = True
    ) -> tuple[Any, Any]:
        running = dict(running)
        x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x
        for i, (kind, *sizes) in enumerate(self.layers):
            own = {k.partition(".")[2]: p for k, p in params.items() if k.startswith(f"{i}.")}
            weight, bias = own.get("weight", own.get("w")), own.get("bias")
            if kind in ("linear", "plain"):
                x = x @ weight + bias
            elif kind == "conv":
                layouts = ("NHWC", "HWIO", "NHWC")
                x = jax.lax.conv_general_dilated(
                    x, weight, (1, 1), "SAME", dimension_numbers=layouts
                )
            elif kind == "norm" and not training:
                x = (x - running[i][0]) * (weight * jax.lax.rsqrt(running[i][1] + 1e-5)) + bias
            elif kind == "norm":
                x, running[i] = batch_norm(x, weight, bias, running[i])
            elif kind in ("relu", "tanh"):
                x = getattr(jax.nn, kind)(x)
            elif kind == "lstm":
                x = lstm(x, own)
            elif kind == "encoder":
                x = encoder(x, own, sizes[1])
            elif kind in ("last", "mean"):
                x = x[:, -1] if kind == "last" else x.mean(1)
            elif kind == "pool":
                x = jax.lax.reduce_window(
                    x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
                )
            elif kind == "flatten":
                x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
            elif kind == "dropout" and training:
                key, own = jax.random.split(key)
                x = x * jax.random.bernoulli(own, 1 - sizes[0], x.shape) / (1 - sizes[0])
        return x, (running, key)

    def cross_entropy(self, params: Any, running: Any, key: Any, *batch: Any) -> tuple[Any, Any]:
        x, y = batch
        logits, rest = self.forward(params, running, key, x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), rest

    def burgers(self, params: Any, running: Any, key: Any, *batch: Any) -> tuple[Any, Any]:
        def solution(points: Any) -> Any:
            return self.forward(params, running, key, points)[0]

        def along(axis: int, function: Any, points: Any) -> Any:  # forward mode is the faster here
            return jax.jvp(function, (points,), (jnp.zeros_like(points).at[:, axis].set(1),))

        inside, start, values = batch
        (u, u_x), (_, u_xx) = along(0, lambda points: along(0, solution, points), inside)
        residual = along(1, solution, inside)[1] + u * u_x - VISCOSITY * u_xx
        return (residual**2).mean() + ((solution(start) - values) ** 2).mean(), (running, key)

    def update(self, state: Any, *batch: Any) -> tuple[Any, Any]:
        params, moments, *rest = state
        (loss, rest), grads = jax.value_and_grad(self.cost, has_aux=True)(params, *rest, *batch)
        steps, moments = self.opt.update(grads, moments)
        return (optax.apply_updates(params, steps), moments, *rest), loss

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        params, _, *rest = self.state
        (loss, _), grads = jax.jit(jax.value_and_grad(self.cost, has_aux=True))(
            params, *rest, *batch
        )
        return float(loss), {
            name: np.transpose(np.asarray(g), np.argsort(order(name, g.ndim)))
            for name, g in grads.items()
        }

    def step(self, *batch: np.ndarray) -> float:
        self.state, loss = self.jitted(self.state, *batch)
        return float(loss)

    def predictor(self) -> Predictor:
        params, _, running, _ = self.state  # which become constants
        jitted = jax.jit(lambda x: self.forward(params, running, None, x, training=False)[0])
        return lambda x: np.asarray(jitted(x))
