"""Tells arrays from batches, among all that `fit`, `evaluate` and `predict` take as data."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

from toolkit.data import Batches
from toolkit.graph import tree
from toolkit.state.members import Holder
from toolkit.support import world


def as_arrays(data: Any, targets: Any) -> tuple[Any, ...] | None:
    """The arrays to cut into batches, or None if `data` is made of batches already."""
    if isinstance(data, str | bytes | Holder) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise TypeError(
            f"expected arrays or an iterable of batches as data, got {type(data).__name__}"
        )
    if targets is not None:
        if isinstance(data, Batches | Iterator):
            raise TypeError("expected no targets beside batches, which bring their own")
        return data, targets
    if isinstance(data, tuple):
        return data
    is_array = hasattr(data, "shape") or tree.is_list_of_numbers(data)
    return (data,) if is_array or isinstance(data, Mapping) else None


def refuse_other_columns(arrays: Any, validation: Any) -> None:
    """Columns count by position, so tables that name them in another order are a mistake."""
    if isinstance(validation, tuple):
        nests = (tree.leaves_by_path(nest, True).values() for nest in (arrays, validation))
        for pair in zip(*nests, strict=False):
            own, other = (list(getattr(x, "columns", ())) for x in pair)
            if own and other and own != other:
                raise ValueError(f"fit: the columns are {own}, but the validation data's {other}")


def in_order(data: Any, targets: Any, batch_size: int) -> Iterable[Any]:
    arrays = as_arrays(data, targets)
    return whole(data) if arrays is None else Batches(*arrays, batch_size=batch_size, shard=False)


def whole(batches: Any) -> Any:
    """All rows on every rank, so that one may predict or evaluate without the others."""
    if isinstance(batches, Batches) and batches.shard and world.current.size > 1:
        batches = copy.copy(batches)
        batches.shard, batches.shuffle = False, False
    return batches


def in_step(batches: Iterable[Any]) -> Iterable[Any]:
    """Ends the ranks' own iterables together, with the shortest."""
    return batches if world.current.size == 1 else _while_all_have_one(batches)


def _while_all_have_one(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        if not all(world.current.gather(True)):
            return
        yield batch
    world.current.gather(False)


def arguments_of(batch: Any) -> tuple[Any, ...]:
    """What to call a step with. A list, as PyTorch's loaders give, counts as a tuple."""
    if isinstance(batch, tuple):
        return batch
    is_several = isinstance(batch, list) and not tree.is_list_of_numbers(batch)
    return tuple(batch) if is_several else (batch,)


class Feed:
    """The batches of each epoch, from the start or from where an earlier run stopped."""

    def __init__(self, batches: Any, epochs: int, steps_per_epoch: int | None) -> None:
        self._batches, self._limit = batches, steps_per_epoch
        self._is_one_shot = isinstance(batches, Iterator)
        self._keeps_state = hasattr(batches, "load_state_dict")
        self._skipped = self._drawn = 0
        if self._is_one_shot and epochs > 1 and not steps_per_epoch:
            raise ValueError(
                "a generator is used up after one epoch; pass a list or data.Batches, or set "
                "steps_per_epoch"
            )

    @property
    def length(self) -> int | None:
        lengths = [len(self._batches)] if isinstance(self._batches, Sized) else []
        return min(filter(None, [*lengths, self._limit]), default=None)

    def epoch(self, done: int) -> Iterator[Any]:
        """The rest of an epoch of which `done` steps have been taken."""
        skipped, self._skipped = self._skipped, 0
        self._drawn = self._drawn if self._is_one_shot else done
        stop = self._limit and skipped + max(0, self._limit - done)
        for batch in in_step(islice(self._batches, skipped, stop)):
            self._drawn += 1
            yield batch
        if not self._is_one_shot:
            self._drawn = 0

    def state_dict(self) -> dict[str, Any]:
        """The source's own state or, without one, how many batches to skip to get here again."""
        if self._keeps_state:
            return {"source": self._batches.state_dict(), "skip": 0, "is_between": not self._drawn}
        return {"source": None, "skip": self._drawn}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._keeps_state != (state["source"] is not None):
            raise ValueError("it was trained on another kind of data")
        if self._keeps_state:
            source = state["source"]
            if isinstance(self._batches, Batches) and state["is_between"] and source["position"]:
                source = source | {"epoch": source["epoch"] + 1, "position": 0}  # it was cut short
            self._batches.load_state_dict(source)
        self._skipped = self._drawn = state["skip"]
