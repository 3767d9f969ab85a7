"""The op through which the Numba and C backends call the kernels."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from pytensor.graph import Apply, Op
from pytensor.scalar import get_scalar_type

from toolkit.graph.nodes import Symbol
from toolkit.kernels import build

FRAME_TYPE = get_scalar_type("int64")

# The first words of runtime.c's `frame`.
PORT, PREPARE, RUN = range(3)

FAILURE = "a kernel stage failed"


def c_source() -> str:
    return build.source_of("stage", FAILURE=f'"{FAILURE}"')


@cache
def _in_c() -> Callable[..., Any]:
    function: Callable[..., Any] = ctypes.PYFUNCTYPE(ctypes.py_object)(
        ("stage_function", build.load(c_source()))
    )()
    return function


@dataclass(frozen=True)
class Stage(Op):
    """Runs the next stage of the frame whose address is its first input, and passes that on.

    It writes the other inputs' addresses, shapes and strides to the frame's port, asks for the
    outputs' shapes, allocates them and runs. What the stage computes is the frame's business, so
    one binding in Numba serves all models with inputs and outputs of the same ranks and dtypes, and
    one in C serves all.
    """

    is_first: bool
    export_types: tuple[Any, ...]

    def make_node(self, *inputs: Symbol) -> Apply:
        return Apply(self, inputs, [FRAME_TYPE(), *(type_() for type_ in self.export_types)])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("stages run on the Numba and C backends")

    def __str__(self) -> str:
        return "Stage"

    def numba_source(self, node: Apply) -> str:
        """Python for Numba, in terms of the intrinsics of numba_binding.py."""
        imports = [f"x{i}" for i in range(node.nin - 1)]
        exports = [f"y{i}" for i in range(len(self.export_types))]
        fail = f"raise ValueError({FAILURE!r})"
        lines = [f"port = read(frame, {PORT})", f"key = port + {8 * len(imports)}"]
        for i, name in enumerate(imports):
            lines += [f"write_address(port, {i}, {name})", f"key = write_layout(key, {name})"]
        counts = f"{int(self.is_first)}, {len(imports)}, {sum(2 * x.ndim for x in node.inputs[1:])}"
        lines += [
            f"shapes = call(read(frame, {PREPARE}), (frame, {counts}))",
            f"if shapes == 0: {fail}",
        ]
        at = 0
        for i, (name, type_) in enumerate(zip(exports, self.export_types, strict=True)):
            shape = "".join(f"read(shapes, {at + axis}), " for axis in range(type_.ndim))
            dtype = "bool_" if type_.dtype == "bool" else type_.dtype
            lines += [
                f"{name} = np.empty(({shape}), np.{dtype})",
                f"write_address(port, {i}, {name})",
            ]
            at += type_.ndim
        lines += [f"if call(read(frame, {RUN}), (frame,)): {fail}"]
        lines += [f"keep_alive({name})" for name in imports]
        lines += [f"return {', '.join(['frame', *exports])}"]
        return "\n    ".join([f"def stage({', '.join(['frame', *imports])}):", *lines])

    def make_thunk(
        self, node: Apply, storage_map: Any, compute_map: Any, *_: Any, **__: Any
    ) -> Any:
        """For the C backend, which would otherwise build a module for each kind of stage."""
        frames = (storage_map[x] for x in (node.inputs[0], node.outputs[0]))
        arrays = (
            tuple((storage_map[x], np.dtype(x.dtype), x.ndim) for x in side[1:])
            for side in (node.inputs, node.outputs)
        )
        flags = tuple(compute_map[y] if compute_map else [False] for y in node.outputs)
        given = (self.is_first, *frames, *arrays, np.asarray, np.empty, flags, True, None)
        return partial(_in_c(), *given)
