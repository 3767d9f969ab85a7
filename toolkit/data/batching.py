"""Seeded batching, splitting and padding."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from toolkit.data import rows
from toolkit.graph import tree
from toolkit.support import arguments, world
from toolkit.tracing import stream

FEWEST_ROWS = 2  # that BatchNorm can train on


def chosen_seed(owner: object, seed: int | None) -> int:
    if seed is None:
        return int(stream.host_generator().integers(2**63))
    return arguments.whole(owner, "seed", seed, 0)


def _indexable(_: tree.Path, leaf: Any) -> Any:
    if rows.is_pandas(leaf):
        return rows.numeric(leaf)
    return leaf if hasattr(leaf, "shape") else np.asarray(leaf)


class Batches:
    """Cuts arrays into batches along their first axis. Each loop over it is one epoch.

    Parameters
    ----------
    *arrays : arrays, memory-mapped arrays, DataFrames, or tuples or dicts of those
        All have the same number of rows. A batch is a tuple with ``batch_size`` rows of each, or
        just those rows if there is only one array.
    shuffle : bool
        Whether each epoch has an order of its own, which depends only on `seed` and its number.
    seed : int, optional
        By default it follows `toolkit.seed`.
    drop_last : bool
        Whether to leave out a last batch that is not full.
    min_rows : int
        A last batch with fewer rows joins the one before it.
    transform : function, optional
        Gets the parts of each batch, and returns what to yield instead.
    shard : bool
        In distributed training, whether each process gets only its own rows of every batch. They
        must all hold the same arrays then.

    Examples
    --------
    >>> [batch.tolist() for batch in Batches([1, 2, 3, 4, 5], batch_size=2)]
    [[1, 2], [3, 4], [5]]
    """

    def __init__(
        self,
        *arrays: Any,
        batch_size: int,
        shuffle: bool = False,
        seed: int | None = None,
        drop_last: bool = False,
        min_rows: int = 1,
        transform: Callable[..., Any] | None = None,
        shard: bool = True,
    ) -> None:
        nest = tree.map_with_paths(_indexable, arrays, lists_are_arrays=True)
        self.rows, self.epoch = rows.count_rows(nest), 0
        self._readers = tree.map_with_paths(lambda _, leaf: rows.reader(leaf), nest)
        self._size = arguments.whole(self, "batch_size", batch_size)
        self._least = arguments.whole(self, "min_rows", min_rows)
        self.shuffle, self._drop_last, self._transform = bool(shuffle), bool(drop_last), transform
        self._seed = chosen_seed(self, seed) if shuffle else 0
        self.shard, self._position, self._is_resumed = bool(shard), 0, False

    @property
    def _world(self) -> world.World:
        return world.current if self.shard else world.World()

    def _agree(self) -> None:
        """Takes rank 0's order, and makes sure that every rank will have rows in every batch."""
        ranks = self._world.gather((self.rows, self._seed))
        counts, self._seed = [count for count, _ in ranks], ranks[0][1]
        if len(set(counts)) > 1:
            raise ValueError(
                f"Batches: the ranks hold {counts} rows; give all the same, or pass shard=False"
            )
        if 0 < (fewest := min(self._size, self.rows)) < len(ranks):
            raise ValueError(f"Batches: {fewest} rows at a time are too few for {len(ranks)} ranks")

    def _bounds(self, first: int) -> Iterable[tuple[int, int]]:
        end = self.rows - (self.rows - first) % self._size * self._drop_last
        starts = range(first, end, self._size)
        ranks = self._world.size
        least = self._least if ranks == 1 else max(self._least, FEWEST_ROWS) * ranks
        if len(starts) > 1 and end - starts[-1] < min(least, self._size):
            starts = starts[:-1]
        return pairwise([*starts, end])

    def __len__(self) -> int:
        return sum(1 for _ in self._bounds(0))

    def __iter__(self) -> Iterator[Any]:
        if self._position and not self._is_resumed:  # the last loop was left early
            self.epoch, self._position = self.epoch + 1, 0
        self._is_resumed = False
        self._agree()
        order, rank, ranks = None, self._world.rank, self._world.size
        if self.shuffle:
            order = np.random.default_rng([self._seed, self.epoch]).permutation(self.rows)
        is_flat = all(map(callable, self._readers))
        for start, stop in self._bounds(self._position):
            self._position = stop
            start, stop = (start + (stop - start) * i // ranks for i in (rank, rank + 1))
            chosen = slice(start, stop) if order is None else order[start:stop]
            parts = (
                tuple([read(chosen) for read in self._readers]) if is_flat else self._nest(chosen)
            )
            if self._transform:
                yield self._transform(*parts)
            else:
                yield parts if len(parts) > 1 else parts[0]
        self.epoch, self._position = self.epoch + 1, 0

    def _nest(self, chosen: Any) -> Any:
        return tree.map_with_paths(lambda _, read: read(chosen), self._readers)

    def state_dict(self) -> dict[str, int]:
        """Returns its seed, its epoch and its position after the last batch that it gave."""
        return {
            "rows": self.rows,
            "seed": self._seed,
            "epoch": self.epoch,
            "position": self._position,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next loop finish the epoch in which `state` was taken."""
        if state.keys() != self.state_dict().keys():
            raise ValueError(f"expected the state of Batches, got the entries {', '.join(state)}")
        if state["rows"] != self.rows:
            raise ValueError(
                f"the saved batches had {state['rows']} rows, but these have {self.rows}"
            )
        self._seed, self.epoch, self._position = state["seed"], state["epoch"], state["position"]
        self._is_resumed = True


def split(
    *arrays: Any, fraction: float = 0.2, seed: int | None = None, stratify: Any = None
) -> tuple[Any, Any]:
    """Splits arrays at random into two parts, such as a training set and a test set.

    Parameters
    ----------
    *arrays : arrays, DataFrames, or tuples or dicts of those
        All have the same number of rows. Memory-mapped arrays stay on disk.
    fraction : float
        The share of the rows to hold out.
    seed : int, optional
        By default it follows `toolkit.seed`.
    stratify : array, optional
        A label for each row. Each label then has the same share in both parts.

    Returns
    -------
    rest, held_out : tuple
        Each is a tuple like `arrays`, or one array if only one was given. Rows keep their order.

    Examples
    --------
    >>> (x, y), (x_test, y_test) = split(np.zeros((10, 3)), np.arange(10), fraction=0.3)
    >>> x.shape, y_test.shape
    ((7, 3), (3,))
    """
    count = rows.count_rows(arrays if stratify is None else (arrays, np.asarray(stratify)))
    held = round(count * arguments.number("split", "fraction", fraction, 0, 1))
    if not 0 < held < count:
        raise ValueError(f"split: a fraction of {fraction} of {count} rows leaves one part empty")
    seed = world.current.broadcast(chosen_seed("split", seed)) if seed is None else seed
    order = np.random.default_rng(chosen_seed("split", seed)).permutation(count)
    if stratify is not None:
        order = order[np.argsort(np.asarray(stratify)[order], kind="stable")]
    is_held = np.zeros(count, bool)
    is_held[order[((np.arange(held) + 0.5) * count / held).astype(int)]] = True

    def part(chosen: np.ndarray) -> Any:
        def take(_: tree.Path, leaf: Any) -> Any:
            if rows.is_mapped(leaf):
                return rows.Subset(leaf, chosen)
            return rows.reader(leaf if hasattr(leaf, "shape") else np.asarray(leaf))(chosen)

        nest = tree.map_with_paths(take, arrays, lists_are_arrays=True)
        return nest if len(arrays) > 1 else nest[0]

    return part(np.flatnonzero(~is_held)), part(np.flatnonzero(is_held))


def pad_sequences(
    sequences: Iterable[Any], value: float = 0, length: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Stacks sequences of different lengths into one array, padding them at the end.

    Parameters
    ----------
    sequences : iterable of arrays
        Each is ``(its_length, ...)``, and they agree on the later axes.
    value : number
        What the padding holds.
    length : int, optional
        The length of the time axis, by default that of the longest sequence. Longer ones are cut.

    Returns
    -------
    padded : array
        Of shape ``(batch, time, ...)``.
    lengths : array
        Of shape ``(batch,)``, as the recurrent layers take it.

    Examples
    --------
    >>> pad_sequences([[1, 2, 3], [4]])
    (array([[1, 2, 3],
           [4, 0, 0]]), array([3, 1]))
    """
    length = None if length is None else arguments.whole("pad_sequences", "length", length)
    arrays = [tree.to_array(sequence) for sequence in sequences]
    filled = [x for x in arrays if x.shape[:1] != (0,)] or arrays
    if len({x.shape[1:] for x in filled}) != 1 or not all(x.ndim for x in filled):
        shapes = list(dict.fromkeys(x.shape for x in arrays))[:5]
        raise ValueError(f"pad_sequences: expected sequences of like items, got shapes {shapes}")
    lengths = np.array([len(x[:length]) for x in arrays])
    dtype = np.result_type(*{x.dtype for x in filled}, value)
    padded = np.full((len(arrays), length or lengths.max(), *filled[0].shape[1:]), value, dtype)
    for row, array, count in zip(padded, arrays, lengths, strict=True):
        if count:
            row[:count] = array[:count]
    return padded, lengths
