"""What watches a run of `fit`: users' callbacks, the progress bar and the logs."""

import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toolkit.data import write_csv
from toolkit.fitting.history import History
from toolkit.support import extras
from toolkit.support.files import PathLike


@dataclass
class Run:
    """Where a run stands."""

    epochs: int
    steps_per_epoch: int | None = None
    epoch: int = 0  # the index of the one under way
    step: int = 0  # how many have been taken in all
    step_in_epoch: int = 0
    loss: float = float("nan")  # the last step's
    logs: dict[str, float] = field(default_factory=dict)  # the epoch's, to which callbacks may add
    history: History = field(default_factory=History)
    is_stopping: bool = False

    def stop(self) -> None:
        """Ends the run after this step. Its checkpoint resumes from just there."""
        self.is_stopping = True


class Callback:
    """The base class for code that `fit` calls during training.

    A subclass overrides the methods that it needs. A plain function can stand in for `on_epoch`.
    Each gets the run, an object with these members:

    - ``epoch`` is the index of the present epoch, and ``epochs`` is their number.
    - ``step`` and ``step_in_epoch`` count the steps taken, and ``loss`` is the last step's.
    - ``logs`` is a dict of this epoch's loss and metrics, to which a callback may add.
    - ``history`` is the `History` so far.
    - ``stop()`` ends the training after this step.
    """

    def on_step(self, run: Run) -> None:
        """Is called after each step."""

    def on_epoch(self, run: Run) -> None:
        """Is called after each epoch's validation, before ``run.logs`` joins the history."""

    def on_end(self, run: Run) -> None:
        """Is called once at the end, even if the training fails."""


class _EachEpoch(Callback):
    def __init__(self, function: Callable[[Run], object]) -> None:
        self._function = function

    def on_epoch(self, run: Run) -> None:
        self._function(run)


def as_callback(given: Any) -> Callback:
    if isinstance(given, Callback):
        return given
    if isinstance(given, type) or not callable(given):
        raise TypeError(f"fit: expected a Callback or a function of the run, got {given!r}")
    return _EachEpoch(given)


class Progress(Callback):
    """A bar in a terminal or a notebook, and everywhere a line for each epoch."""

    def __init__(self) -> None:
        self._has_bar = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar: Any = None
        self._since = time.perf_counter()

    def on_step(self, run: Run) -> None:
        if self._bar is not None:
            if self._bar.update():  # it has just been drawn
                self._bar.set_postfix_str(f"loss {run.loss:.4g}", refresh=False)
        elif self._has_bar:
            with warnings.catch_warnings(action="ignore"):  # of a notebook without widgets
                from tqdm.auto import tqdm
            self._bar = tqdm(
                desc=f"epoch {run.epoch + 1}/{run.epochs}",
                total=run.steps_per_epoch,
                initial=run.step_in_epoch,
                unit="step",
                leave=False,
                delay=0.2,
            )

    def on_epoch(self, run: Run) -> None:
        self.on_end(run)
        now = time.perf_counter()
        values = "".join(f"  {name} {value:.4g}" for name, value in run.logs.items())
        line = f"epoch {run.epoch + 1}/{run.epochs}{values}  ({now - self._since:.1f} s)"
        print(line, file=sys.stderr, flush=True)
        self._since = now

    def on_end(self, run: Run) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class CsvLog(Callback):
    """Rewrites the whole history each time, so that a resumed run repeats no row."""

    def __init__(self, path: PathLike) -> None:
        self._path = path

    def on_epoch(self, run: Run) -> None:
        write_csv(self._path, {"epoch": range(1, run.history.epochs + 1), **run.history})


class TensorBoardLog(Callback):
    def __init__(self, folder: PathLike) -> None:
        self._writer = extras.need("tensorboard.summary", "tensorboard").Writer(str(Path(folder)))

    def on_epoch(self, run: Run) -> None:
        for name, value in run.logs.items():
            self._writer.add_scalar(name, value, run.epoch + 1)
        self._writer.flush()

    def on_end(self, run: Run) -> None:
        self._writer.close()
