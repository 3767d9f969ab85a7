import contextlib
import io
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest
from support import (
    ROOT,
    assert_close,
    assert_same,
    batch,
    finish,
    mlp,
    normal,
    start_python,
    stateful_mlp,
)

import toolkit as tk
from toolkit import data, layers, losses, optim

X = normal(101, 4)
Y = X[:, :3].argmax(axis=1)


def fit(model, *arrays, **options):
    options = {"epochs": 2, "batch_size": 20, "progress": False} | options
    if isinstance(model, tk.Module):
        options = {"loss": losses.CrossEntropy(), "optimizer": optim.Adam(0.03)} | options
    return tk.fit(model, *(arrays or (X, Y)), **options)


def test_it_takes_the_steps_of_a_hand_written_loop():
    model = stateful_mlp()
    history = fit(model, X[:90], Y[:90], seed=3)
    tk.seed(0)
    step = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), optim.Adam(0.03))
    batches = data.Batches(X[:90], Y[:90], batch_size=20, shuffle=True, seed=3)
    means = [sum(float(step(x, y)) * len(x) for x, y in batches) / 90 for _ in range(2)]
    assert_same(model.state_dict(), step.model.state_dict())
    assert history == {"loss": pytest.approx(means)}


def test_it_learns_with_a_lone_last_row_and_reports_metrics():
    model = stateful_mlp().eval()
    history = fit(model, epochs=30, metrics="accuracy", validation=(X, Y), exact_statistics=True)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history["val_accuracy"][-1] == np.mean(model.forward(X).argmax(axis=1) == Y) > 0.9
    assert_close(model[1].running_mean.get_value(), model[0].forward(X).mean(axis=0))
    assert not model.training_mode


@pytest.mark.parametrize(
    "given",
    [
        lambda: (pd.DataFrame(X[:40]), pd.Series(Y[:40])),
        lambda: ((X[:40].tolist(), Y[:40].tolist()),),
        lambda: ([[X[:20], Y[:20]], [X[20:40], Y[20:40]]],),
        lambda: (itertools.cycle([(X[:20], Y[:20]), (X[20:40], Y[20:40])]),),
    ],
)
def test_all_forms_of_data_give_one_result(given):
    expected = fit(mlp(), X[:40], Y[:40], shuffle=False)
    tk.seed(0)
    assert fit(mlp(), *given(), shuffle=False, steps_per_epoch=2) == expected


def test_any_step_can_be_fitted_and_validated():
    model = mlp()

    def objective(x, y):
        output = model(x)
        return losses.CrossEntropy()(output, y), {"size": abs(output).mean()}

    step = tk.TrainStep.from_objective(objective, optim.Adam(), model)
    history = fit(step, validation=(X, Y))
    assert history["val_size"][-1] == pytest.approx(abs(model.forward(X)).mean())
    history = fit(lambda x, y: {"a": step(x, y)[0], "b": 2}, validation=lambda: 7)
    assert (history["b"], history["val_loss"]) == ([2, 2], [7, 7])


def test_early_stopping_ends_with_the_best_weights(tmp_path):
    model, scores, states = mlp(), iter([5, 3, 4, 3, 9, 0]), []
    history = fit(
        model,
        epochs=9,
        validation=lambda: next(scores),
        patience=3,
        checkpoint=tmp_path / "run",
        callbacks=[lambda run: states.append(model.state_dict())],
    )
    assert (history.epochs, history.best_epoch) == (5, 1)
    assert_same(model.state_dict(), states[1])
    tk.load(tmp_path / "run", loaded := mlp())
    assert_same(loaded.state_dict(), states[1])


class Stopper(tk.Callback):
    def on_step(self, run):
        run.stop()


class Interrupter(tk.Callback):
    def __init__(self, step):
        self.step, self.has_ended = step, False

    def on_step(self, run):
        if run.step == self.step:
            raise KeyboardInterrupt

    def on_end(self, run):
        self.has_ended = True


