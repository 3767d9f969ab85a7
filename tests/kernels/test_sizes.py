"""Sizes against ints, and the runtime's replay of their arithmetic."""

import operator
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import Natively

from toolkit.kernels import sizes
from toolkit.kernels.sizes import Tape
from toolkit.ops.base import KernelOp

# Each for sizes, and for ints.
OPERATIONS = [
    *((same, same) for same in (operator.add, operator.sub, operator.mul, max)),
    (lambda a, b: a // (abs(b) + 1), lambda a, b: a // (abs(b) + 1)),
    (lambda a, b: a % (-abs(b) - 1), lambda a, b: a % (-abs(b) - 1)),
    (lambda a, b: a + 1 if a <= b else -b, lambda a, b: a + 1 if a <= b else -b),
    (lambda a, b: b if a else 3, lambda a, b: b if a else 3),
    (lambda a, b: sizes.ceil_div(a, 4), lambda a, b: (a + 3) // 4),
    (sizes.least, min),
    (sizes.most, max),
    (sizes.below, lambda a, b: int(a < b)),
    (sizes.equal, lambda a, b: int(a == b)),
]


def computed(seed, numbers, on_ints):
    rng, numbers = np.random.default_rng(seed), [*numbers, 0, 1, -3]
    for _ in range(12):
        a, b = (numbers[i] for i in rng.integers(len(numbers), size=2))
        numbers.append(OPERATIONS[rng.integers(len(OPERATIONS))][on_ints](a, b))
    return numbers


@dataclass(frozen=True)
class Arithmetic(KernelOp):
    """The numbers that a planner computes from a shape."""

    seed: int

    def definition(self, x):
        return [pt.zeros(18, "int64")]

    def shapes(self, x):
        return [[18]]

    def dtypes(self, x):
        return ["int64"]

    def forward(self, plan, x):
        return [plan.constant(np.array(computed(self.seed, x.shape, False), object), "int64")]


@pytest.mark.parametrize("seed", range(30))
def test_the_runtime_computes_what_python_would(seed):
    compiled = Natively(Arithmetic(seed), np.zeros((2, 2, 2), "float32"))
    for shape in np.random.default_rng(seed).integers(7, size=(40, 3)).tolist():
        assert compiled(np.zeros(shape, "float32")).tolist() == computed(seed, shape, True)


def test_a_size_that_outgrows_a_word_is_refused():
    tape = Tape()
    with tape.recording(), pytest.raises(OverflowError, match="64 bits"):
        tape.given(2**62, may_change=True) * 2
