"""Residual blocks, with normalization and ReLU ahead of each convolution."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt

from toolkit.compat.deepfried2 import init, layers
from toolkit.compat.deepfried2.containers import RepeatInput, Sequential
from toolkit.compat.deepfried2.module import Module
from toolkit.graph.nodes import Symbol


class Add(Module):
    def symb_forward(self, symb_inputs: Sequence[Symbol]) -> Symbol:
        if not isinstance(symb_inputs, list | tuple) or not symb_inputs:
            raise TypeError("expected a list of arrays to add")
        return pt.add(*symb_inputs)


def _body(nin: int, nout: int, size: Sequence[int], momentum: Any) -> Sequential:
    body = Sequential()
    for width in (nin, nout):
        convolution = layers.SpatialConvolutionCUDNN(
            width, nout, size, border="same", init=init.prelu(), bias=None
        )
        body.add(layers.BatchNormalization(width, momentum), layers.ReLU(), convolution)
    return body


def block(
    nchan: int, fs: Sequence[int] = (3, 3), body: Module | None = None, bnmom: Any = False
) -> Sequential:
    """``body(x) + x``. The usual body has two filters of size `fs`."""
    body = _body(nchan, nchan, fs, bnmom) if body is None else body
    return Sequential(RepeatInput(body, layers.Identity()), Add())


def block_proj(
    nin: int, nout: int, fs: Sequence[int] = (3, 3), body: Module | None = None, bnmom: Any = False
) -> Sequential:
    """A `block` whose shortcut is a filter of size 1, to change the number of channels."""
    body = _body(nin, nout, fs, bnmom) if body is None else body
    shortcut = layers.SpatialConvolutionCUDNN(nin, nout, (1,) * len(fs))
    return Sequential(RepeatInput(body, shortcut), Add())
