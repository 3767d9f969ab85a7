"""A tagger whose tags form a linear-chain conditional random field."""

from typing import Any

import pytensor
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import MLP, random_parameter


class CRF(tk.Module):
    """The negative log-likelihood of each row of tags.

    Emissions are (batch, steps, tags). `mask` is (batch, steps), and false for the padding.
    """

    def __init__(self, tags: int) -> None:
        super().__init__()
        self.start, self.end = random_parameter(tags), random_parameter(tags)
        self.transitions = random_parameter(tags, tags)  # from, to

    def gold_score(self, emissions: Any, tags: Any, mask: Any) -> Any:
        emitted = pt.take_along_axis(emissions, tags[..., None], axis=2)[..., 0]
        moved = self.transitions[tags[:, :-1], tags[:, 1:]]
        last_tags = tags[pt.arange(tags.shape[0]), mask.sum(axis=1) - 1]
        inside = (emitted * mask).sum(axis=1) + (moved * mask[:, 1:]).sum(axis=1)
        return self.start[tags[:, 0]] + inside + self.end[last_tags]

    def log_partition(self, emissions: Any, mask: Any) -> Any:
        """The forward algorithm: alpha sums over all paths that end in each tag."""

        def advance(emission: Any, is_live: Any, alpha: Any) -> Any:
            new_alpha = pt.logsumexp(alpha[:, :, None] + self.transitions, axis=1) + emission
            return pt.where(is_live[:, None], new_alpha, alpha)

        alphas = pytensor.scan(
            advance,
            sequences=[emissions.swapaxes(0, 1)[1:], mask.T[1:]],
            outputs_info=self.start + emissions[:, 0],
            return_updates=False,
        )
        return pt.logsumexp(alphas[-1] + self.end, axis=1)

    def symb_forward(self, emissions: Any, tags: Any, mask: Any) -> Any:
        return self.log_partition(emissions, mask) - self.gold_score(emissions, tags, mask)


class CRFTagger(tk.Module):
    """From words (batch, steps) to a score for each tag at each step."""

    def __init__(self, vocabulary: int, width: int, hidden: int, tags: int) -> None:
        super().__init__()
        self.table = random_parameter(vocabulary, width)
        self.emit = MLP(width, hidden, tags, activation=pt.tanh)
        self.crf = CRF(tags)

    def symb_forward(self, words: Any) -> Any:
        return self.emit(self.table[words])

    def loss(self, words: Any, tags: Any, lengths: Any) -> Any:
        mask = pt.arange(words.shape[1]) < lengths[:, None]
        return self.crf(self(words), tags, mask).sum() / lengths.sum()
