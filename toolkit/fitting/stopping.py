"""Early stopping."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from toolkit.fitting.callbacks import Run
from toolkit.fitting.history import VALIDATION
from toolkit.state import state_dict
from toolkit.state.members import Holder
from toolkit.support import arguments


class EarlyStopping:
    """Keeps the weights of the best epoch, and says when `patience` more have passed."""

    def __init__(
        self, models: Sequence[Holder], patience: int, monitor: str | None, maximize: bool | None
    ) -> None:
        self._models, self._patience = models, arguments.whole("fit", "patience", patience)
        self._monitor = monitor
        self._sign = -1 if ("accuracy" in (monitor or "") if maximize is None else maximize) else 1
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
            raise ValueError(f"it was run with monitor={state['monitor'][0]!r}; keep to that")
        self._best, self.best_epoch = state["best"], state["best_epoch"]
        self._kept, self._is_swapped = state["kept"], state["is_swapped"]
