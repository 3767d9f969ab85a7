"""Transforms that scale each gradient by its own history.

Each parameter has its own count, so one that is unfrozen late is bias-corrected too.
"""

from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.ops.magnitude import global_norm
from toolkit.optim.base import PerParameter, Transform, filled_like
from toolkit.optim.settings import Setting
from toolkit.support import arguments

# The quintic Newton-Schulz iteration of Muon (Jordan et al.), and a floor for the norm before it.
NEWTON_SCHULZ, SMALLEST_NORM = (3.4445, -4.7750, 2.0315), 1e-7


def _average(old: Symbol, new: Symbol, decay: Symbol) -> Symbol:
    return decay.astype(new.dtype) * old + (1 - decay).astype(new.dtype) * new


def _correction(decay: Symbol, count: Symbol, like: Symbol, power: float = -1) -> Symbol:
    return ((1 - decay**count) ** power).astype(like.dtype)


class ScaleByAdam(PerParameter):
    works_on_rows = squares = True

    def __init__(self, owner: str, betas: Any, eps: float, *others: Setting) -> None:
        super().__init__(
            Setting(owner, "betas", betas, below=1, count=2), Setting(owner, "eps", eps), *others
        )

    def init_one(self, param: np.ndarray) -> Any:
        return {"count": 0, "mean": filled_like(param), "square": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        return self._step(g, state, s, corrects_eps=False)

    def update_rows(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        """As PyTorch's SparseAdam, which adds eps before it corrects the bias."""
        return self._step(g, state, s, corrects_eps=True)

    def _step(self, g: Symbol, state: Any, s: Any, corrects_eps: bool) -> tuple[Symbol, Any]:
        b1, b2, count = s.exact.betas[0], s.exact.betas[1], state["count"] + 1
        mean, square = _average(state["mean"], g, b1), _average(state["square"], g * g, b2)
        root, correction = pt.sqrt(square), _correction(b2, count, g, -0.5)
        size = (root + s.eps) * correction if corrects_eps else root * correction + s.eps
        new = {"count": count, "mean": mean, "square": square}
        return mean * _correction(b1, count, g) / size, new


class _AdamVariant(ScaleByAdam):
    works_on_rows = False

    def _moments(self, g: Symbol, state: Any, s: Any) -> dict[str, Symbol]:
        return self._step(g, state, s, corrects_eps=False)[1]


class ScaleByAmsgrad(_AdamVariant):
    def init_one(self, param: np.ndarray) -> Any:
        return {**super().init_one(param), "peak": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        new, b1, b2 = self._moments(g, state, s), s.exact.betas[0], s.exact.betas[1]
        new["peak"] = pt.maximum(state["peak"], new["square"])
        size = pt.sqrt(new["peak"]) * _correction(b2, new["count"], g, -0.5) + s.eps
        return new["mean"] * _correction(b1, new["count"], g) / size, new


class ScaleByNadam(_AdamVariant):
    def init_one(self, param: np.ndarray) -> Any:
        return {**super().init_one(param), "product": 1.0}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        new, b1, b2 = self._moments(g, state, s), s.exact.betas[0], s.exact.betas[1]
        now, ahead = (
            b1 * (1 - 0.5 * 0.96 ** ((new["count"] + i) * s.exact.momentum_decay)) for i in range(2)
        )
        new["product"] = product = state["product"] * now
        shares = (1 - now) / (1 - product), ahead / (1 - product * ahead)
        size = pt.sqrt(new["square"]) * _correction(b2, new["count"], g, -0.5) + s.eps
        return (shares[0].astype(g.dtype) * g + shares[1].astype(g.dtype) * new["mean"]) / size, new


class ScaleByRadam(_AdamVariant):
    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        new, b1, b2 = self._moments(g, state, s), s.exact.betas[0], s.exact.betas[1]
        count, limit = new["count"], 2 / (1 - b2) - 1
        length = limit - 2 * count * b2**count / (1 - b2**count)  # of the squares' moving average
        ratio = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        factor = pt.sqrt(abs(ratio) * (1 - b2**count)).astype(g.dtype)
        scaling = pt.switch(length > 5, factor / (pt.sqrt(new["square"]) + s.eps), 1)
        return new["mean"] * _correction(b1, count, g) * scaling, new


class ScaleByAdamax(ScaleByAdam):
    works_on_rows = squares = False

    def init_one(self, param: np.ndarray) -> Any:
        return {"count": 0, "mean": filled_like(param), "peak": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        b1, count = s.exact.betas[0], state["count"] + 1
        mean = _average(state["mean"], g, b1)
        peak = pt.maximum(s.betas[1] * state["peak"], abs(g) + s.eps)
        return mean * _correction(b1, count, g) / peak, {"count": count, "mean": mean, "peak": peak}


class ScaleByRoot(PerParameter):
    """Divides by the root of a moving average of squares or, without a `decay`, of their sum."""

    squares = True

    def __init__(
        self,
        owner: str,
        decay: Setting | None,
        eps: float,
        initial: float,
        eps_in_sqrt: bool | str,
        centred: bool = False,
    ) -> None:
        super().__init__(*[decay] if decay else [], Setting(owner, "eps", eps))
        if eps_in_sqrt not in (True, False, "both"):
            raise ValueError(
                f"{owner}: expected eps_in_sqrt to be True, False or 'both', got {eps_in_sqrt!r}"
            )
        self._decay, self._initial = decay, arguments.number(owner, "initial value", initial, 0)
        self._eps_in_sqrt, self._centred = eps_in_sqrt, bool(centred)

    @property
    def works_on_rows(self) -> bool:  # type: ignore[override]
        return self._decay is None

    def init_one(self, param: np.ndarray) -> Any:
        return {
            "square": filled_like(param, self._initial),
            "mean": filled_like(param) if self._centred else None,
        }

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        decay: Any = getattr(s.exact, self._decay.name) if self._decay else None
        square = (
            state["square"] + g * g if decay is None else _average(state["square"], g * g, decay)
        )
        mean = _average(state["mean"], g, decay) if self._centred else None
        spread = square if mean is None else pt.maximum(square - mean * mean, 0)
        size = pt.sqrt(spread + s.eps if self._eps_in_sqrt else spread)
        divisor = size if self._eps_in_sqrt is True else size + s.eps
        return g / divisor, {"square": square, "mean": mean}


class ScaleByAdadelta(PerParameter):
    squares = True

    def __init__(self, owner: str, rho: float, eps: float) -> None:
        super().__init__(Setting(owner, "rho", rho, below=1), Setting(owner, "eps", eps))

    def init_one(self, param: np.ndarray) -> Any:
        return {"square": filled_like(param), "step_square": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        square = _average(state["square"], g * g, s.exact.rho)
        step = g * pt.sqrt((state["step_square"] + s.eps) / (square + s.eps))
        step_square = _average(state["step_square"], step * step, s.exact.rho)
        return step, {"square": square, "step_square": step_square}


class ScaleByLion(PerParameter):
    def __init__(self, owner: str, betas: Any) -> None:
        super().__init__(Setting(owner, "betas", betas, below=1, count=2))

    def init_one(self, param: np.ndarray) -> Any:
        return {"mean": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        ahead, mean = (_average(state["mean"], g, s.exact.betas[i]) for i in range(2))
        return pt.sign(ahead), {"mean": mean}


class ScaleByMuon(ScaleByAdam):
    works_on_rows = False

    def __init__(
        self, owner: str, momentum: float, nesterov: bool, steps: int, betas: Any, eps: float
    ) -> None:
        super().__init__(owner, betas, eps, Setting(owner, "momentum", momentum, below=1))
        self._nesterov, self._steps = bool(nesterov), arguments.whole(owner, "ns_steps", steps)

    def init_one(self, param: np.ndarray) -> Any:
        return super().init_one(param) if param.ndim < 2 else {"mean": filled_like(param)}

    def update_one(self, g: Symbol, state: Any, p: Symbol, s: Any) -> tuple[Symbol, Any]:
        if p.ndim < 2:
            return super().update_one(g, state, p, s)
        mean, shape = _average(state["mean"], g, s.exact.momentum), p.type.shape
        rows, columns = shape[0], prod(shape[1:])
        x = (_average(mean, g, s.exact.momentum) if self._nesterov else mean).reshape(
            (rows, columns)
        )
        x = (x.T if rows > columns else x) / pt.maximum(global_norm([x]), SMALLEST_NORM)
        a, b, c = NEWTON_SCHULZ
        for _ in range(self._steps):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        step = x.T * (rows / columns) ** 0.5 if rows > columns else x
        return step.reshape(shape), {"mean": mean}


def scale_by_adam(b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Transform:
    """Returns Adam's transform, which turns a gradient g into ``m / (sqrt(v) + eps)``.

    m and v are moving averages of g and of its square, with the decay rates `b1` and `b2`. Both are
    corrected for having started at 0, as in `Adam`.
    """
    return ScaleByAdam("scale_by_adam", (b1, b2), eps)


def scale_by_rms(
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool | str = True,
) -> Transform:
    """Returns RMSProp's transform, which turns a gradient g into ``g / sqrt(v + eps)``.

    v starts at `initial_scale`, and each step sets ``v = decay * v + (1 - decay) * g^2``. With
    ``eps_in_sqrt=False``, `eps` is added to the root instead, and with "both" in both places.
    """
    name = "scale_by_rms"
    return ScaleByRoot(
        name, Setting(name, "decay", decay, below=1), eps, initial_scale, eps_in_sqrt
    )


def scale_by_stddev(
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool | str = True,
) -> Transform:
    """Returns a transform that turns a gradient g into ``g / sqrt(v - m^2 + eps)``.

    m and v are moving averages of g and of its square. The arguments are those of `scale_by_rms`.
    """
    name = "scale_by_stddev"
    return ScaleByRoot(
        name, Setting(name, "decay", decay, below=1), eps, initial_scale, eps_in_sqrt, True
    )


def scale_by_rss(initial_accumulator_value: float = 0.1, eps: float = 1e-7) -> Transform:
    """Returns Adagrad's transform, which turns a gradient g into ``g / sqrt(G + eps)``.

    G starts at `initial_accumulator_value`, and each step adds the square of g to it.
    """
    return ScaleByRoot("scale_by_rss", None, eps, initial_accumulator_value, True)
