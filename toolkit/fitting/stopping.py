"""Early stopping."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from toolkit.fitting.callbacks import Run
from toolkit.fitting.history import VALIDATION
from toolkit.fitting.measures import Measures
from toolkit.state import state_dict
from toolkit.state.members import Holder
from toolkit.support import arguments

_USUALLY_MAXIMIZED = re.compile(
    r"(auc|auroc|f1)(?![a-z])|(?<![a-z])(r2|acc|precision|recall)(?![a-z])"
)


def direction(monitor: str | None, maximize: bool | None, measures: Measures) -> bool:
    """Whether a higher `monitor` is better."""
    name = (monitor or "loss").removeprefix(VALIDATION)
    if maximize is not None or name == "loss":
        return bool(maximize)
    if (known := measures.is_maximized(name)) is not None:
        return known
    default = "accuracy" in name
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    if not default and _USUALLY_MAXIMIZED.search(words) and not words.endswith("loss"):
        raise ValueError(
            f"fit: say whether a higher {monitor!r} is better, with maximize=True or "
            "maximize=False; only built-in metrics that are listed in metrics= know it themselves"
        )
    arguments.warn(
        f"fit: a {'higher' if default else 'lower'} {monitor!r} is taken to be better; pass "
        "maximize= to say which it is"
    )
    return default


class EarlyStopping:
    """Keeps the weights of the best epoch, and says when `patience` more have passed."""

    def __init__(
        self, models: Sequence[Holder], patience: int, monitor: str | None, maximize: bool
    ) -> None:
        self._models, self._patience = models, arguments.whole("fit", "patience", patience)
        self._monitor = monitor
        self._sign = -1 if maximize else 1
        self.best_epoch: int | None = None
        self._best = math.inf
        self._kept: list[dict[str, Any]] = []  # the best weights; while those are in use, the last
        self._is_swapped = False

    def note(self, run: Run) -> None:
        name = self._monitor or (f"{VALIDATION}loss" if f"{VALIDATION}loss" in run.logs else "loss")
        value = self._sign * run.logs[arguments.one_of("fit", "monitor", name, run.logs)]
        if value < self._best:
            self._best, self.best_epoch = value, run.epoch
            self._kept = [state_dict.values(model) for model in self._models]

    def is_due(self, run: Run) -> bool:
        return run.epoch - (-1 if self.best_epoch is None else self.best_epoch) > self._patience

    def use_best(self, is_wanted: bool) -> None:
        """Puts the best weights into the models, or else the last ones again."""
        if self._kept and is_wanted != self._is_swapped:
            others = [state_dict.values(model) for model in self._models]
            for model, state in zip(self._models, self._kept, strict=True):
                state_dict.prepare(model, state)()
            self._kept, self._is_swapped = others, is_wanted

    def state_dict(self) -> dict[str, Any]:
        return {
            "monitor": [self._monitor, self._sign],
            "best": self._best,
            "best_epoch": self.best_epoch,
            "kept": self._kept,
            "is_swapped": self._is_swapped,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["monitor"] != [self._monitor, self._sign]:
            monitor, sign = state["monitor"]
            raise ValueError(f"it was run with {monitor=} and maximize={sign < 0}; keep to that")
        self._best, self.best_epoch = state["best"], state["best_epoch"]
        self._kept, self._is_swapped = state["kept"], state["is_swapped"]
