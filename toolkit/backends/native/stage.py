"""The op through which the Numba and C backends call the kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pytensor.graph import Apply
from pytensor.link.c.op import COp
from pytensor.scalar import get_scalar_type

from toolkit.graph.nodes import Symbol

FRAME_TYPE = get_scalar_type("int64")

# The first words of runtime.c's `frame`.
PORT, PREPARE, RUN = range(3)

FAILURE = "a kernel stage failed"


@dataclass(frozen=True)
class Stage(COp):
    """Runs the next stage of the frame whose address is its first input, and passes that on.

    It writes the other inputs' addresses, shapes and strides to the frame's port, asks for the
    outputs' shapes, allocates them and runs. What the stage computes is the frame's business, so
    one compiled binding serves all models with inputs and outputs of the same ranks and dtypes.
    """

    is_first: bool
    export_types: tuple[Any, ...]

    def make_node(self, *inputs: Symbol) -> Apply:
        return Apply(self, inputs, [FRAME_TYPE(), *(type_() for type_ in self.export_types)])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError("stages run on the Numba and C backends")

    def __str__(self) -> str:
        return "Stage"

    def _prepare_arguments(self, node: Apply) -> str:
        imports = node.inputs[1:]
        return f"{int(self.is_first)}, {len(imports)}, {sum(2 * x.ndim for x in imports)}"

    def numba_source(self, node: Apply) -> str:
        """Python for Numba, in terms of the intrinsics of numba_binding.py."""
        imports = [f"x{i}" for i in range(node.nin - 1)]
        exports = [f"y{i}" for i in range(len(self.export_types))]
        fail = f"raise ValueError({FAILURE!r})"
        lines = [f"port = read(frame, {PORT})", f"key = port + {8 * len(imports)}"]
        for i, name in enumerate(imports):
            lines += [f"write_address(port, {i}, {name})", f"key = write_layout(key, {name})"]
        lines += [
            f"shapes = call(read(frame, {PREPARE}), (frame, {self._prepare_arguments(node)}))",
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

    def c_code(self, node: Apply, name: str, inputs: Any, outputs: Any, sub: Any) -> str:
        (frame, *imports), (frame_out, *exports) = inputs, outputs
        fail = f'{{ PyErr_SetString(PyExc_ValueError, "{FAILURE}"); {sub["fail"]}; }}'
        lines = [
            "typedef npy_int64 word;",
            f"word *frame = (word *){frame}, *port = (word *)frame[{PORT}];",
            f"word *key = port + {len(imports)}; npy_intp *shapes;",
        ]
        for i, (array, x) in enumerate(zip(imports, node.inputs[1:], strict=True)):
            lines.append(f"port[{i}] = (word)PyArray_DATA({array});")
            for part in ("DIM", "STRIDE"):
                lines += [f"*key++ = PyArray_{part}({array}, {axis});" for axis in range(x.ndim)]
        prepare = f"((npy_intp *(*)(word *, word, word, word))frame[{PREPARE}])"
        lines.append(f"if (!(shapes = {prepare}(frame, {self._prepare_arguments(node)}))) {fail}")
        for i, (array, type_) in enumerate(zip(exports, self.export_types, strict=True)):
            empty = f"PyArray_EMPTY({type_.ndim}, shapes, {np.dtype(type_.dtype).num}, 0)"
            lines += [
                f"Py_XDECREF({array});",
                f"if (!({array} = (PyArrayObject *){empty})) {{ {sub['fail']}; }}",
                f"port[{i}] = (word)PyArray_DATA({array}), shapes += {type_.ndim};",
            ]
        lines += [f"if (((word (*)(word *))frame[{RUN}])(frame)) {fail}", f"{frame_out} = {frame};"]
        return "\n".join(["{", *lines, "}"])

    def c_code_cache_version(self) -> tuple[int]:
        return (1,)  # PyTensor trusts this, not the code: raise it with every change to c_code
