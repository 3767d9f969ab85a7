"""`fit`."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

from toolkit import arguments, settings, world
from toolkit.data import Batches, split
from toolkit.data.batching import FEWEST_ROWS, chosen_seed
from toolkit.diagnosis import NonFiniteLossError
from toolkit.fitting import callbacks as watching
from toolkit.fitting import feeding
from toolkit.fitting.callbacks import Callback, Run
from toolkit.fitting.history import VALIDATION, History
from toolkit.fitting.metrics import Means, Metrics
from toolkit.fitting.stopping import EarlyStopping
from toolkit.fitting.trainee import Trainee, add_result
from toolkit.module import in_mode
from toolkit.objective import LossFunction
from toolkit.storage import atomic
from toolkit.storage import checkpoint as checkpoints
from toolkit.storage.atomic import PathLike

_COUNTERS = ("epoch", "step", "step_in_epoch")


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise NonFiniteLossError(f"the loss is {loss}")
    return loss


@contextmanager
def _watching_losses(run: Run, phase: str | None = None) -> Iterator[None]:
    try:
        with settings.guarding():
            yield
    except NonFiniteLossError as error:
        place = phase or f"step {run.step_in_epoch + 1}"
        raise NonFiniteLossError(f"{error} (epoch {run.epoch + 1}, {place})") from None


@dataclass
class _Loop:
    """A run under way. Its own state is a part of the checkpoint, like an optimizer's."""

    trainee: Trainee
    feed: feeding.Feed
    run: Run
    validate: Callable[[], Mapping[str, float]] | None
    collect_statistics: Callable[[], None] | None
    stopping: EarlyStopping | None
    path: PathLike | None
    every: int | None
    seed: int
    means: Means = field(default_factory=Means)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self.run, name) for name in _COUNTERS} | {
            "history": dict(self.run.history),
            "sums": self.means.sums,
            "feed": self.feed.state_dict(),
            "stopping": self.stopping and self.stopping.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.feed.load_state_dict(state["feed"])
        if self.stopping and state["stopping"]:
            self.stopping.load_state_dict(state["stopping"])
        vars(self.run).update({name: state[name] for name in _COUNTERS})
        self.run.history = History(state["history"])
        self.means.sums = {} if world.current.rank else state["sums"]

    def parts(self) -> dict[str, Any]:
        """The objects in the checkpoint. It names the model and its optimizer as `save` does."""
        own = checkpoints.parts_of(self.trainee.model, self.trainee.optimizer, self.trainee.state)
        return own | {checkpoints.FIT: self}

    def save(self) -> None:
        if name := self.trainee.spoilt_parameter():
            raise NonFiniteLossError(
                f"the parameter {name} is not finite after step {self.run.step}, so a gradient "
                "was not; lower the rate, or clip the gradients"
            )
        if self.path:
            total = self.means.pooled()
            self.means = Means() if world.current.rank else total
            checkpoints.write(self.path, self.parts(), {"seed": self.seed})

    def _agree_to_stop(self) -> bool:
        self.run.is_stopping = any(world.current.gather(self.run.is_stopping))
        return self.run.is_stopping

    def _steps(self, callbacks: Sequence[Callback]) -> None:
        run, step, every = self.run, self.trainee.step, self.every
        listeners = [c.on_step for c in callbacks if type(c).on_step is not Callback.on_step]
        for batch in self.feed.epoch(run.step_in_epoch):
            run.loss = _finite(step(batch, self.means))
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
        with _watching_losses(run):
            self._steps([*callbacks, *reporters])
        run.logs = self.means.pooled().values()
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
        run.epoch, run.step_in_epoch, self.means = run.epoch + 1, 0, Means()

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


def _validator(
    trainee: Trainee, validation: Any, batch_size: int
) -> Callable[[], Mapping[str, float]] | None:
    def call() -> dict[str, float]:
        _finite(add_result(means := Means(), validation(), 1))
        return means.values()

    if validation is None or callable(validation):
        return validation and call
    if not trainee.can_evaluate:
        raise TypeError("fit: with this step, validation must be a function that returns its loss")
    if isinstance(validation, Iterator):
        raise ValueError("fit: a generator is used up after one validation; pass a list")
    batches = feeding.in_order(validation, None, batch_size)
    rank, size = (world.current.rank, world.current.size) if batches is not validation else (0, 1)
    return lambda: trainee.evaluate(islice(batches, rank, None, size))


def fit(
    model: Any,
    data: Any,
    targets: Any = None,
    *,
    loss: LossFunction | None = None,
    optimizer: Any = None,
    epochs: int = 1,
    batch_size: int = 64,
    shuffle: bool = True,
    seed: int | None = None,
    steps_per_epoch: int | None = None,
    validation: Any = None,
    metrics: Metrics = (),
    patience: int | None = None,
    monitor: str | None = None,
    maximize: bool | None = None,
    exact_statistics: bool = False,
    checkpoint: PathLike | None = None,
    checkpoint_every: int | None = None,
    resume: bool = False,
    state: Mapping[str, Any] | None = None,
    callbacks: Iterable[Callback | Callable[[Run], object]] = (),
    progress: bool = True,
    csv_log: PathLike | None = None,
    tensorboard: PathLike | None = None,
) -> History:
    """Trains for some epochs, and returns the loss and the metrics of each.

    Parameters
    ----------
    model : Module, TrainStep or function
        A module needs `loss` and `optimizer`. A function takes the parts of a batch, and returns a
        loss, ``(loss, extras)`` or a dict of numbers.
    data, targets
        Arrays, DataFrames or nests of those, to be cut by `batch_size`, `shuffle` and `seed`; or,
        as `data` alone, any iterable of batches.
    steps_per_epoch : int, optional
        Ends each epoch early, as an endless generator needs.
    validation : optional
        A fraction of the rows to hold out, a tuple of arrays, an iterable of batches, or a function
        that returns a loss or a dict of numbers.
    metrics : names or functions ``(output, target)``, in a list or a dict
        The names are ``"accuracy"``, ``"mae"`` and ``"mse"``. Functions are averaged over batches.
    patience : int, optional
        Stops after so many epochs without a better `monitor` (the validation loss, or else the
        loss), and ends with the best weights. Lower is better, unless `maximize` or an accuracy.
    exact_statistics : bool
        Whether `accumulate_statistics` passes over the data before each validation and at the end.
    checkpoint : path, optional
        Written after each epoch, and every `checkpoint_every` steps.
    resume : bool
        Whether to go on from `checkpoint`, if it exists. `epochs` counts earlier ones too.
    state : dict, optional
        Further models, optimizers, steps and other objects for the checkpoint.
    callbacks : `Callback` objects, or functions of the run to call after each epoch
    csv_log, tensorboard : paths of a file and of a folder, optional

    Raises
    ------
    FloatingPointError
        If a loss is not finite. It names the first layer that gave such a value, and the step has
        not been applied.
    """
    trainee = Trainee(model, loss, optimizer, metrics, state)
    epochs = arguments.whole("fit", "epochs", epochs)
    for name, value in {
        "steps_per_epoch": steps_per_epoch,
        "checkpoint_every": checkpoint_every,
    }.items():
        if value is not None:
            arguments.whole("fit", name, value)
    if (resume or checkpoint_every) and not checkpoint:
        raise ValueError("fit: resume and checkpoint_every need the path of a checkpoint")
    if (monitor or maximize is not None) and patience is None:
        raise ValueError("fit: monitor and maximize need patience")
    if (checkpoint or patience) and not trainee.holders:
        raise ValueError("fit: list what this step trains in state=, for it to be kept")
    if exact_statistics and (not trainee.can_collect_statistics or isinstance(data, Iterator)):
        raise ValueError("fit: exact_statistics needs a model with a loss, and data that repeats")
    is_root = world.current.rank == 0
    saved = None
    if resume and checkpoint:  # only rank 0 need have the file
        is_there = is_root and os.path.exists(checkpoint)
        saved = world.current.broadcast(checkpoints.Contents.of(checkpoint) if is_there else None)
    seed = chosen_seed("fit", saved.extra.get("seed", seed) if saved else seed)
    seed = world.current.broadcast(seed)

    arrays = feeding.as_arrays(data, targets)
    if isinstance(validation, Real):
        if arrays is None:
            raise ValueError("fit: cannot hold out a fraction of batches; pass validation data")
        arrays, validation = split(arrays, fraction=float(validation), seed=seed)
    feeding.refuse_other_columns(arrays, validation)
    unshuffled = data
    if arrays is not None:
        cut = partial(Batches, *arrays, batch_size=batch_size, min_rows=FEWEST_ROWS)
        data, unshuffled = cut(shuffle=shuffle, seed=seed), exact_statistics and cut()
    feed = feeding.Feed(data, epochs, steps_per_epoch)
    loop = _Loop(
        trainee,
        feed,
        Run(epochs, feed.length),
        _validator(trainee, validation, batch_size),
        partial(trainee.collect_statistics, unshuffled) if exact_statistics else None,
        None if patience is None else EarlyStopping(trainee.holders, patience, monitor, maximize),
        checkpoint,
        checkpoint_every,
        seed,
    )
    listed = callbacks if isinstance(callbacks, Iterable) else [callbacks]
    listeners = [watching.as_callback(callback) for callback in listed]
    if checkpoint and is_root:
        atomic.check_writable(checkpoint)
    with ExitStack() as stack:
        reporters: list[Callback] = [watching.Progress()] if progress and is_root else []
        reporters += [watching.CsvLog(csv_log)] if csv_log and is_root else []
        reporters += [watching.TensorBoardLog(tensorboard)] if tensorboard and is_root else []
        for callback in (*reporters, *listeners):
            stack.callback(callback.on_end, loop.run)
        if saved:
            saved.load_into(loop.parts())
        stack.enter_context(in_mode([m for m in trainee.models if not m.training_mode], True))
        return loop.finish(listeners, reporters)
