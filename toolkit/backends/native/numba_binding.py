"""The machine-level operations that a `Stage` needs inside Numba. Importing this registers it."""

from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from toolkit.backends.native.stage import Stage
from toolkit.graph import internals

WORD = ir.IntType(64)


def _word_at(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, WORD.as_pointer()), [index])


@intrinsic
def read(typing: Any, address: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_word_at(builder, *args))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def write_address(typing: Any, address: Any, index: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[2]).data
        builder.store(builder.ptrtoint(data, WORD), _word_at(builder, *args[:2]))

    return types.void(types.int64, types.int64, array), emit


@intrinsic
def write_layout(typing: Any, address: Any, array: Any) -> Any:
    """Writes the shape and strides, and returns the address after them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        struct = context.make_array(array)(context, builder, args[1])
        words = [
            w
            for part in (struct.shape, struct.strides)
            for w in cgutils.unpack_tuple(builder, part, array.ndim)
        ]
        for index, word in enumerate(words):
            builder.store(word, _word_at(builder, args[0], WORD(index)))
        return builder.add(args[0], WORD(8 * len(words)))

    return types.int64(types.int64, array), emit


@intrinsic
def call(typing: Any, function: Any, arguments: Any) -> Any:
    """Calls the C function at an address with a tuple of words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = ir.FunctionType(WORD, [WORD] * len(arguments)).as_pointer()
        words = cgutils.unpack_tuple(builder, args[1])
        return builder.call(builder.inttoptr(args[0], pointer), words)

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic
def keep_alive(typing: Any, array: Any) -> Any:
    """Does nothing; but Numba frees an array after its last use, and kernels hold addresses."""
    return types.void(array), lambda context, builder, signature, args: None


_NAMES = {"np": np, "read": read, "call": call, "keep_alive": keep_alive}
_NAMES |= {"write_address": write_address, "write_layout": write_layout}
_VERSION = Path(__file__).read_text()


def _bind(op: Stage, node: Any, **_: Any) -> tuple[Any, str]:
    source = op.numba_source(node)
    key = sha256((_VERSION + source).encode()).hexdigest()
    return internals.numba_function(source, "stage", _NAMES), key


internals.register_numba(Stage, _bind)
