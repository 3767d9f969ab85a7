"""What the ranks run: ``rank_programs.py FOLDER NAME...``. Each leaves its results in FOLDER."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
from support import batch, gradients, inner_product, mlp, normal, stateful_mlp

import toolkit as tk
from toolkit import data, distributed, layers, losses, optim
from toolkit.compat import deepfried2 as df

FOLDER, RANK, SIZE = Path(sys.argv[1]), distributed.rank(), distributed.size()
X, Y = batch(41)
OWN = slice(None) if SIZE == 1 else slice(*(0, 1, 11, 41)[RANK : RANK + 2])  # uneven


def clipped(eps=1e-8):
    adam = optim.Adam(0.05, eps=eps)
    return distributed.DataParallel(optim.chain(optim.clip_by_global_norm(0.1), adam))


def prefixed(**states):
    return {f"{prefix}.{k}": v for prefix, state in states.items() for k, v in state.items()}


def equal_steps():
    """Every way to step, from weights that differ by rank."""
    results = {}
    for name, backend, loss in (
        ("mean", "numba", 0.5 * losses.CrossEntropy([1, 5, 2], ignore_index=1)),
        ("sum", "c", losses.CrossEntropy(reduction="sum") + losses.NLL(reduction="sum")),
        ("function", "python", lambda output, target: (output[:, 0] - target) ** 2),
        ("jax", "jax", losses.CrossEntropy()),
    ):
        tk.set_backend(backend)
        tk.seed(RANK)
        model, opt, other = mlp(), clipped(), mlp()
        step = tk.TrainStep(other, loss, clipped())
        for _ in range(4):
            model.zero_grad_parameters()
            model.accumulate_gradients(X[OWN], Y[OWN], loss)
            opt.update_parameters(model)
            cost = step(X[OWN], Y[OWN])
        results |= prefixed(**{name: model.state_dict(), f"{name} step": other.state_dict()})
        results[f"{name} cost"] = cost
    return results


def unlike_terms():
    """Terms that divide by different things, and micro-batches of different sizes."""
    tk.seed(RANK)
    model, other = mlp(), mlp()
    loss = losses.CrossEntropy([1, 5, 2], ignore_index=1) + 0.1 * losses.L2Penalty(model)
    loss += losses.CrossEntropy(ignore_index=0) + 0.01 * losses.CrossEntropy(reduction="sum")
    step = tk.TrainStep(model, loss, distributed.DataParallel(optim.SGD(0.1)))
    costs = [step(X[OWN], Y[OWN]) for _ in range(3)]
    opt = distributed.DataParallel(optim.apply_every(2, optim.SGD(1), mean=True))
    step = tk.TrainStep(other, losses.CrossEntropy(ignore_index=0), opt)
    for _ in range(2):
        other.zero_grad_parameters()
        other.accumulate_gradients(X[OWN], Y[OWN], step.loss)
        opt.update_parameters(other)
        step(X[OWN], Y[OWN] // 2)
    history = tk.fit(
        step, X, Y, validation=(X, Y), metrics=["auc", "f1"], batch_size=11, seed=0, progress=False
    )
    return prefixed(a=model.state_dict(), b=other.state_dict(), c=history) | {"costs": costs}


def sparse_tables():
    """Each rank looks up other rows, and other numbers of them."""
    results, loss = {}, losses.CrossEntropy()
    ids = np.random.default_rng(0).integers(200, size=(4, 41, 2))
    for backend in ("numba", "python", "jax"):
        tk.set_backend(backend)
        tk.seed(RANK)
        model, other = (
            layers.Sequential(layers.EmbeddingBag(200, 4, sparse=True), mlp()) for _ in range(2)
        )
        opt, step = clipped(1e-4), tk.TrainStep(other, loss, clipped(1e-4))
        for i, x in enumerate(ids):
            model.zero_grad_parameters()
            if i != 2:
                model.accumulate_gradients(x[OWN], Y[OWN], loss)
            elif RANK == SIZE - 1:  # the others have no rows
                model.accumulate_gradients(x, Y, loss)
            opt.update_parameters(model)
            step(x[OWN], Y[OWN])
        states = {"": model.state_dict(), "step": other.state_dict(), "grad": gradients(model)}
        results |= prefixed(**{f"{backend} {name}": state for name, state in states.items()})
    return results


def objective():
    """A module that the objective only calls starts from rank 0's weights too."""
    tk.seed(RANK)
    body, head, loss = mlp(), layers.Linear(3, 3), losses.CrossEntropy(ignore_index=0)
    step = tk.TrainStep.from_objective(lambda x, y: loss(head(body(x)), y), clipped(), head)
    return {"costs": [step(X[OWN], Y[OWN]) for _ in range(3)]} | body.state_dict()


