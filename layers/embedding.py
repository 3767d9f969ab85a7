"""Tables of vectors: for tokens, and for positions in a sequence."""

from typing import Any, Self

import numpy as np
import pytensor.tensor as pt

from toolkit import init
from toolkit.functional.bags import MODES, embedding_bag
from toolkit.functional.dense import embedding
from toolkit.graph.nodes import Symbol
from toolkit.graph.tree import to_array
from toolkit.layers._common import Init, initial_value
from toolkit.modules.module import Module
from toolkit.ops import checks
from toolkit.state.variables import Parameter
from toolkit.support import arguments
from toolkit.tracing.operands import double, floating, rounded_for, tensor


class Embedding(Module):
    """A learnt table with one vector for each index, such as a token.

    It computes ``weight[x]``. The input has any shape, and holds whole numbers from 0 to
    ``num_embeddings - 1``. The output is ``(*x.shape, embedding_dim)``. The state dict holds
    ``weight``, of shape ``(num_embeddings, embedding_dim)``.

    Parameters
    ----------
    padding_idx : int, optional
        A row that gets no gradient. It starts as zeros, unless `weight_init` is an array.
    sparse : bool
        Whether a training step updates only the rows that were looked up, so that its cost does not
        grow with the table.
    weight_init : initialiser, number or array
        The first values, by default from a standard normal distribution.

    Examples
    --------
    >>> Embedding(5, 2, padding_idx=0).forward([[0, 3]])[0, 0]
    array([0., 0.], dtype=float32)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        weight_init: Init = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = count = arguments.whole(self, "num_embeddings", num_embeddings)
        self.embedding_dim = arguments.whole(self, "embedding_dim", embedding_dim)
        self.padding_idx = padding_idx
        weight = initial_value(self, (count, embedding_dim), weight_init, init.normal()).copy()
        if padding_idx is not None:
            if arguments.whole(self, "padding_idx", padding_idx, -count) >= count:
                raise ValueError(
                    f"{type(self).__name__}: expected padding_idx below {count}, got {padding_idx}"
                )
            self.padding_idx = padding_idx % count
            if np.ndim(weight_init) == 0:  # type: ignore[arg-type]
                weight[padding_idx] = 0
        self.weight = Parameter(weight, sparse=sparse)

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, **settings: Any) -> Self:
        """Makes a layer from a copy of a ``(num_embeddings, embedding_dim)`` matrix.

        The weight is not trained unless `freeze` is False. `settings` go to the constructor.
        """
        if (table := to_array(embeddings)).ndim != 2:
            raise ValueError(f"{cls.__name__}: expected a matrix, got shape {table.shape}")
        layer = cls(*table.shape, weight_init=table, **settings)
        return layer.freeze() if freeze else layer

    @property
    def sparse(self) -> bool:
        """Whether a step updates only the rows that were looked up. A new weight inherits this."""
        return getattr(vars(self).get("weight"), "sparse", False)

    @sparse.setter
    def sparse(self, value: bool) -> None:
        self.weight.sparse = value

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and self.sparse and isinstance(value, Parameter):
            value.sparse = True
        super().__setattr__(name, value)

    def symb_forward(self, x: Symbol) -> Symbol:
        return embedding(x, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        padding = f", padding_idx={self.padding_idx}" * (self.padding_idx is not None)
        return (
            f"{self.num_embeddings}, {self.embedding_dim}{padding}{', sparse=True' * self.sparse}"
        )


class EmbeddingBag(Embedding):
    """Looks up bags of rows in a learnt table, and gives the sum, mean or maximum of each bag.

    Call it as ``layer(x, offsets, per_sample_weights)``, or with those in one tuple. The input is
    either ``(bags, length)``, with a bag of indices in each row, or a vector of all the indices, in
    which case the vector `offsets` says where each bag starts. The output is
    ``(bags, embedding_dim)``, with zeros for an empty bag. `per_sample_weights` has the input's
    shape and scales each row, which needs ``mode="sum"``.

    The state dict holds ``weight``, of shape ``(num_embeddings, embedding_dim)``. `sparse` and
    `weight_init` are as for `Embedding`.

    Parameters
    ----------
    mode : {"sum", "mean", "max"}
        How the rows of a bag are combined, feature by feature.
    include_last_offset : bool
        Whether `offsets` has one more entry at its end, the length of the input.
    padding_idx : int, optional
        An index that is left out of every bag, and is not counted in a mean.

    Examples
    --------
    >>> bag = EmbeddingBag(3, 1, mode="sum", weight_init=np.array([[1], [10], [100]]))
    >>> bag.forward([0, 1, 2, 2], offsets=[0, 2, 2]).ravel()
    array([ 11.,   0., 200.], dtype=float32)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        weight_init: Init = None,
    ) -> None:
        self.mode = arguments.one_of(self, "mode", mode, MODES)
        self.include_last_offset = bool(include_last_offset)
        super().__init__(
            num_embeddings, embedding_dim, padding_idx, sparse=sparse, weight_init=weight_init
        )

    def symb_forward(self, x: Any, offsets: Any = None, per_sample_weights: Any = None) -> Symbol:
        is_packed = isinstance(x, tuple) and offsets is None and per_sample_weights is None
        if is_packed and len(x) in (2, 3):
            x, offsets, per_sample_weights = (*x, None)[:3]
        return embedding_bag(
            x,
            self.weight,
            offsets,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


class _Positions(Module):
    def __init__(self, dim: int, base: float = 10000.0) -> None:
        super().__init__()
        self.dim = arguments.whole(self, "dim", dim, 2)
        self.base = arguments.number(self, "base", base, 1)
        if dim % 2:
            raise ValueError(f"{type(self).__name__}: expected an even dim, got {dim}")

    def _prepare(self, x: Symbol, offset: Any) -> tuple[Symbol, Symbol, Symbol]:
        """The checked input, and the sines and cosines as ``(time, dim / 2)``."""
        (x,), offset = floating(x), tensor(offset)
        message = f"expected input of shape (..., time, {self.dim}), got {{0}}"
        x = checks.require_length(x, -1, self.dim, message, x.ndim > 1)
        checks.require(offset, offset.ndim == 0, "expected one number for offset, got shape {0}")
        rates = self.base ** -(np.arange(0, self.dim, 2) / self.dim)
        angles = double(pt.arange(checks.length(x, -2), dtype="int64") + offset)[:, None] * rates
        return x, rounded_for(pt.sin(angles), x), rounded_for(pt.cos(angles), x)

    def _interleave(self, even: Symbol, odd: Symbol) -> Symbol:
        return pt.stack([even, odd], axis=-1).reshape((*checks.lengths(even)[:-1], self.dim))

    def extra_repr(self) -> str:
        return f"{self.dim}, base={self.base}"


class SinusoidalPositions(_Positions):
    """Adds fixed sine waves to a sequence, so that later layers can tell its positions apart.

    At time t, features 2i and 2i + 1 get the sine and the cosine of ``t / base^(2i / dim)``. The
    input is ``(..., time, dim)``, of any length and with an even `dim`, and the output has the same
    shape. In ``layer(x, offset)``, t starts at `offset`, by default 0. It has no parameters.
    """

    def symb_forward(self, x: Symbol, offset: Any = 0) -> Symbol:
        x, sines, cosines = self._prepare(x, offset)
        return x + self._interleave(sines, cosines)


class RotaryPositions(_Positions):
    """Rotates pairs of features by an angle that grows with their position in a sequence.

    At time t, pair i turns by ``t / base^(2i / dim)``. Pair i is the features i and ``i + dim / 2``
    or, if `interleaved`, 2i and 2i + 1. The input is ``(..., time, dim)``, and the output has the
    same shape. In ``layer(x, offset)``, t starts at `offset`, by default 0. It has no parameters.

    Attention layers take one as `rotary`, with `dim` the size of one head.
    """

    def __init__(self, dim: int, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__(dim, base)
        self.interleaved = bool(interleaved)

    def symb_forward(self, x: Symbol, offset: Any = 0) -> Symbol:
        x, sines, cosines = self._prepare(x, offset)
        half = self.dim // 2
        a, b = (x[..., ::2], x[..., 1::2]) if self.interleaved else (x[..., :half], x[..., half:])
        a, b = a * cosines - b * sines, a * sines + b * cosines
        return self._interleave(a, b) if self.interleaved else pt.concatenate([a, b], axis=-1)
