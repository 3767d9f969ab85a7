"""The loop over epochs and steps."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from toolkit.backends import settings
from toolkit.compiler.diagnosis import NonFiniteLossError
from toolkit.fitting import feeding
from toolkit.fitting.callbacks import Callback, Run
from toolkit.fitting.history import VALIDATION, History
from toolkit.fitting.stopping import EarlyStopping
from toolkit.fitting.tally import Tally
from toolkit.fitting.trainee import Trainee
from toolkit.modules import gradient_pooling
from toolkit.modules.module import in_mode
from toolkit.support import arguments, world
from toolkit.support.files import PathLike
from toolkit.training import checkpoint as checkpoints

_COUNTERS = ("epoch", "step", "step_in_epoch")


def finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise NonFiniteLossError(f"the loss is {loss}")
    return loss


@contextmanager
def _watching_losses(run: Run, phase: str | None = None) -> Iterator[None]:
    try:
        with settings.overriding(guards_loss=True):
            yield
    except NonFiniteLossError as error:
        place = phase or f"step {run.step_in_epoch + 1}"
        error.args = (f"{error} (epoch {run.epoch + 1}, {place})",)
        raise


@dataclass
class Loop:
    """A run under way. Its own state is a part of the checkpoint, like an optimizer's."""

    trainee: Trainee
    feed: feeding.Feed
    run: Run
    validate: Callable[[], Mapping[str, float]] | None
    collect_statistics: Callable[[], None] | None
    stopping: EarlyStopping | None
    path: PathLike | None
    every: int | None
    seeds: dict[str, int]

    def __post_init__(self) -> None:
        self.tally = Tally(self.trainee.measures)  # of the epoch so far

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self.run, name) for name in _COUNTERS} | {
            "history": dict(self.run.history),
            **self.tally.state_dict(),
            "feed": self.feed.state_dict(),
            "stopping": self.stopping and self.stopping.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.feed.load_state_dict(state["feed"])
        if self.stopping and state["stopping"]:
            self.stopping.load_state_dict(state["stopping"])
        vars(self.run).update({name: state[name] for name in _COUNTERS})
        self.run.history = History(state["history"])
        self.tally = Tally(self.trainee.measures)
        if not world.current.rank:
            self.tally.add_state(state)

    def parts(self) -> dict[str, Any]:
        """The objects in the checkpoint. It names the model and its optimizer as `save` does."""
        own = checkpoints.parts_of(self.trainee.model, self.trainee.optimizer, self.trainee.state)
        return own | {checkpoints.FIT: self}

    def save(self) -> None:
        if name := self.trainee.spoilt_parameter():
            raise NonFiniteLossError(
                f"the parameter {name} is not finite after step {self.run.step}; lower the rate, "
                "or wrap the optimizer in optim.skip_nonfinite"
            )
        if self.path:
            total = self.tally.pooled()
            self.tally = Tally(self.trainee.measures) if world.current.rank else total
            checkpoints.write(self.path, self.parts(), self.seeds)

    def _agree_to_stop(self) -> bool:
        self.run.is_stopping = any(world.current.gather(self.run.is_stopping))
        return self.run.is_stopping

    def _steps(self, callbacks: Sequence[Callback]) -> None:
        run, step, every = self.run, self.trainee.step, self.every
        listeners = [c.on_step for c in callbacks if type(c).on_step is not Callback.on_step]
        for batch in self.feed.epoch(run.step_in_epoch):
            run.loss = finite(step(batch, self.tally))
            run.step, run.step_in_epoch = run.step + 1, run.step_in_epoch + 1
            for listener in listeners:
                listener(run)
            if self._agree_to_stop():
                self.save()
                self.path = None  # the checkpoint stays in mid-epoch, for a run to resume exactly
                break
            if every and run.step % every == 0:
                self.save()
        if not run.step_in_epoch:
            raise ValueError(f"fit: the data has no batch for epoch {run.epoch + 1}")

    def _epoch(self, callbacks: Sequence[Callback], reporters: Sequence[Callback]) -> None:
        run = self.run
        steps, skips = run.step, self.trainee.skips()
        with _watching_losses(run):
            self._steps([*callbacks, *reporters])
        if 2 * (skips := self.trainee.skips() - skips) > (steps := run.step - steps):
            arguments.warn(
                f"fit: {skips} of {steps} steps in epoch {run.epoch + 1} were skipped, as their "
                "gradients were not finite; without skip_nonfinite, an error names the cause"
            )
        gradient_pooling.current.require_alike(*self.trainee.holders)
        run.logs = self.tally.pooled().values()
        is_last = run.is_stopping or run.epoch + 1 == run.epochs
        if self.collect_statistics and (self.validate or self.stopping or is_last):
            self.collect_statistics()
        if self.validate:
            with in_mode(self.trainee.models, False), _watching_losses(run, "validation"):
                run.logs |= {VALIDATION + name: value for name, value in self.validate().items()}
        for callback in callbacks:
            callback.on_epoch(run)
        run.logs = world.current.broadcast(run.logs)
        self._agree_to_stop()
        if self.stopping:
            self.stopping.note(run)
        run.history.append(run.logs)
        for reporter in reporters:
            reporter.on_epoch(run)
        run.epoch, run.step_in_epoch = run.epoch + 1, 0
        self.tally = Tally(self.trainee.measures)

    def _is_over(self) -> bool:
        run = self.run
        is_stale = self.stopping is not None and self.stopping.is_due(run)
        return run.is_stopping or run.epoch >= run.epochs or is_stale

    def finish(self, callbacks: Sequence[Callback], reporters: Sequence[Callback]) -> History:
        while True:
            if self.stopping:
                self.stopping.use_best(self._is_over())
                self.run.history.best_epoch = self.stopping.best_epoch
            if self.run.step and not self.run.step_in_epoch:
                self.save()
            if self._is_over():
                return self.run.history
            self._epoch(callbacks, reporters)
