"""Products and reductions."""

import numpy as np
from pytensor.graph import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot, Max, Sum

from toolkit.backends.native.forms.table import FORMS, Native, broadcast, keeps_dtype
from toolkit.kernels.algebra import contract, maximum_over, sum_over
from toolkit.kernels.array import Array
from toolkit.kernels.build import REAL_DTYPES
from toolkit.kernels.plan import Plan


def _is_real(node: Apply) -> bool:
    return node.outputs[0].dtype in REAL_DTYPES and keeps_dtype(node)


@FORMS.register(Sum, Max, when=_is_real)
@Native
def _reduce(plan: Plan, node: Apply, x: Array) -> list[Array]:
    reduce = sum_over if isinstance(node.op, Sum) else maximum_over
    return [reduce(plan, x, range(x.ndim) if node.op.axis is None else node.op.axis)]


@FORMS.register(Dot, when=_is_real)
@FORMS.register(Blockwise, when=lambda node: isinstance(node.op.core_op, Dot) and _is_real(node))
@Native
def _matmul(plan: Plan, node: Apply, a: Array, b: Array) -> list[Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = broadcast(node.inputs[0], a, batch + a.shape[-2:])
    c = plan.empty((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if all(node.inputs[1].type.broadcastable[:-2]):
        contract(plan, c, a, b.take(*[0] * len(batch)), 0, 1)
    else:
        contract(plan, c, a, broadcast(node.inputs[1], b, batch + b.shape[-2:]), len(batch), 1)
    return [c]
