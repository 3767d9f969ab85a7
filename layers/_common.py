"""What several families of layers share."""

from collections.abc import Sequence
from math import prod, sqrt

from toolkit.random import host_generator
from toolkit.variables import Parameter


def weight_and_bias(shape: Sequence[int], bias: bool) -> tuple[Parameter, Parameter | None]:
    """An ``(out, in, ...)`` weight and its bias, uniform within ``1 / sqrt(fan_in)``."""
    bound, generator = 1 / sqrt(prod(shape[1:])), host_generator()
    weight = Parameter(generator.uniform(-bound, bound, shape))
    return weight, Parameter(generator.uniform(-bound, bound, shape[0])) if bias else None
