"""What importing ``theano`` changes for the whole process, since old programs cannot do without."""

import sys
from functools import partial, wraps
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Op, Variable
from pytensor.scalar.basic import GE, GT, LE, LT
from pytensor.tensor.variable import TensorVariable

from toolkit.bridge.mode import mode
from toolkit.graph.nodes import is_made_by, retyped
from toolkit.tracing import current

RECURSION_LIMIT = 50_000  # as Theano set it, for pickles of deep graphs


def _patch_variables() -> None:
    refuse: Any = TensorVariable.__bool__
    evaluate = Variable.eval

    def is_true(x: Any) -> bool:
        """As in ``if mask:``. A comparison stays an error, as does any symbol in a Module."""
        is_comparison = any(is_made_by(x, kind) for kind in (LT, LE, GT, GE))
        return bool(refuse(x)) if is_comparison or current() else True

    def set_update(x: Any, value: Any) -> None:
        x._default_update = (
            None if value is None else retyped(x.type.filter_variable(value), x.type)
        )

    patches = {
        (TensorVariable, "__bool__"): is_true,
        (TensorVariable, "reshape"): lambda x, shape, ndim=None: pt.reshape(x, shape, ndim=ndim),
        (Variable, "eval"): wraps(evaluate)(
            lambda *given, **named: partial(evaluate, mode=mode())(*given, **named)
        ),
        (SharedVariable, "default_update"): property(lambda x: x._default_update, set_update),
    }
    for (owner, name), value in patches.items():
        setattr(owner, name, value)


def _patch_ops() -> None:
    """A new op's `grad` or `L_op` must come before the gradient of the op that it derives from."""

    def adopt(cls: Any, /, **settings: Any) -> None:
        own = vars(cls)
        if "pullback" not in own and "L_op" in own:
            cls.pullback = own["L_op"]
        elif "pullback" not in own and "grad" in own:
            cls.pullback = lambda op, inputs, _, douts: op.grad(inputs, douts)
        earlier(cls, **settings)

    found = vars(Op).get("__init_subclass__")
    earlier = (
        found.__func__ if found else lambda cls, **own: super(Op, cls).__init_subclass__(**own)
    )
    setattr(Op, "__init_subclass__", classmethod(adopt))  # noqa: B010


def _patch_linspace() -> None:
    """Its count could once be a float, as it is in Lasagne's spline transformer."""
    linspace = np.linspace

    @wraps(linspace)
    def lenient(start: Any, stop: Any, num: Any = 50, *more: Any, **named: Any) -> Any:
        return linspace(start, stop, int(num), *more, **named)

    vars(np)["linspace"] = lenient


def apply() -> None:
    _patch_linspace()
    _patch_variables()
    _patch_ops()
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