@pytest.mark.parametrize(
    "form",
    [
        lambda: {"data": (X, Y), "validation": 0.2, "exact_statistics": True},
        lambda: {"data": (X, Y), "steps_per_epoch": 3, "metrics": ["accuracy", "auc", "f1"]},
        lambda: {"data": data.Batches(X, Y, batch_size=30, shuffle=True), "exact_statistics": True},
        lambda: {"data": [batch(seed=i) for i in range(5)]},
        lambda: {"data": (batch(seed=i) for i in itertools.count()), "steps_per_epoch": 3},
    ],
)
def test_a_run_resumes_bit_for_bit_from_any_step_and_can_be_lengthened(tmp_path, form):
    def run(name, seed, epochs=4, **options):
        tk.seed(seed)
        model, opt, given = stateful_mlp(), optim.Adam(optim.schedules.cosine(0.5, 30)), form()
        options |= {"checkpoint": tmp_path / name, "checkpoint_every": 1, "resume": True}
        history = fit(
            model, given.pop("data"), optimizer=opt, epochs=epochs, patience=9, **given, **options
        )
        return model.state_dict() | dict(history)

    expected = run("whole", 0)
    for seed, step in enumerate([2, 4, 5, 6, 7]):
        with pytest.raises(KeyboardInterrupt):
            run("pieces", seed, callbacks=[interrupter := Interrupter(step)])
        assert interrupter.has_ended
    run("pieces", 7, callbacks=Stopper())
    run("pieces", 8, epochs=3)
    assert_same(run("pieces", 9), expected)
    assert_same(run("pieces", 9), expected)


KILLED = """
    import sys
    import toolkit as tk
    from support import *
    tk.seed(0)
    model, ballast = stateful_mlp(), tk.layers.Linear(500, 500)  # so that saving takes most time
    opt = tk.optim.Adam(tk.optim.schedules.cosine(0.01, 400))

    class Ready(tk.Callback):
        def on_step(self, run):
            print(end=".", flush=True)

    tk.fit(model, *batch(200), loss=tk.losses.CrossEntropy(), optimizer=opt, epochs=20,
           batch_size=10, checkpoint={path!r}, checkpoint_every=1, resume=True,
           state={{"ballast": ballast}}, callbacks=[Ready()], progress=False)
"""


@pytest.mark.slow
def test_a_run_that_is_killed_at_random_moments_ends_as_if_it_had_not_been(tmp_path):
    whole, killed = (KILLED.format(path=str(tmp_path / name)) for name in ("whole", "killed"))
    finish(start_python(whole))
    for delay in np.random.default_rng(0).uniform(0, 0.03, 10):
        with start_python(killed) as process:
            process.stdout.read(2)  # one step has been saved
            time.sleep(delay)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        tk.load(tmp_path / "killed", stateful_mlp(), optim.Adam(optim.schedules.constant(1)))
    finish(start_python(killed))
    states = []
    for name in ("whole", "killed"):
        model, opt = stateful_mlp(), optim.Adam(optim.schedules.constant(1))
        tk.load(tmp_path / name, model, opt)
        states.append(model.state_dict() | opt.state_dict())
    assert_same(*states)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed", "whole"]


def test_a_run_in_format_1_resumes(tmp_path):
    path = tmp_path / "run"
    path.write_bytes((ROOT / "tests/fixtures/fit-1.safetensors").read_bytes())
    options = {"epochs": 3, "patience": 5, "validation": 0.2}
    seed = tk.load(path, None)["seed"]
    resumed = fit(mlp(), checkpoint=path, resume=True, **options)
    tk.seed(0)
    assert_close(dict(resumed), dict(fit(mlp(), seed=seed, **options)), 1e-4)


def test_every_run_holds_out_the_same_rows_unless_it_has_a_seed():
    def held_out(**options):
        seen = []
        note = {"rows": lambda output, target: seen.append(target) or 0}
        rows = np.arange(len(X), dtype=float)[:, None]
        fit(
            layers.Linear(4, 1), X, rows, loss=losses.MSE(), metrics=note, validation=0.2, **options
        )
        return seen[-1].ravel().tolist()

    first = held_out()
    tk.seed(5)
    assert held_out() == first != held_out(seed=3)
    assert held_out(seed=3) == data.split(np.arange(len(X)), seed=3)[1].tolist()


