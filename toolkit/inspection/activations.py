"""Each layer's output and gradient on one batch."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from toolkit.compiler.placeholder import gradients
from toolkit.graph import tree
from toolkit.graph.nodes import is_float, is_symbol
from toolkit.inspection.tables import Table, title
from toolkit.modules.cost import LossFunction, loss_key, reached, total_cost
from toolkit.modules.module import Module, require_model
from toolkit.state.members import label
from toolkit.tracing import wrapping
from toolkit.tracing.cache import FunctionCache, undoing_writes
from toolkit.tracing.trace import Purpose, Trace


class Statistics(NamedTuple):
    """A summary of the values in an array.

    `zeros` and `nonfinite` are the shares of its elements that are 0, and that are NaN or infinite.
    `mean`, `std`, `min` and `max` describe the finite ones.
    """

    mean: float
    std: float
    min: float
    max: float
    zeros: float
    nonfinite: float

    @classmethod
    def of(cls, array: np.ndarray) -> "Statistics":
        """Measures an array."""
        finite, size = array[np.isfinite(array)].astype(float), max(array.size, 1)
        moments = [f(finite) if finite.size else np.nan for f in (np.mean, np.std, np.min, np.max)]
        shares = np.sum(finite == 0) / size, (array.size - finite.size) / size
        return cls(*map(float, (*moments, *shares)))


class Entry(NamedTuple):
    """One array in a `Report`, which is a layer's output or a parameter.

    `value` is the array. `gradient` is the loss's gradient for it, of the same shape, or None if
    there is none.
    """

    name: str
    kind: str
    value: np.ndarray
    gradient: np.ndarray | None

    @property
    def statistics(self) -> Statistics:
        """The `Statistics` of the value."""
        return Statistics.of(self.value)

    @property
    def gradient_statistics(self) -> Statistics | None:
        """The `Statistics` of the gradient, or None if there is no gradient."""
        return None if self.gradient is None else Statistics.of(self.gradient)


@dataclass(frozen=True, repr=False)
class Report(Table):
    """What `inspect` returns. Printing it gives a table, and ``report[name]`` gives one `Entry`.

    Attributes
    ----------
    layers : dict of `Entry`
        By the layer's dotted name, which is empty for the model itself. A layer that gives several
        arrays, or is called several times, has entries such as ``"lstm[1][0]"`` and ``"relu#2"``.
    parameters : dict of `Entry`
    loss : float or None
    """

    layers: dict[str, Entry]
    parameters: dict[str, Entry]
    loss: float | None

    _alignments = "<<>>>>>>><"

    def __getitem__(self, name: str) -> Entry:
        return (self.layers | self.parameters)[name]

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [
            ("", "shape", "mean", "std", "min", "max", "zeros", "grad std", "grad max", "")
        ]
        for entry in (*self.layers.values(), *self.parameters.values()):
            own, grad = entry.statistics, entry.gradient_statistics
            numbers = [f"{x:.3g}" for x in own[:4]] + [f"{own.zeros:.0%}"]
            numbers += (
                [f"{grad.std:.3g}", f"{max(abs(grad.min), abs(grad.max)):.3g}"]
                if grad
                else ["-"] * 2
            )
            spoilt = {"value": own.nonfinite, "gradient": grad and grad.nonfinite}
            flags = ", ".join(f"{what} not finite" for what, share in spoilt.items() if share)
            name = title(entry.name, entry.kind) if entry.name in self.layers else entry.name
            rows.append((name, str(entry.value.shape), *numbers, flags))
        return rows

    def _footer(self) -> str:
        return "" if self.loss is None else f"loss {self.loss:.6g}"


def _probed(result: Any) -> Any:
    """Adding zero gives each output a node of its own, which no pass then bypasses."""

    def probe(_: tree.Path, y: Any) -> Any:
        return y + pt.zeros((), y.dtype) if is_symbol(y) and is_float(y) else y

    is_nest = isinstance(result, tuple | list) or type(result) is dict
    return tree.map_with_paths(probe, result) if is_nest or is_symbol(result) else result


def _build(model: Module, loss: LossFunction | None, trace: Trace, x: Any, target: Any) -> Any:
    with wrapping.listening(map(id, Module.modules(model)), in_scans=False, edit=_probed) as heard:
        output = model(x)
    found: dict[str, tuple[str, Any]] = {}
    for name, module in model.named_modules():
        for call, result in enumerate(heard[id(module)], 1):
            for path, y in tree.leaves_by_path(result).items():
                own = name + f"#{call}" * (call > 1) + "".join(f"[{key}]" for key in path)
                found.update({own: (label(module), y)} if is_symbol(y) else {})
    cost, grads = None, dict[Any, Any]()
    if loss is not None:
        cost = total_cost(trace, loss, output, target)
        seed = pt.ones((), cost.dtype)
        outputs = [y for _, y in found.values() if is_float(y)]
        wrt = [*outputs, *reached(cost, model.parameters())]
        grads = dict(zip(wrt, gradients(cost, seed, wrt, is_total=True), strict=True))
    layers = {name: Entry(name, kind, y, grads.get(y)) for name, (kind, y) in found.items()}
    named: dict[str, Any] = dict(model.named_parameters())
    named = {name: Entry(name, "Parameter", p, grads.get(p)) for name, p in named.items()}
    return layers, named, cost


def inspect(
    model: Module, data_in: Any, data_tgt: Any = None, loss: LossFunction | None = None
) -> Report:
    """Runs a model on one batch, and returns a `Report` of each layer's output.

    Given a loss, the report also has the gradients of those outputs and of the parameters. The
    arguments are those of `Module.accumulate_gradients`. The model runs in its present mode, and
    nothing changes: no parameter, gradient, statistic or later random draw. Layers that are called
    inside a ``scan`` are left out; `print` shows their values.

    Examples
    --------
    >>> from toolkit import layers, losses
    >>> model = layers.Sequential(layers.Linear(1, 2, weight_init=1, bias_init=0), layers.ReLU())
    >>> report = inspect(model, [[-1.0], [2.0]], np.zeros((2, 2)), losses.MSE())
    >>> report["1"].statistics.zeros
    0.5
    >>> report["0"].gradient
    array([[0., 0.],
           [1., 1.]], dtype=float32)
    """
    require_model("inspect", model)
    if loss is None and data_tgt is not None:
        raise TypeError("inspect: targets need a loss")
    if loss is not None:
        loss_key(loss)
    with undoing_writes():
        build = partial(_build, model, loss)
        layers, named, cost = FunctionCache().call(
            model, Purpose.FORWARD, None, build, data_in, data_tgt
        )
    return Report(layers, named, None if cost is None else float(cost))
