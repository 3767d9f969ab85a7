"""Lets Python handle Ctrl-C, and run other threads, at each step of a scan that PyTensor runs.

Python does both whenever it enters a function of its own, so the body calls an empty one.
"""

from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

from pytensor.graph import Apply, Op

from toolkit.graph import internals
from toolkit.graph.nodes import Symbol


def _nothing() -> None:
    pass


class Pause(Op):
    """The identity, by way of Python."""

    __props__ = ()
    view_map = {0: [0]}  # noqa: RUF012

    def make_node(self, x: Symbol) -> Apply:
        return Apply(self, [x], [x.type()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = inputs[0]

    def make_thunk(self, node: Apply, *storage: Any, impl: str | None = None, **named: Any) -> Any:
        return self.make_py_thunk(node, *storage, **named)


@cache
def _register_with_numba() -> None:
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        python = context.get_python_api(builder)

        def checked(result: Any) -> Any:
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                context.call_conv.return_exc(builder)
            return result

        kept = cgutils.add_global_variable(builder.module, python.pyobj, "nothing")
        kept.initializer, kept.linkage = python.pyobj(None), "internal"
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(kept))):
            builder.store(checked(python.unserialize(python.serialize_object(_nothing))), kept)
        python.decref(checked(python.call_function_objargs(builder.load(kept), [])))

    names = {"enter_python": intrinsic(lambda typing: (types.void(), emit))}
    source = "def pause(x):\n    enter_python()\n    return x"
    key = sha256(Path(__file__).read_bytes()).hexdigest()
    internals.register_numba(
        Pause, lambda op, **_: (internals.numba_function(source, "pause", names), key)
    )


def paused(linker: str, results: list[Symbol]) -> list[Symbol]:
    """The results of a scan's body, with a pause before the last."""
    if linker == "numba":
        _register_with_numba()
    return [*results[:-1], Pause()(results[-1])]