@pytest.mark.parametrize(
    ("name", "choose"),
    [("auc", max), ("f1", max), ("top2_accuracy", max), ("perplexity", min), ("score", max)],
)
def test_a_built_in_metric_knows_its_direction(name, choose):
    chosen = {"score": tk.metrics.Recall()} if name == "score" else name
    options = {"metrics": chosen, "monitor": f"val_{name}", "patience": 9, "validation": (X, Y)}
    history = fit(mlp(), epochs=4, **options)
    values = history[f"val_{name}"]
    assert values[history.best_epoch] == choose(values)
    assert min(values) < max(values)


def monitored(name, **options):
    def add(run):
        run.logs[name] = run.epoch

    return fit(mlp(), callbacks=[add], monitor=name, patience=5, **options).best_epoch


@pytest.mark.parametrize("name", ["val_auc", "roc_auc_score", "macroF1", "val_r2", "acc", "acc1"])
def test_a_score_of_ones_own_needs_its_direction(name):
    with pytest.raises(ValueError, match="maximize=True or maximize=False"):
        monitored(name)
    assert (monitored(name, maximize=True), monitored(name, maximize=False)) == (1, 0)


@pytest.mark.parametrize(
    ("name", "taken"), [("layer2_norm", "lower"), ("f1_loss", "lower"), ("top_accuracy", "higher")]
)
def test_any_other_value_of_ones_own_gets_a_warning(name, taken):
    with pytest.warns(UserWarning, match=f"a {taken} '{name}' is taken to be better"):
        assert monitored(name) == (taken == "higher")


def test_other_data_is_refused_on_resuming(tmp_path):
    fit(mlp(), checkpoint=tmp_path / "run")
    before = (model := mlp()).state_dict()
    with pytest.raises(ValueError, match="had 101 rows, but these have 50"):
        fit(model, X[:50], Y[:50], checkpoint=tmp_path / "run", resume=True)
    assert_same(model.state_dict(), before)


def spoilt_weights():
    model = mlp()
    model[2].bias.set_value([0, np.inf, 0])
    return model


@pytest.mark.parametrize(
    ("make", "x", "message"),
    [
        (lambda: mlp(layers.Lambda(pt.sqrt)), X, r"Sequential.1 \(Lambda\) was the first"),
        (mlp, np.where(X > 2, np.nan, X), r"Sequential.0 \(Linear\) was given NaN"),
        (spoilt_weights, X, r"Sequential.2 \(Linear\) has NaN or infinity in its weights"),
    ],
)
def test_a_loss_that_is_not_finite_names_its_source_and_takes_no_step(make, x, message, backend):
    before = (model := make()).state_dict()
    with pytest.raises(FloatingPointError, match=f"{message}.*epoch 1, step 1"):
        fit(model, x, Y, batch_size=200)
    assert_same(model.state_dict(), before)


def test_validation_and_named_losses_are_watched_too():
    with pytest.raises(FloatingPointError, match=r"given NaN.*epoch 1, validation"):
        fit(mlp(), validation=(X * np.nan, Y))
    with pytest.raises(FloatingPointError, match="the loss is nan"):
        fit(lambda x, y: {"accuracy": 1, "loss": np.nan})


def test_a_run_that_fails_at_once_keeps_the_old_checkpoint(tmp_path):
    tk.save(tmp_path / "run", mlp(), mark=1)
    with pytest.raises(ValueError, match="expected input of shape"):
        fit(mlp(), X[:, :3], Y, checkpoint=tmp_path / "run")
    assert tk.load(tmp_path / "run", None) == {"mark": 1}


