"""`fit`, which checks its options and sets up the loop."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

from toolkit.data import Batches, split
from toolkit.data.batching import FEWEST_ROWS, chosen_seed
from toolkit.fitting import callbacks as watching
from toolkit.fitting import feeding
from toolkit.fitting.callbacks import Callback, Run
from toolkit.fitting.history import History
from toolkit.fitting.loop import Loop, finite
from toolkit.fitting.measures import Metrics
from toolkit.fitting.stopping import EarlyStopping, direction
from toolkit.fitting.tally import Tally
from toolkit.fitting.trainee import Trainee, add_result
from toolkit.modules.cost import LossFunction
from toolkit.modules.module import in_mode
from toolkit.support import arguments, files, world
from toolkit.support.files import PathLike
from toolkit.training import checkpoint as checkpoints


def _validator(
    trainee: Trainee, validation: Any, batch_size: int
) -> Callable[[], Mapping[str, float]] | None:
    def call() -> dict[str, float]:
        finite(add_result(tally := Tally(), validation(), 1))
        return tally.values()

    if validation is None or callable(validation):
        return validation and call
    if not trainee.can_evaluate:
        raise TypeError("fit: with this step, validation must be a function that returns its loss")
    if isinstance(validation, Iterator):
        raise ValueError("fit: a generator is used up after one validation; pass a list")
    batches = feeding.in_order(validation, None, batch_size)
    is_own = isinstance(validation, Batches) and not validation.shard
    rank, size = (0, 1) if is_own else (world.current.rank, world.current.size)
    return lambda: trainee.evaluate(islice(batches, rank, None, size))


def _seeds(given: int | None, saved: Mapping[str, Any]) -> dict[str, int]:
    """For shuffling, and for holding rows out, which every run does alike unless it has a seed."""
    known = saved.get("seed", given)
    seed = chosen_seed("fit", known)
    return {"seed": seed, "split_seed": saved.get("split_seed", 0 if known is None else seed)}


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
    """Trains a model for some epochs, in train mode.

    Parameters
    ----------
    model : Module, TrainStep or function
        A module needs `loss` and `optimizer`. A function takes the parts of a batch, trains on
        them, and returns a loss, ``(loss, extras)`` or a dict of numbers.
    data, targets : arrays, DataFrames, or tuples or dicts of those
        They have one row for each sample, and are cut into batches. `data` alone may instead be any
        iterable of batches.
    loss : Loss or function, optional
        It is called as ``loss(output, target)``.
    epochs : int
        How many passes to make over the data.
    batch_size : int
        The rows in a batch, if `data` is not in batches already.
    shuffle : bool
        Whether each epoch takes the rows in a new order.
    seed : int, optional
        Fixes that order, and which rows are held out. By default they follow `toolkit.seed`.
    steps_per_epoch : int, optional
        Ends each epoch after so many steps, as an endless generator needs.
    validation : float, tuple, iterable or function, optional
        What to measure after each epoch: a fraction of the rows to hold out, a tuple of arrays, an
        iterable of batches, or a function that returns a loss or a dict of numbers.
    metrics : list or dict
        Each item is an object from `toolkit.metrics`, its name in lower case such as ``"accuracy"``
        or ``"top5_accuracy"``, or a function ``(output, target)`` whose result is a mean over the
        rows.
    patience : int, optional
        Stops after so many epochs in which `monitor` has not improved, and restores the best
        weights.
    monitor : str, optional
        A key of the history. The default is the validation loss, or else the loss.
    maximize : bool, optional
        Whether a higher `monitor` is better. It is needed only for a value of your own.
    exact_statistics : bool
        Whether to run `Module.accumulate_statistics` over the data before each validation and at
        the end.
    checkpoint : path, optional
        A file to write after each epoch, and every `checkpoint_every` steps.
    resume : bool
        Whether to go on from `checkpoint`, if it exists. `epochs` counts the earlier ones too.
    state : dict, optional
        Further models, optimizers, steps and other objects for the checkpoint.
    callbacks : list
        `Callback` objects, or functions of the run to call after each epoch.
    progress : bool
        Whether to show a progress bar, and a line for each epoch.
    csv_log, tensorboard : path, optional
        A CSV file and a TensorBoard folder to which the history is written.

    Returns
    -------
    History
        The loss and the metrics of each epoch.

    Raises
    ------
    FloatingPointError
        If a loss is not finite, or a gradient that the optimizer would not skip. It names the first
        layer that gave such a value, and the step has not been applied.

    Examples
    --------
    >>> from toolkit import layers, losses, optim
    >>> model = layers.Linear(1, 1, bias=False, weight_init=0)
    >>> settings = {"loss": losses.MSE(), "optimizer": optim.SGD(lr=0.25), "progress": False}
    >>> fit(model, [[1.0], [1.0]], [[2.0], [2.0]], epochs=3, **settings)["loss"]
    [4.0, 1.0, 0.25]
    """
    trainee = Trainee(model, loss, optimizer, metrics, state)
    epochs = arguments.whole("fit", "epochs", epochs)
    for name, n in (("steps_per_epoch", steps_per_epoch), ("checkpoint_every", checkpoint_every)):
        arguments.whole("fit", name, 1 if n is None else n)
    if (resume or checkpoint_every) and not checkpoint:
        raise ValueError("fit: resume and checkpoint_every need the path of a checkpoint")
    if (monitor or maximize is not None) and patience is None:
        raise ValueError("fit: monitor and maximize need patience")
    if (checkpoint or patience) and not trainee.holders:
        raise ValueError("fit: list what this step trains in state=, for it to be kept")
    if exact_statistics and (not trainee.has_output or isinstance(data, Iterator)):
        raise ValueError("fit: exact_statistics needs a model with a loss, and data that repeats")
    is_root = world.current.rank == 0
    saved = None
    if resume and checkpoint:  # only rank 0 need have the file
        is_there = is_root and os.path.exists(checkpoint)
        saved = world.current.broadcast(checkpoints.Contents.of(checkpoint) if is_there else None)
    seeds = world.current.broadcast(_seeds(seed, saved.extra if saved else {}))

    arrays = feeding.as_arrays(data, targets)
    if isinstance(validation, Real):
        if arrays is None:
            raise ValueError("fit: cannot hold out a fraction of batches; pass validation data")
        arrays, validation = split(arrays, fraction=float(validation), seed=seeds["split_seed"])
    feeding.refuse_other_columns(arrays, validation)
    unshuffled = data
    if arrays is not None:
        cut = partial(Batches, *arrays, batch_size=batch_size, min_rows=FEWEST_ROWS)
        data, unshuffled = cut(shuffle=shuffle, seed=seeds["seed"]), exact_statistics and cut()
    stopping = None
    if patience is not None:
        is_maximized = direction(monitor, maximize, trainee.measures)
        stopping = EarlyStopping(trainee.holders, patience, monitor, is_maximized)
    feed = feeding.Feed(data, epochs, steps_per_epoch)
    loop = Loop(
        trainee,
        feed,
        Run(epochs, feed.length),
        _validator(trainee, validation, batch_size),
        partial(trainee.collect_statistics, unshuffled) if exact_statistics else None,
        stopping,
        checkpoint,
        checkpoint_every,
        seeds,
    )
    listed = callbacks if isinstance(callbacks, Iterable) else [callbacks]
    listeners = [watching.as_callback(callback) for callback in listed]
    if checkpoint and is_root:
        files.check_writable(checkpoint)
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
