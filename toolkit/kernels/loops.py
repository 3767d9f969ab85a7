"""Elementwise loops: their generated C, and how arrays of any layout are fed to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from toolkit.kernels import build
from toolkit.kernels.array import Array, Shape, itemsize, layout
from toolkit.kernels.build import C_TYPES
from toolkit.kernels.interface import Function, kernel
from toolkit.kernels.plan import Plan

MAX_OPERANDS = 64  # as in strided.c
MAX_GATHERED = 12

_TEMPLATE = """\
{unfused}
#include "special.h"

void loop(i64 count, void **operands) {{
    {setup}
    INDEPENDENT for (i64 i = 0; i < count; i++) {{
        {body}
    }}
}}
"""


@dataclass(frozen=True)
class Loop:
    """One pass over memory that computes several elementwise results.

    The inputs are named ``x0``, ``x1``... and the statements' values ``v0``, ``v1``...
    """

    inputs: tuple[tuple[str, bool], ...]  # dtype, and whether it is a single number
    statements: tuple[tuple[str, str], ...]  # dtype, C expression
    outputs: tuple[int, ...]  # which statements are stored

    @cached_property
    def source(self) -> str:
        setup, loads, stores = [], list[str](), []
        for i, statement in enumerate(self.outputs):
            setup.append(f"{C_TYPES[self.statements[statement][0]]} *out{i} = operands[{i}];")
            stores.append(f"out{i}[i] = v{statement};")
        for i, (dtype, is_scalar) in enumerate(self.inputs):
            setup.append(f"const {C_TYPES[dtype]} *in{i} = operands[{len(self.outputs) + i}];")
            load = f"const {C_TYPES[dtype]} x{i} = in{i}[{0 if is_scalar else 'i'}];"
            (setup if is_scalar else loads).append(load)
        values = [
            f"const {C_TYPES[dtype]} v{i} = {expression};"
            for i, (dtype, expression) in enumerate(self.statements)
        ]
        body = "\n        ".join(loads + values + stores)
        return _TEMPLATE.format(unfused=build.UNFUSED, setup="\n    ".join(setup), body=body)

    @cached_property
    def _function(self) -> Function:
        return Function(self.source, "loop")

    def launch(self, plan: Plan, shape: Shape, inputs: Sequence[Array]) -> list[Array]:
        """Plans the loop. Results are laid out like most of the inputs, as NumPy's are."""
        order = _common_order(shape, inputs)
        walked = tuple(shape[axis] for axis in order)
        outputs = [plan.empty(walked, self.statements[i][0]) for i in self.outputs]
        size = outputs[0].size
        steps = [itemsize(out.dtype) for out in outputs]
        reads: list[Array] = []
        gathers: list[list[int]] = []
        for array, (_, is_scalar) in zip(inputs, self.inputs, strict=True):
            array = array.broadcast_to(shape).transpose(*order)
            if not is_scalar and not array.is_dense:
                if len(gathers) < MAX_GATHERED:
                    gathers.append(
                        [len(steps), itemsize(array.dtype), *layout(walked, array.strides)]
                    )
                else:
                    array = plan.copy(array)
            steps.append(itemsize(array.dtype) if array.is_dense and not is_scalar else 0)
            reads.append(array)
        args = {
            "loop": self._function,
            "size": size,
            "operands": len(steps),
            "gathers": len(gathers),
        }
        build.expect([self.source], plan.threads)
        tail = steps + [word for words in gathers for word in words]
        tasks = plan.tasks(size * (len(reads) + len(outputs)) // 4)
        plan.call(kernel("strided", "map"), outputs, reads, args, tasks, in_step=reads, tail=tail)
        back = [order.index(axis) for axis in range(len(shape))]
        return [out.transpose(*back) for out in outputs]


def converted(text: str, old: str, new: str) -> str:
    """C for a value in another dtype."""
    if old == new:
        return text
    return f"({text} != 0)" if new == "bool" else f"(({C_TYPES[new]}){text})"


@cache
def _casting(old: str, new: str) -> Loop:
    return Loop(((old, False),), ((new, converted("x0", old, new)),), (0,))


def cast(plan: Plan, x: Array, dtype: str) -> Array:
    return x if x.dtype == dtype else _casting(x.dtype, dtype).launch(plan, x.shape, [x])[0]


def _common_order(shape: Shape, inputs: Sequence[Array]) -> Shape:
    votes: Counter[Shape] = Counter()
    if len(shape) > 1:
        for array in inputs:
            if array.shape == shape and all(
                s or n == 1 for n, s in zip(shape, array.strides, strict=True)
            ):
                votes[array.memory_order()] += 1
    return max(votes, key=votes.__getitem__, default=tuple(range(len(shape))))
