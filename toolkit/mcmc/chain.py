"""Running a chain."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit import random
from toolkit.func import module_trees
from toolkit.func.function import compiled
from toolkit.func.grad import as_floats
from toolkit.func.loops import repeat, ticks
from toolkit.func.protocols import follows
from toolkit.graph.nodes import Symbol
from toolkit.mcmc.samplers import Kernel
from toolkit.support import arguments
from toolkit.tracing import stream


def _run(
    kernel: Kernel, position: Any, key: Symbol, kept: Symbol, burn_in: Symbol, thin: Symbol
) -> Any:
    def move(carry: Any) -> tuple[Any, None]:
        result = kernel.step(*carry[:2])
        if not (isinstance(result, tuple) and len(result) == 3):
            raise TypeError("expected the kernel's step to return (position, state, accepted)")
        return (*result[:2], carry[2] + pt.cast(result[2], "int64")), None

    def keep(carry: Any) -> tuple[Any, Any]:
        carry, _ = move(carry) if thin is None else repeat(move, carry, thin)
        return carry, carry[0]

    position, none_yet = module_trees.replaced(position, as_floats(position)), pt.zeros((), "int64")
    with stream.drawing_from(stream.STREAM if key is None else key):
        carry = position, kernel.init(position), none_yet
        if burn_in is not None:
            carry, _ = repeat(move, carry, burn_in)
        (*_, accepted), samples = repeat(keep, (*carry[:2], none_yet), kept)
    return samples, accepted


def sample_chain(
    kernel: Kernel,
    state: Any,
    n: int,
    callbacks: Iterable[Callable[[Kernel, Any], object]] = (),
    burn_in: int = 0,
    thin: int = 1,
    seed: int | None = None,
    *,
    dtype: str | None = None,
) -> tuple[Any, float]:
    """Runs a Markov chain for ``burn_in + n * thin`` steps, all in one compiled call.

    Parameters
    ----------
    kernel : Kernel
        The rule for one step, such as the result of `metropolis` or `hmc`.
    state : array, module, or a tuple, list or dict of those
        The starting position.
    n : int
        How many states to keep.
    callbacks : functions
        After the run, each is called with ``(kernel, state)`` for every kept state, in order.
    burn_in : int
        How many steps to throw away at the start.
    thin : int
        How many steps to take for each state that is kept.
    seed : int, optional
        By default the draws follow `toolkit.seed`.
    dtype : str, optional
        As for `toolkit.function`.

    Returns
    -------
    samples : array, or a nest of arrays
        The kept states, of shape ``(n, *state.shape)``. A module gives a dict by parameter name.
    rate : float
        The share of the moves after the burn-in that were accepted.

    Examples
    --------
    >>> from toolkit import mcmc
    >>> kernel = mcmc.metropolis(lambda x: -(x**2) / 2, mcmc.random_walk(2.4))
    >>> samples, rate = sample_chain(kernel, 0.0, 20_000, seed=0)
    >>> round(float(samples.std()), 1), round(rate, 1)
    (1.0, 0.4)
    """
    name, callbacks = "sample_chain", list(callbacks)
    if not follows(kernel, Kernel) or not all(map(callable, callbacks)):
        raise TypeError(
            f"{name}: expected a kernel with init and step methods, and callable callbacks"
        )
    n, thin = arguments.whole(name, "n", n), arguments.whole(name, "thin", thin)
    burn_in = arguments.whole(name, "burn_in", burn_in, 0)
    key = None if seed is None else random.key(seed)
    samples, accepted = compiled(_run, dtype, "sample_chain")(
        kernel,
        state,
        key,
        ticks(n),
        ticks(burn_in) if burn_in else None,
        ticks(thin) if thin > 1 else None,
    )
    stacks: dict[Any, np.ndarray] = module_trees.leaves(samples)
    for i in range(n if callbacks else 0):
        kept = module_trees.replaced(
            state, {path: stack[i].copy() for path, stack in stacks.items()}
        )
        for callback in callbacks:
            callback(kernel, kept)
    return samples, int(accepted) / (n * thin)
