"""Penalties on parameters. They ignore the output and target, so they add to any other loss."""

from typing import Any

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol
from toolkit.modules.heads import HeadFinder
from toolkit.modules.loss import Loss
from toolkit.modules.meaning import Head
from toolkit.modules.module import Module
from toolkit.state.variables import Parameter


class Penalty(Loss):
    def __init__(self, *sources: Module | Parameter, weights_only: bool = False) -> None:
        super().__init__()
        if not sources or not all(isinstance(source, Module | Parameter) for source in sources):
            raise TypeError(
                f"{type(self).__name__}: expected modules or parameters to penalise, got {sources}"
            )
        self.sources, self.weights_only = sources, bool(weights_only)

    def _size(self, parameter: Symbol) -> Symbol:
        raise NotImplementedError

    def symb_forward(self, output: Any = None, target: Any = None) -> Symbol:
        groups = (
            source.parameters() if isinstance(source, Module) else [source]
            for source in self.sources
        )
        parameters = dict.fromkeys(p for group in groups for p in group if p.trainable)
        sizes = [self._size(p).sum() for p in parameters if p.ndim > 1 or not self.weights_only]
        return pt.add(pt.zeros((), "float32"), *sizes)

    def _heads(self, find: HeadFinder, output: Any, target: Any) -> list[Head]:
        return []


class L1Penalty(Penalty):
    """The sum of ``abs(p)`` over all elements of some trainable parameters.

    It is a scalar that ignores the output and the target, so add it to another loss, as in
    ``loss + 1e-4 * L1Penalty(model)``. The arguments are those of `L2Penalty`.
    """

    def _size(self, parameter: Symbol) -> Symbol:
        return abs(parameter)


class L2Penalty(Penalty):
    """The sum of ``p^2`` over all elements of some trainable parameters.

    It is a scalar that ignores the output and the target, so add it to another loss.

    Parameters
    ----------
    *sources : Module or Parameter
        What to penalise. Frozen parameters are left out.
    weights_only : bool
        Whether to leave out parameters of rank 0 and 1, such as biases and gains.

    Examples
    --------
    >>> from toolkit import layers, losses
    >>> model = layers.Linear(1, 1, weight_init=3, bias_init=0)
    >>> loss = losses.MSE() + 0.5 * L2Penalty(model)
    >>> float(model.accumulate_gradients([[1.0]], [[1.0]], loss))
    8.5
    """

    def _size(self, parameter: Symbol) -> Symbol:
        return pt.square(parameter)
