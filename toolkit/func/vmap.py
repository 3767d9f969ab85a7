"""Mapping a function over an axis, and the derivatives that are gradients mapped over a basis."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import DTypeLike

from toolkit import tracing
from toolkit.compiler.batching import Batch
from toolkit.compiler.program import expand_at_once
from toolkit.func import module_trees
from toolkit.func.function import Function
from toolkit.func.grad import Transformed, Varied, WithRespectTo, grad
from toolkit.graph import tree
from toolkit.graph.loops import item_of
from toolkit.graph.nodes import Symbol, is_symbol
from toolkit.ops import checks
from toolkit.tracing import stream
from toolkit.tracing.operands import floating, tensor


def _in_all_lanes(
    outputs: Sequence[Symbol], mapped: Mapping[Symbol, Symbol], length: Any
) -> tuple[Batch, list[Symbol]]:
    """The outputs with their gradients spelt out, and the batch that has them for all lanes."""
    expanded, edge = expand_at_once(outputs, mapped)
    return Batch(expanded, mapped, length, edge), expanded


def _arrays_of(nest: Any) -> dict[tree.Path, Symbol]:
    found = module_trees.leaves(nest).items()
    return {path: _array(x) for path, x in found if not isinstance(x, str | bool)}


def _array(x: Any) -> Symbol:
    return tensor(np.asarray(x) if isinstance(x, list | np.generic) else x)


def _is_axis(value: Any) -> bool:
    return value is None or (isinstance(value, int | np.integer) and not isinstance(value, bool))


class _Mapped(Transformed):
    """The symbolic function behind `vmap`."""

    def __init__(self, f: Callable[..., Any], in_axes: Any) -> None:
        super().__init__(f, "map")
        self.in_axes = in_axes
        self._axes = {path: axis for path, axis, own in tree.walk(in_axes) if own is None}
        if not all(map(_is_axis, self._axes.values())):
            raise TypeError(f"vmap: expected in_axes to hold ints and None, got {in_axes!r}")

    def _axis_of(self, path: tree.Path) -> int | None:
        for count in range(len(path) + 1):
            if path[:count] in self._axes:
                axis: int | None = self._axes[path[:count]]
                return axis
        raise ValueError(
            f"in_axes={self.in_axes!r} has no entry for argument {module_trees.name_of(path)}"
        )

    def _stacks(self, inputs: tuple[Any, ...]) -> dict[tree.Path, Symbol]:
        """The mapped arrays, with that axis first and checked to have one length."""
        if isinstance(self.in_axes, tuple | list) and len(self.in_axes) != len(inputs):
            raise ValueError(
                f"expected {len(self.in_axes)} positional arguments, one for each of "
                f"in_axes={self.in_axes!r}, got {len(inputs)}"
            )
        stacks = {}
        for path, leaf in tree.leaves_by_path(inputs, lists_are_arrays=True).items():
            is_array = is_symbol(leaf) or (
                isinstance(leaf, np.ndarray | list | int | float) and not isinstance(leaf, bool)
            )
            if is_array and (axis := self._axis_of(path)) is not None:
                x, name = _array(leaf), module_trees.name_of(path)
                message = (
                    f"expected argument {name} to have an axis {axis} to map over, got shape "
                    "{0}; give it None in in_axes to pass it whole"
                )
                stacks[path] = pt.moveaxis(
                    checks.require(x, -x.ndim <= axis < x.ndim, message), axis, 0
                )
        if not stacks:
            raise ValueError("expected an array to map over among the positional arguments")
        lengths = [checks.length(x, 0) for x in stacks.values()]
        fits = checks.equal(lengths[1:], lengths[:-1])
        shown = " and ".join(f"{{{i + 1}}}" for i in range(len(stacks)))
        message = (
            f"expected the mapped axes to have one length, got shapes {shown} with those first"
        )
        return {
            path: checks.require(x, fits, message, *stacks.values()) for path, x in stacks.items()
        }

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        stacks, trace = self._stacks(inputs), tracing.current()
        items, lane = {path: item_of(x) for path, x in stacks.items()}, pt.lscalar("lane")
        length = next(iter(stacks.values())).shape[0]
        mapped = {items[path]: x for path, x in stacks.items()} | {
            lane: pt.arange(length, dtype="int64")
        }
        updates, losses = (trace.updates, trace.extra_losses) if trace else ({}, [])
        updates_before, losses_before = dict(updates), len(losses)
        if trace:
            trace.watch(self.f)
            trace.stand_ins.update((item, x[0]) for item, x in mapped.items())
        with stream.at_step(lane), tracing.body() as with_prints:
            result = self.f(*tree.map_with_paths(items.get, inputs, lists_are_arrays=True), **named)

        outputs = _arrays_of(result)
        changed = [x for x, new in updates.items() if new is not updates_before.get(x)]
        roots = [*with_prints([*outputs.values()]), *losses[losses_before:]]
        roots += map(updates.__getitem__, changed)
        batch, roots = _in_all_lanes(roots, mapped, length)
        values = iter(roots)
        stacked = {path: batch.stacked(next(values)) for path in outputs}
        losses[losses_before:] = [batch.stacked(next(values)) for _ in losses[losses_before:]]
        for x, new in zip(changed, values, strict=True):
            (new,), (differs,), _ = batch.lanes([new])
            updates[x] = new.mean(axis=0).astype(x.dtype) if differs else new
        return module_trees.replaced(result, stacked, keep_modules=False)


def vmap(f: Callable[..., Any], in_axes: Any = 0, *, dtype: DTypeLike | None = None) -> Function:
    """A function that applies `f` to each item along an axis, and stacks the results on axis 0.

    On arrays it compiles, as `function` does; on symbols it stays symbolic, so it nests. Dropout
    and ``toolkit.random`` draw anew for each item, and an update of state is the items' mean.

    Parameters
    ----------
    f : symbolic function
    in_axes : int, or a tuple with an int or None for each positional argument
        The axis to map over; None gives every item the whole argument. An entry may also be a
        nest like its argument. Modules and keyword arguments are never mapped.

    Examples
    --------
    >>> weigh = vmap(lambda row, w: (row * w).sum(), in_axes=(0, None))
    >>> weigh([[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0])
    array([21., 43.], dtype=float32)
    """
    return Function(_Mapped(f, in_axes), dtype)


class _Jacobian(WithRespectTo):
    """The symbolic function behind `jacobian`."""

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        result, varied, _ = self._run(inputs, named)
        blocks = {}
        for path, y in _arrays_of(result).items():
            own = [self._block(floating(y)[0], each) for each in varied]
            blocks[path] = own[0] if len(own) == 1 else tuple(own)
        return module_trees.replaced(result, blocks, keep_modules=False)

    def _block(self, y: Symbol, varied: Varied) -> Any:
        dout, shape = y.type(), checks.lengths(y)
        grads = varied.gradient(y, dout)
        rows, count = module_trees.leaves(grads), prod(shape)
        basis = pt.eye(count, dtype=y.dtype).reshape([count, *shape])
        batch, expanded = _in_all_lanes(list(rows.values()), {dout: basis}, count)
        stacks = dict(zip(rows, map(batch.stacked, expanded), strict=True))
        return module_trees.replaced(
            grads, {path: x.reshape([*shape, *checks.lengths(x)[1:]]) for path, x in stacks.items()}
        )


def jacobian(f: Callable[..., Any], *wrt: int | str, dtype: DTypeLike | None = None) -> Function:
    """Returns a function with the arguments of `f` that gives all its first derivatives.

    For an output y and an argument x, the result has the shape ``(*y.shape, *x.shape)``. `wrt`
    chooses the arguments, as for `grad`. If `f` has several outputs, the result is nested like
    those, with what `grad` would give in each place. It costs one gradient for each element of the
    output.

    Examples
    --------
    >>> jacobian(lambda x: x * x[0])([2.0, 3.0])
    array([[4., 0.],
           [3., 2.]], dtype=float32)
    """
    return Function(_Jacobian(f, wrt), dtype)


def hessian(f: Callable[..., Any], *wrt: int | str, dtype: DTypeLike | None = None) -> Function:
    """Returns a function that gives all second derivatives of the scalar function `f`.

    For an argument x, the result has the shape ``(*x.shape, *x.shape)``. It is the `jacobian` of
    the gradient, and `wrt` chooses the arguments as for `grad`.

    Examples
    --------
    >>> hessian(lambda x: x[0] ** 2 * x[1])([2.0, 3.0])
    array([[6., 4.],
           [4., 0.]], dtype=float32)
    """
    return jacobian(grad(f, *wrt), *wrt, dtype=dtype)
