"""Connectionist temporal classification."""

from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from toolkit.graph.nodes import Symbol, broadcast, next_state
from toolkit.modules.loss import Loss
from toolkit.ops import checks
from toolkit.support import arguments
from toolkit.tracing.operands import floating, tensor

# Stands for the logarithm of 0, at which gradients would be NaN.
IMPOSSIBLE = -1e30


def _counts(lengths: Any, name: str, batch: Any, most: Any, like: Symbol) -> Symbol:
    if lengths is None:
        return broadcast(pt.cast(most, "int64"), [batch])
    lengths = pt.stack(list(lengths)) if isinstance(lengths, tuple | list) else tensor(lengths)
    message = f"expected one of {name} for each sequence of the output {{1}}, got shape {{0}}"
    lengths = checks.require(lengths, checks.equal(checks.lengths(lengths), [batch]), message, like)
    message = f"expected whole {name} from 0 to {{1.last}}, got {{value}}"
    return checks.require_indices(lengths, most + 1, message)


def _in_rows(labels: Symbol, counts: Symbol) -> Symbol:
    """From all sequences' labels in one vector to a row for each, padded with any value."""
    message = "expected as many labels as target_lengths add up to, got shape {0}"
    labels = checks.require(labels, pt.eq(counts.sum(), labels.shape[0]), message)
    places = (counts.cumsum() - counts)[:, None] + pt.arange(counts.max(), dtype="int64")
    return pt.concatenate([labels, pt.zeros(1, labels.dtype)])[pt.minimum(places, labels.shape[0])]


def _log_sum(*terms: Symbol) -> Symbol:
    """Stable as it stands, since `pytensor.grad` differentiates what is written."""
    top = disconnected_grad(reduce(pt.maximum, terms))
    return top + pt.log(pt.add(*(pt.exp(term - top) for term in terms)))


class CTC(Loss):
    """Connectionist temporal classification, for labels that are not aligned with the input.

    A path has one class at each time step, and stands for the labels that remain after merging
    repeats and removing blanks. A sequence's loss is minus the logarithm of the total probability
    of the paths that stand for its target.

    Call it as ``loss(log_probs, targets, input_lengths, target_lengths)``. In training, the target
    is the tuple of the last three.

    - `log_probs` is ``(batch, time, classes)``, as from `functional.log_softmax`.
    - `targets` is ``(batch, longest)``, padded with any value. It may also be one vector of all the
      labels, which is slower and does not run on JAX.
    - `input_lengths` and `target_lengths` are ``(batch,)``. If left out, they count as full.
    - The unreduced result is ``(batch,)``.

    Parameters
    ----------
    blank : int
        The class that stands for no label.
    reduction : {"mean", "sum", "none"}
        For "mean", each sequence's loss is first divided by its target length.
    zero_infinity : bool
        Whether a target that is too long for its input gives 0, and not infinity.
    batch_first : bool
        False takes `log_probs` as ``(time, batch, classes)``, as PyTorch does.

    Examples
    --------
    >>> log_probs = np.log(np.full((1, 2, 2), 0.5))
    >>> round(float(np.exp(-CTC().forward(log_probs, [[1]]))), 2)  # 11, 1- or -1
    0.75
    """

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        batch_first: bool = True,
    ) -> None:
        super().__init__(reduction)
        self.blank = arguments.whole(self, "blank", blank, 0)
        self.zero_infinity, self.batch_first = bool(zero_infinity), bool(batch_first)

    def _states(self, x: Symbol, targets: Any, target_lengths: Any) -> tuple[Symbol, Symbol]:
        """Each row's labels with a blank before, between and after them; and how many it has."""
        (batch, _, classes), labels = checks.lengths(x), tensor(targets)
        fits = labels.ndim == 2 or (labels.ndim == 1 and target_lengths is not None)
        message = "expected targets of shape (batch, longest) for the output {1}, got {0}"
        checks.require(labels, fits, message, x)
        counts = _counts(target_lengths, "target_lengths", batch, checks.length(labels, -1), x)
        labels = labels if labels.ndim == 2 else _in_rows(labels, counts)
        labels = checks.require(
            labels, checks.equal([checks.length(labels, 0)], [batch]), message, x
        )
        longest = checks.length(labels, 1)
        is_label = pt.arange(longest, dtype="int64") < counts[:, None]
        message = f"expected labels other than the blank, {self.blank}, within target_lengths"
        labels = checks.require(labels, ~is_label | pt.neq(labels, self.blank), message)
        message = "expected whole labels from 0 to {1.last}, got {value}"
        labels = checks.require_indices(pt.switch(is_label, labels, self.blank), classes, message)
        blanks = broadcast(pt.constant(self.blank, dtype="int64"), [batch, 2 * longest + 1])
        return blanks[:, 1::2].set(labels), counts

    def symb_forward(
        self, output: Symbol, target: Any, input_lengths: Any = None, target_lengths: Any = None
    ) -> Symbol:
        if isinstance(target, tuple | list):
            if len(target) != 3:
                raise TypeError("expected the target as (targets, input_lengths, target_lengths)")
            target, input_lengths, target_lengths = target
        (x,) = floating(output)
        checks.require(x, x.ndim == 3, "expected log_probs of rank 3, got shape {0}")
        x = x if self.batch_first else x.swapaxes(0, 1)
        batch, steps, classes = checks.lengths(x)
        message = f"expected a time step and the class {self.blank} in (batch, time, classes) {{0}}"
        x = checks.require(x, checks.all_of([steps > 0, classes > self.blank]), message)
        ends = _counts(input_lengths, "input_lengths", batch, steps, x)
        states, counts = self._states(x, target, target_lengths)

        never, rows = np.array(IMPOSSIBLE, x.dtype), pt.arange(batch, dtype="int64")
        is_live = pt.arange(steps, dtype="int64")[:, None] < ends
        scores = x.swapaxes(0, 1)[:, rows[:, None], states]
        scores = pt.switch(is_live[..., None], pt.maximum(scores, never), 0)
        before = broadcast(pt.constant(never), [batch, 2])
        may_skip = pt.neq(
            states, pt.concatenate([pt.zeros_like(before, "int64"), states], 1)[:, :-2]
        )

        def step(score: Symbol, is_live: Symbol, alpha: Symbol) -> Symbol:
            padded = pt.concatenate([before, alpha], axis=1)
            ways = alpha, padded[:, 1:-1], pt.switch(may_skip, padded[:, :-2], never)
            new = pt.maximum(_log_sum(*ways) + score, never)
            return next_state(pt.switch(is_live[:, None], new, alpha), alpha)

        # Before the first step, all paths stand on the first blank.
        first = broadcast(pt.constant(never), checks.lengths(states))[:, 0].set(0)
        alpha = pytensor.scan(step, [scores, is_live], first, return_updates=False)[-1]
        on_label = pt.switch(counts > 0, alpha[rows, pt.maximum(2 * counts - 1, 0)], never)
        total = _log_sum(alpha[rows, 2 * counts], on_label)
        failed = np.array(0 if self.zero_infinity else np.inf, x.dtype)
        values = pt.switch(total < never / 2, failed, -total)
        divisors = pt.maximum(counts, 1).astype("float32")
        return values / divisors if self.reduction == "mean" else values
