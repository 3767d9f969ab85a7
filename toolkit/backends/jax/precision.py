"""The precision of products on JAX, which `set_matmul_precision` chooses."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp

chosen = ContextVar("precision", default="float32")  # for the program that JAX is tracing


def multiplied(product: Callable[..., Any], a: Any, b: Any) -> Any:
    """``product(a, b)``, with float32 operands rounded as chosen, and summed in float32.

    JAX's own setting would not do: a CPU ignores it, and it has no float16 for convolutions.
    """
    a, b, precision = jnp.asarray(a), jnp.asarray(b), chosen.get()
    if precision == "float32" or not a.dtype == b.dtype == jnp.float32:
        return product(a, b)
    if precision == "tensorfloat32":
        return product(a, b, precision=precision)
    a, b = a.astype(precision), b.astype(precision)
    if jax.default_backend() == "cpu":  # where XLA lacks some of those products
        return product(*(jax.lax.optimization_barrier(x).astype(jnp.float32) for x in (a, b)))
    return product(a, b, preferred_element_type=jnp.float32)
