"""The rectifier, in the one spelling that passes recognise."""

import pytensor.tensor as pt

from toolkit.graph.nodes import Symbol


def relu(x: Symbol) -> Symbol:
    return pt.switch(x <= 0, 0, x)
