"""Parameters and buffers: shared variables that compiled functions update in place."""

import copy
import math
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from pytensor.compile.ops import view_op
from pytensor.graph import Apply
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorVariable

from toolkit.graph import internals
from toolkit.graph.nodes import is_symbol
from toolkit.graph.storage import CountingContainer, changing, lend
from toolkit.graph.tree import to_array
from toolkit.kernels.arena import ALIGNMENT
from toolkit.state.numbers import Numbers, is_in_symbolic_code
from toolkit.state.touched import TouchedRows, zero_rows
from toolkit.support import arguments, frames


def _zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that start on a cache line. They take no memory until they are written."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(nbytes + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + nbytes].view(dtype).reshape(shape)


def _own_copy(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    result = _zeros(array.shape, dtype)
    if any(array.strides) or array.any():  # broadcast zeros need no copy
        result[...] = array
    return result


class State(Numbers, TensorSharedVariable):
    """A shared variable of fixed shape, whose array stays where it is."""

    is_lazy = False  # whether it is empty until its layer has learnt its sizes
    may_be_missing = False  # from a state dict that is loaded

    def __init__(self, array: np.ndarray, dtype: DTypeLike, name: str | None) -> None:
        array = _own_copy(array, dtype)
        type_ = TensorType(array.dtype.name, array.shape)
        container = CountingContainer(type_, [array], strict=True, name=name)
        super().__init__(type_, None, None, container=container, name=name)  # type: ignore[call-arg]
        self.follows_model = array.dtype.kind == "f"  # when the model's dtype is switched
        self.was_assigned = False
        if isinstance(self, GradientBuffer):  # which is cleared too often for that to be counted
            lend(self)

    @property
    def array(self) -> np.ndarray:
        """The live value, not a copy. Nothing that is computed from it is kept from then on."""
        lend(self)
        return self._on_host()

    @property
    def readable(self) -> np.ndarray:
        """The live value, to read."""
        view: np.ndarray = internals.shared_value(self)
        return view

    def _on_host(self) -> np.ndarray:
        """If the value is on JAX's device, it comes back from there."""
        cell = internals.storage_of(self)
        if type(cell[0]) is not np.ndarray:
            cell[0] = _own_copy(np.asarray(cell[0]), self.dtype)
        array: np.ndarray = cell[0]
        return array

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray:
        """Returns a copy of the value or, if `borrow`, the live array."""
        return self.array if borrow else np.array(internals.storage_of(self)[0])

    @property
    def data(self) -> Any:
        """Assigning to it calls `set_value`. It cannot be read, so use `numpy` for that."""
        raise AttributeError(
            f"cannot read {type(self).__name__}.data; p.numpy() gives the numbers, and "
            "p.set_value(array) or tk.init.normal_(p) changes them"
        )

    @data.setter
    def data(self, value: ArrayLike) -> None:
        self.set_value(value)

    def converted(self, value: ArrayLike, label: str | None = None) -> np.ndarray:
        """`value` as an array that fits this variable."""
        label = label or self.name or type(self).__name__
        array = to_array(value)
        if array.shape != self.type.shape:
            raise ValueError(f"{label}: expected shape {self.type.shape}, got {array.shape}")
        with np.errstate(all="ignore"):
            result = array.astype(self.dtype, copy=False)
        if result.dtype.kind != "f" and not np.array_equal(result, array):
            raise TypeError(
                f"{label}: expected values that {self.dtype} can hold, got {array.dtype}"
            )
        return result

    def set_value(self, new_value: ArrayLike, borrow: bool = False) -> None:
        """Copies in a value of the same shape, whatever `borrow` says."""
        self.write(self.converted(new_value))
        self.was_assigned = True

    def write(self, value: np.ndarray) -> None:
        """Copies in a value that fits."""
        with changing(self):
            self._on_host()[...] = value

    def switch_dtype(self, dtype: str) -> None:
        if dtype != self.dtype:
            internals.retype(self, _own_copy(self.readable, dtype))

    def resize(self, value: np.ndarray) -> None:
        """Takes a value of another shape. An empty one makes it lazy."""
        with changing(self):
            internals.retype(self, _own_copy(value, self.dtype))
        self.is_lazy = not value.size

    def successor(self, value: np.ndarray) -> Any:
        """A new variable like this one, with a copy of another value."""
        twin: Any = _restore(type(self), value.astype(self.dtype, copy=False), self.name)
        vars(twin).update(self.__reduce__()[2])
        return twin

    def clone(self, **kwargs: Any) -> Any:
        return internals.alias(self, kwargs.get("name", self.name))

    def __reduce__(self) -> tuple[Any, ...]:
        own = {k: v for k, v in vars(self).items() if k not in internals.SHARED_FIELDS}
        return _restore, (type(self), self.readable, self.name), own

    def __copy__(self) -> Any:
        return copy.deepcopy(self)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{self.name or type(self).__name__}({self.dtype}, shape={self.type.shape})"


def _restore(cls: type[State], array: np.ndarray, name: str | None) -> State:
    state = cls.__new__(cls)
    State.__init__(state, array, array.dtype, name)
    return state


class Buffer(State):
    """An array that is saved with a module, but not trained.

    Use it directly in expressions, for running statistics or for a setting that should change
    without a new compile. `get_value` reads it and `set_value` writes it. Its shape is fixed.

    Parameters
    ----------
    array : array_like
        The first value, which is copied. Floats become float32, and follow `Module.astype`.
    dtype : optional
        A dtype to keep instead, whatever the model's is.
    persistent : bool
        Whether it is part of `Module.state_dict`.
    """

    def __init__(
        self,
        array: ArrayLike,
        *,
        dtype: DTypeLike | None = None,
        persistent: bool = True,
        name: str | None = None,
    ) -> None:
        array = to_array(array)
        default = "float32" if array.dtype.kind == "f" else array.dtype.name
        super().__init__(array, default if dtype is None else dtype, name)
        self.follows_model &= dtype is None
        self.persistent = persistent


class GradientBuffer(Buffer):
    """A parameter's accumulated gradient."""

    was_missed = False  # whether the last loss did not depend on the parameter

    share: Any = None  # how much the batches count that have been added since it was cleared

    touched: TouchedRows | None = None  # of a sparse parameter's

    def _on_host(self) -> np.ndarray:
        if self.touched:
            self.touched.may_miss_some = True  # whoever asks may write anywhere
        return super()._on_host()

    def rows(self) -> np.ndarray:
        """For a sparse parameter, the rows that have got a gradient. Some may come twice."""
        assert self.touched
        if self.touched.may_miss_some:
            self.touched.search(self.readable)
        return self.touched.indices()

    def note_rows(self, indices: np.ndarray) -> None:
        assert self.touched
        self.touched.add(indices)

    def clear(self) -> None:
        cell, self.share = internals.storage_of(self), None
        if type(cell[0]) is not np.ndarray:  # nothing needs to come back from a device
            cell[0] = _zeros(self.type.shape, self.dtype)
        elif self.touched:
            zero_rows(cell[0], self.rows())
        else:
            cell[0].fill(0)
        if self.touched:
            self.touched = TouchedRows(self.touched.length)

    @property
    def is_absent(self) -> bool:
        """Whether optimizers should leave the parameter alone, even with decay or momentum."""
        return self.was_missed and not (self.rows().size if self.touched else self.array.any())


class Lineage:
    """What a parameter shares with its successors in new models. Optimizer state belongs to it."""


class Parameter(State):
    """An array that training updates. Assign it to an attribute of a `Module`.

    It is a symbol, so use it directly in expressions. `numpy` gives a copy of its value, and
    `set_value` changes it. ``p.type.shape`` is its shape as a tuple, while ``p.shape`` is symbolic.
    ``p.grad`` is a buffer of the same shape, which holds the accumulated gradient.

    Parameters
    ----------
    array : array_like
        The first value, which is copied as float32.
    trainable : bool
        Whether it gets gradients and updates. Can be changed at any time.
    sparse : bool
        Whether it is a table of which a step updates only the rows that were looked up, as by
        ``table[indices]``. Can be changed at any time.
    requires_grad : bool
        PyTorch's name for `trainable`.

    Examples
    --------
    >>> p = Parameter([[1.0, 2.0, 3.0]])
    >>> p.numel(), p.numpy(), p.type.shape
    (3, array([[1., 2., 3.]], dtype=float32), (1, 3))
    """

    def __init__(
        self,
        array: ArrayLike,
        trainable: bool = True,
        *,
        sparse: bool = False,
        name: str | None = None,
        requires_grad: bool = True,
    ) -> None:
        super().__init__(to_array(array), "float32", name)
        trainable = trainable and requires_grad
        self.grad = GradientBuffer(np.broadcast_to(np.float32(0), self.type.shape))
        self.flags: list[Any] = [bool(trainable)]  # a list, so that caches can watch it cheaply
        self.lineage = Lineage()
        self.sparse = sparse

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "grad" or isinstance(value, State):
            super().__setattr__(name, value)
        elif value is None:
            self.grad.clear()
        elif is_symbol(value):
            raise TypeError("Parameter: expected an array for grad; compute with p.grad.numpy()")
        else:
            self.grad.set_value(value)

    def get_value(self, borrow: bool = False, return_internal_type: bool = False) -> np.ndarray:
        """Returns a copy of the value or, if `borrow`, the live array."""
        if is_in_symbolic_code() and frames.is_users(sys._getframe(1)):
            arguments.warn(
                "in symbolic code get_value() gives a constant, which gets no gradient and misses "
                "later changes; use the parameter itself, or p.type.shape for its shape"
            )
        return super().get_value(borrow)

    def __iadd__(self, other: Any) -> Any:
        return self._rebound(self + other)

    def __isub__(self, other: Any) -> Any:
        return self._rebound(self - other)

    def __imul__(self, other: Any) -> Any:
        return self._rebound(self * other)

    def __itruediv__(self, other: Any) -> Any:
        return self._rebound(self / other)

    def _rebound(self, result: Any) -> Any:
        if not is_in_symbolic_code() and frames.is_users(sys._getframe(2)):
            arguments.warn(
                "an operator such as -= makes a new symbol, and leaves the parameter as it is; "
                "write p.set_value(p.numpy() - step) to change it"
            )
        return result

    def resize(self, value: np.ndarray) -> None:
        super().resize(value)
        self.grad.resize(np.broadcast_to(np.float32(0), value.shape))

    def successor(self, value: np.ndarray) -> Any:
        twin = super().successor(value)
        twin.grad = self.grad.successor(
            np.broadcast_to(self.readable.dtype.type(0), self.type.shape)
        )
        twin.grad.share = None
        twin.flags = list(self.flags)
        twin.grad.touched = TouchedRows(len(self.readable)) if self.sparse else None
        return twin

    @property
    def trainable(self) -> bool:
        """Whether it gets gradients and updates."""
        return bool(self.flags[0])

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.flags[0] = bool(value)

    requires_grad = trainable

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `trainable`, and returns this parameter."""
        self.trainable = requires_grad
        return self

    @property
    def sparse(self) -> bool:
        """Whether a step updates only the rows that were looked up."""
        return self.grad.touched is not None

    @sparse.setter
    def sparse(self, value: bool) -> None:
        if value and not self.ndim:
            raise ValueError("Parameter: expected rows in a sparse parameter, got shape ()")
        if bool(value) != self.sparse:
            self.grad.touched = TouchedRows(len(self.readable), True) if value else None
            self.flags[1:] = ["sparse"] if value else []

    def switch_dtype(self, dtype: str) -> None:
        super().switch_dtype(dtype)
        self.grad.switch_dtype(dtype)


class Derived(TensorVariable[Any, Any]):
    """A symbol that stands for a parameter, in a module made inside a symbolic function."""

    source: Parameter

    @classmethod
    def of(cls, value: Any, like: "Parameter | Derived") -> "Derived":
        derived = cls(value.type, None)
        Apply(view_op, [value], [derived])
        derived.source = like.source if isinstance(like, Derived) else like
        return derived

    @property
    def trainable(self) -> bool:
        return self.source.trainable

    @property
    def lineage(self) -> Lineage:
        return self.source.lineage

    def successor(self, value: np.ndarray) -> Any:
        return self.source.successor(value)

    def clone(self, **kwargs: Any) -> Any:
        return self.type(self.name)