def test_a_mask_is_not_blamed():
    attention = layers.MultiheadAttention(4, 2)
    model = layers.Sequential(
        layers.Lambda(lambda x: attention(x, is_causal=True)[0]), layers.Lambda(pt.log)
    )
    x = normal(5, 3, 4)
    with pytest.raises(FloatingPointError, match=r"Sequential.1 \(Lambda\)"):
        fit(model, x, x, loss=losses.MSE())


def test_weights_spoilt_by_an_update_are_not_saved(tmp_path):
    model = mlp()
    tk.save(tmp_path / "run", model)
    with pytest.raises(FloatingPointError, match=r"parameter 0\.weight is not finite"):
        fit(model, optimizer=optim.SGD(1e39), checkpoint=tmp_path / "run", checkpoint_every=1)
    tk.load(tmp_path / "run", model)
    assert np.isfinite(model[0].weight.get_value()).all()


def test_logs_and_the_picture(tmp_path, capsys):
    def add(run):
        run.logs["twice"] = 2 * run.logs["loss"]

    history = fit(mlp(), validation=0.2, callbacks=[add], csv_log=tmp_path / "log", progress=True)
    assert_close(dict(pd.read_csv(tmp_path / "log")), {"epoch": [1, 2], **history})
    log = capsys.readouterr().err
    assert (log.count("\n"), log.count("val_loss"), log.count("\r")) == (2, 2, 0)
    figure = history.plot(tmp_path / "curve.png")
    assert [len(axes.lines) for axes in figure.axes] == [2, 1]
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_terminal_gets_a_bar():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    with contextlib.redirect_stderr(Terminal()) as terminal:
        fit(lambda x, y: time.sleep(0.12) or 1.0, epochs=1, progress=True)
    assert "4/5" in terminal.getvalue()


def test_tensorboard_reads_its_log(tmp_path):
    loader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    history = fit(mlp(), tensorboard=tmp_path)
    events = loader.EventAccumulator(str(tmp_path)).Reload().Tensors("loss")
    values = {event.step: event.tensor_proto.float_val[0] for event in events}
    assert values == pytest.approx(dict(enumerate(history["loss"], 1)))


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((X, Y[:5]), {}, r"equally many rows.*\(101, 4\), \(5,\)"),
        ((X,), {}, r"batches of \(inputs, targets\)"),
        ((X[:0], Y[:0]), {}, "no batch"),
        ((iter([(X, Y)]),), {}, "used up"),
        (("table.csv",), {}, "expected arrays or an iterable"),
        ((pd.DataFrame({"a": [1, None]}), [0, 1]), {}, "row 1, column 'a' is missing"),
        ((X[:2], pd.Series(["a", "b"], name="kind")), {}, r"\['kind'\].*data.Labels"),
        ((pd.DataFrame(X), Y), {"validation": (pd.DataFrame(X)[[1, 0, 2, 3]], Y)}, "columns are"),
        ((), {"loss": None}, "needs loss="),
        ((), {"resume": True}, "path of a checkpoint"),
        ((), {"metrics": "acc"}, "'accuracy'"),
        ((), {"validation": 1.5}, "fraction"),
        ((), {"patience": 2, "monitor": "val_loss"}, "monitor to be one of 'loss'"),
    ],
)
def test_mistakes_are_named(arrays, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(mlp(), *arrays, **options)


def test_overlapping_fits_guard_their_own_losses_and_no_others():
    first_is_in, second_is_in, first_is_out = (threading.Event() for _ in range(3))

    def run(arrived, awaited):
        class Meeting(tk.Callback):
            def on_step(self, run):
                arrived.set()
                assert awaited.wait(60)

        fit(mlp(), callbacks=[Meeting()])

    def is_unguarded():
        return np.isnan(mlp().accumulate_gradients(X * np.nan, Y, losses.CrossEntropy()))

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(run, first_is_in, second_is_in)
        assert first_is_in.wait(60)
        try:
            assert is_unguarded()
        finally:
            second = pool.submit(run, second_is_in, first_is_out)
            first.result()
            first_is_out.set()
        second.result()
    assert is_unguarded()