def idle_rank():
    """Only the last rank has rows, and the optimizer is DeepFried2's."""
    np.random.seed(RANK)
    model, opt = df.Linear(4, 4), distributed.DataParallel(df.Momentum(0.1, 0.9))
    for _ in range(3):
        model.zero_grad_parameters()
        if RANK == SIZE - 1:
            model.accumulate_gradients(X, X, df.MSECriterion())
        opt.update_parameters(model)
    return model.state_dict()


def discarded():
    """Gradients that were cleared do not count toward a rank's weight."""
    model, opt, loss = mlp(), clipped(), losses.CrossEntropy()
    for _ in range(2):
        model.accumulate_gradients(X[:9], Y[:9], loss)
        model.zero_grad_parameters()
        model.accumulate_gradients(X[OWN], Y[OWN], loss)
        opt.update_parameters(model)
    return gradients(model)


def overflow():
    model = layers.Linear(4, 4)
    step = tk.TrainStep(model, inner_product, clipped(), loss_scale=optim.DynamicLossScale(8))
    step(X, X)
    step(X, X * (np.inf if RANK == SIZE - 1 else 1))
    return model.state_dict() | {"scale": step.scale, "overflowed": float(step.overflowed)}


def statistics():
    model = layers.Sequential(stateful_mlp(), layers.BatchNorm(3), df.BatchNormalization(3))
    for x in (X[OWN] + 100, normal(41, 4, seed=1)[OWN]):
        model.accumulate_statistics(x)
    return model.state_dict()


def fitted(epochs=3, **options):
    model = mlp()
    history = tk.fit(
        model,
        X,
        Y,
        loss=losses.CrossEntropy(),
        optimizer=clipped(),
        epochs=epochs,
        batch_size=10,
        validation=batch(23, seed=1),
        metrics="accuracy",
        **options,
    )
    return model.state_dict() | dict(history)


def logged():
    return fitted(csv_log=FOLDER / "log.csv", patience=9)


def alike():
    """BatchNorm and dropout see other rows on each rank, but the models stay the same."""
    model, opt, loss = stateful_mlp(), clipped(), losses.CrossEntropy()
    step, rows = tk.TrainStep(model, loss, opt), []
    for x, y, numbers in data.Batches(X, Y, np.arange(41), batch_size=13, shuffle=True):
        step(x, y)
        model.zero_grad_parameters()
        model.accumulate_gradients(x, y, loss)
        opt.update_parameters(model)
        rows += list(numbers)
    if RANK == 0:  # which leaves a notice that the others must not take for the next one
        tk.save(FOLDER / "saved", None, rank=-1)
        assert len(tk.predict(model, data.Batches(X, batch_size=9))) == len(X)
    step(X, Y)
    time.sleep(0.3 * (RANK == 0))
    tk.save(FOLDER / "saved", model, opt, rank=RANK)
    own = {
        "rows": rows,
        "mask": layers.Dropout().forward(np.ones(64)),
        "threads": tk.get_num_threads(),
        "host": socket.gethostname(),
    }
    saved = {"saved by": tk.load(FOLDER / "saved", None)["rank"]}
    return model.state_dict() | opt.state_dict() | saved | prefixed(own=own)


def resumed(*callbacks):
    return fitted(checkpoint=FOLDER / "run", checkpoint_every=1, resume=True, callbacks=callbacks)


class Failure(tk.Callback):
    def __init__(self, action):
        self.action = action

    def on_step(self, run):
        if RANK == 1 and run.step == 6:
            self.action()


def raising():
    return resumed(Failure(lambda: 1 / 0))


def exiting():
    return resumed(Failure(sys.exit))


def drifting():
    def change(run):
        step.opt.lr *= 1 + RANK

    step = tk.TrainStep(mlp(), losses.CrossEntropy(), clipped())
    return tk.fit(step, X, Y, epochs=2, callbacks=[change])


def out_of_step():
    if RANK == 0:
        next(iter(data.Batches(X, batch_size=9)))
    return objective()


def killed():
    return resumed(Failure(lambda: os.kill(os.getpid(), signal.SIGKILL)))


for name in sys.argv[2:]:
    tk.set_backend("numba")
    tk.seed(0)
    np.savez(FOLDER / f"{name}-{RANK}.npz", **globals()[name]())
