"""When products round their operands to bfloat16. The kernels' side is in words.h."""

import ctypes
from functools import cache

from toolkit.kernels import build
from toolkit.kernels.interface import Function

NOTE = " in bfloat16"  # after the name of an op, in a profile

# Below these, packing an operand costs about what the faster multiplying saves.
FEWEST_ROWS, FEWEST_TERMS, FEWEST_COLUMNS, SHORTEST_RUN = 4, 24, 24, 16
FEWEST_MULTIPLICATIONS = 1 << 16

# Of a multiplication in float32, in percent: one in bfloat16, and packing a term on the left.
MULTIPLYING_COST, PACKING_COST = 45, 1100


@cache
def macros() -> dict[str, str]:
    """Those that build a kernel for bfloat16. It is empty if the processor would gain nothing."""
    library = build.load(build.source_of("runtime"))
    return {"BFLOAT16": "1"} if ctypes.c_int64.in_dll(library, "has_bfloat16").value else {}


def is_used_by(function: Function) -> bool:
    return function.source.startswith("#define BFLOAT16")


def pays(m: int, k: int, n: int, run: int) -> bool:
    """For a product of these sizes, whose left operand lies in runs of so many elements."""
    is_thick = n >= FEWEST_COLUMNS and k >= FEWEST_TERMS and m >= FEWEST_ROWS
    return is_thick and run >= SHORTEST_RUN and m * k * n >= FEWEST_MULTIPLICATIONS


def percent_of_time(n: int) -> int:
    """About what a large product with so many columns takes, of its time in float32."""
    return MULTIPLYING_COST + PACKING_COST // n
