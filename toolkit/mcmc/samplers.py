"""Transition kernels. A position is an array, a module or a nest; frozen parameters stay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pytensor.tensor as pt

from toolkit import random, tracing
from toolkit.func import module_trees
from toolkit.func.grad import Varied
from toolkit.func.loops import repeat
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.ops import checks
from toolkit.support import arguments

LogDensity = Callable[[Any], Symbol]
Flat = dict[Any, Symbol]  # the leaves of a position that move, by path


class Kernel(Protocol):
    """Both methods are symbolic, and draw with `toolkit.random`."""

    def init(self, position: Any) -> Any:
        """The kernel's own state: any nest of symbols, or None."""

    def step(self, position: Any, state: Any) -> tuple[Any, Any, Symbol]:
        """The next position and state, and whether the move was accepted."""


def _noise(position: Any) -> Flat:
    return {
        path: random.normal(checks.lengths(x))
        for path, x in module_trees.trainable(position).items()
    }


def _moved(position: Any, distance: float, direction: Flat) -> Any:
    free = module_trees.trainable(position).items()
    moved = {path: (x + distance * direction[path]).astype(x.dtype) for path, x in free}
    return module_trees.replaced(position, moved)


def _energy(momentum: Flat) -> Symbol:
    return pt.add(*(pt.square(p).sum() for p in momentum.values())) / 2


def _evaluate(function: Callable[..., Symbol], *positions: Any) -> Symbol:
    if trace := tracing.current():
        trace.watch(function)
    value = function(*positions)
    if not is_symbol(value) or value.ndim:
        raise TypeError(
            f"expected {getattr(function, '__name__', 'the log-density')} to return a symbolic "
            "scalar"
        )
    return value


def _with_gradient(log_prob: LogDensity, position: Any) -> tuple[Symbol, Flat]:
    with Varied(position) as varied:
        value = _evaluate(log_prob, varied.nest)
    grads = module_trees.leaves(varied.gradient(value))
    return value, {path: grads[path] for path in module_trees.trainable(position)}


def _decide(
    old: tuple[Any, Any], new: tuple[Any, Any], correction: Any = 0
) -> tuple[Any, Any, Symbol]:
    """Chooses between two ``(position, (log-density, ...))``. A NaN density is never moved to."""
    before = pt.switch(pt.isnan(old[1][0]), -np.inf, old[1][0])
    accepted = pt.log1p(-random.uniform()) <= new[1][0] - before + correction
    position, state = module_trees.tree_map(lambda a, b: pt.switch(accepted, b, a), old, new)
    return position, state, accepted


@dataclass(frozen=True)
class _MetropolisHastings:
    log_prob: LogDensity
    proposal: Callable[[Any], Any]
    log_proposal: Callable[[Any, Any], Symbol] | None

    def init(self, position: Any) -> Any:
        return (_evaluate(self.log_prob, position),)

    def step(self, position: Any, state: Any) -> tuple[Any, Any, Symbol]:
        if trace := tracing.current():
            trace.watch(self.proposal)
        new, q = self.proposal(position), self.log_proposal
        correction = _evaluate(q, position, new) - _evaluate(q, new, position) if q else 0
        return _decide((position, state), (new, self.init(new)), correction)


@dataclass(frozen=True)
class _RandomWalk:
    scale: float

    def __call__(self, position: Any) -> Any:
        return _moved(position, self.scale, _noise(position))


@dataclass(frozen=True)
class _Hamiltonian:
    log_prob: LogDensity
    step_size: float
    leapfrogs: int

    def init(self, position: Any) -> Any:
        return _with_gradient(self.log_prob, position)

    def _kicked(self, momentum: Flat, state: Any) -> Flat:
        return {path: p + self.step_size / 2 * state[1][path] for path, p in momentum.items()}

    def _leapfrog(self, carry: Any) -> tuple[Any, None]:
        position, state, momentum = carry
        momentum = self._kicked(momentum, state)
        position = _moved(position, self.step_size, momentum)
        state = self.init(position)
        return (position, state, self._kicked(momentum, state)), None

    def step(self, position: Any, state: Any) -> tuple[Any, Any, Symbol]:
        momentum = _noise(position)
        (*new, last), _ = repeat(self._leapfrog, (position, state, momentum), self.leapfrogs)
        return _decide((position, state), tuple(new), _energy(momentum) - _energy(last))


def _functions(owner: str, *functions: Any) -> None:
    if not all(map(callable, functions)):
        raise TypeError(f"{owner}: expected symbolic functions, got {functions}")


def random_walk(scale: float = 1.0) -> Callable[[Any], Any]:
    """Returns the proposal ``x + scale * noise`` for `metropolis`, with standard normal noise."""
    return _RandomWalk(arguments.number("random_walk", "scale", scale, 0))


def metropolis(log_prob: LogDensity, proposal: Callable[[Any], Any]) -> Kernel:
    """The Metropolis sampler, for a symmetric proposal such as `random_walk`.

    It moves from x to ``y = proposal(x)`` with the probability
    ``min(1, exp(log_prob(y) - log_prob(x)))``. `log_prob` is a symbolic function from a position to
    its log-density, a scalar that may be off by a constant. The result is a kernel for
    `sample_chain`.
    """
    _functions("metropolis", log_prob, proposal)
    return _MetropolisHastings(log_prob, proposal, None)


def metropolis_hastings(
    log_prob: LogDensity, proposal: Callable[[Any], Any], log_proposal: Callable[[Any, Any], Symbol]
) -> Kernel:
    """The Metropolis-Hastings sampler, for a proposal that need not be symmetric.

    ``log_proposal(y, x)`` is the log-density of proposing y from x. The move to ``y = proposal(x)``
    is accepted with the probability ``min(1, exp(a))``, where a is
    ``log_prob(y) - log_prob(x) + log_proposal(x, y) - log_proposal(y, x)``. `log_prob` is a
    symbolic function from a position to its log-density, a scalar that may be off by a constant.
    The result is a kernel for `sample_chain`.
    """
    _functions("metropolis_hastings", log_prob, proposal, log_proposal)
    return _MetropolisHastings(log_prob, proposal, log_proposal)


def hmc(log_prob: LogDensity, step_size: float, num_leapfrog_steps: int) -> Kernel:
    """Hamiltonian Monte Carlo, which follows the gradient to make long moves.

    Each move draws a standard normal momentum m, and takes `num_leapfrog_steps` leapfrog steps of
    length `step_size`. It is accepted with the probability ``min(1, exp(-change))``, for the change
    in ``sum(m^2) / 2 - log_prob(x)``. `log_prob` is a symbolic function from a position to its
    log-density, a scalar that may be off by a constant. The result is a kernel for `sample_chain`.
    """
    _functions("hmc", log_prob)
    steps = arguments.whole("hmc", "num_leapfrog_steps", num_leapfrog_steps)
    return _Hamiltonian(log_prob, arguments.number("hmc", "step_size", step_size, 0), steps)


def mala(log_prob: LogDensity, step_size: float) -> Kernel:
    """The Metropolis-adjusted Langevin sampler, a random walk that drifts uphill.

    It proposes ``x + step_size * grad + sqrt(2 * step_size) * noise``, where grad is the gradient
    of `log_prob`. That is `hmc` with one leapfrog step of length ``sqrt(2 * step_size)``.
    `log_prob` is a symbolic function from a position to its log-density, a scalar that may be off
    by a constant. The result is a kernel for `sample_chain`.
    """
    _functions("mala", log_prob)
    return _Hamiltonian(
        log_prob, (2 * arguments.number("mala", "step_size", step_size, 0)) ** 0.5, 1
    )
