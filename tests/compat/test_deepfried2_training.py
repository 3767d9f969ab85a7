"""DeepFried2's criteria and optimizers against NumPy, and users' own subclasses."""

import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import signal, special
from support import ROOT, Apply, assert_close, normal, run_python

import toolkit as tk
from toolkit.compat import deepfried2 as df

X, Y = normal(5, 4), normal(5, 4, seed=1)
P, Q = special.softmax(X, 1), special.softmax(Y, 1)
LABELS, WEIGHTS = np.array([0, 3, 1, 3, 2.0]), np.arange(5.0)
NLL = -np.log(P[range(5), LABELS.astype(int)])
BCE = -Q * np.log(P) - (1 - Q) * np.log(1 - P)
GAPS = np.where(Y > 0, Y, np.nan)


@pytest.mark.parametrize(
    ("criterion", "output", "target", "expected"),
    [
        (df.ClassNLLCriterion(), P, LABELS, NLL.mean()),
        (df.ClassNLLCriterion(), P, Q, -(Q * np.log(P)).sum(1).mean()),
        (df.ClassNLLCriterion(0.2), P, LABELS, np.clip(NLL, *-np.log([0.8, 0.2])).mean()),
        (df.ClassNLLCriterion(log=False), np.log(P).T[None], LABELS[None], NLL.mean()),
        (df.ClassNLLCriterion(classprob_axis=2), P[None], LABELS[None], NLL.mean()),
        (df.ClassNLLCriterion().enable_weights(), P, [LABELS, WEIGHTS], NLL @ WEIGHTS / 10),
        (df.ClassNLLCriterion().enable_maskval(-1), P, [0, -1, 1, -1, -1], NLL[[0, 2]].mean()),
        (df.BCECriterion(), P, Q, BCE.mean()),
        (df.BCECriterion(sumaxis=1), P, Q, BCE.sum(1).mean()),
        (df.BCECriterion(0.1), [0.0], [1.0], np.log(10)),
        (df.MSECriterion(), X, Y, np.mean((X - Y) ** 2)),
        (df.MSECriterion().enable_maskval(np.nan), X, GAPS, np.nanmean((X - GAPS) ** 2)),
        (
            df.MADCriterion().enable_weights(),
            X,
            [Y, WEIGHTS[:, None]],
            abs(X - Y).mean(1) @ WEIGHTS / 10,
        ),
        (df.MADCriterion().enable_nonzero_averaging(), [1.0, 2, 3], [1.0, 0, 0], 2.5),
        (df.RMSECriterion(), X, Y, np.linalg.norm(X - Y, axis=1).mean()),
        (df.RMSECriterion(0, eps=1), X, Y, np.sqrt(1 + ((X - Y) ** 2).sum(0)).mean()),
        (
            df.ParallelCriterion(df.ClassNLLCriterion(), (2, df.BCECriterion())),
            [P, P],
            [LABELS, Q],
            NLL.mean() + 2 * BCE.mean(),
        ),
        (
            df.ParallelCriterion(repeat_target=True).add(3, df.MADCriterion()),
            [X],
            Y,
            3 * abs(X - Y).mean(),
        ),
    ],
)
def test_criterion(criterion, output, target, expected):
    assert_close(criterion.forward(output, target), expected)


def test_saturated_probabilities_keep_finite_costs_and_gradients():
    for last, criterion, target, expected in (
        (df.SoftMax(), df.ClassNLLCriterion(), [1.0], [1, -1]),
        (df.Sigmoid(), df.BCECriterion(sumaxis=1), [[0.0, 1.0]], [1, -1]),
    ):
        model = df.Sequential(df.Bias(2), last)
        assert_close(model.accumulate_gradients([[1e4, -1e4]], target, criterion), 2e4)
        assert_close(model[0].b.grad.get_value(), expected)


def test_penalties_and_per_sample_costs():
    model, criterion = df.Linear(4, 4, bias=1), df.MSECriterion()
    with pytest.raises(ValueError, match="enable_per_sample_cost"):
        criterion.last_per_sample_cost()
    criterion.add_penalty(df.L1WeightDecay(model)).add_penalty(0.5, df.L2WeightDecay(model))
    w = model.W.get_value()
    errors = X @ w + 1 - Y
    cost = model.accumulate_gradients(X, Y, criterion.enable_per_sample_cost())
    assert_close(cost, np.mean(errors**2) + abs(w).sum() + 0.5 * (w**2).sum())
    assert_close(model.W.grad.get_value(), X.T @ errors / 10 + np.sign(w) + w)
    assert_close(criterion.last_per_sample_cost(), errors**2)
    assert_close(criterion.forward(X, Y, with_penalties=False), np.mean((X - Y) ** 2))
    assert_close(criterion.forward(X, Y, per_sample=True), (X - Y) ** 2)


def step_of(name, g, s, t, lr):
    """The change of a parameter. `s` holds two arrays of state."""
    if name in ("Momentum", "Nesterov"):
        s[0] = 0.8 * s[0] - lr * g
        return s[0] if name == "Momentum" else 0.8 * s[0] - lr * g
    if name == "AdaGrad":
        s[0] += g * g
        return -lr * g / np.sqrt(s[0] + 1e-7)
    if name == "Adam":
        s[:] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g * g
        return -lr * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * s[0] / (np.sqrt(s[1]) + 1e-8)
    s[0] = 0.8 * s[0] + 0.2 * g * g
    if name == "AdaDelta":
        step = -lr * g * np.sqrt((s[1] + 1e-7) / (s[0] + 1e-7))
        s[1] = 0.8 * s[1] + 0.2 * step**2
        return step
    s[1] = 0.8 * s[1] + 0.2 * g if name == "DQNProp" else 0
    return -lr * g / (1 if name == "SGD" else np.sqrt(s[0] - s[1] ** 2 + 1e-7))


@pytest.mark.parametrize(
    "optimizer",
    [
        *(kind(0.1) for kind in (df.SGD, df.AdaGrad, df.Adam)),
        *(kind(0.1, 0.8) for kind in (df.Momentum, df.Nesterov, df.RMSProp, df.DQNProp)),
        df.AdaDelta(0.8),
    ],
    ids=repr,
)
def test_optimizer_with_a_changing_rate(optimizer):
    model, name = df.Bias(4), type(optimizer).__name__
    expected, state = np.zeros(4), np.zeros((2, 4))
    for t in range(1, 30):
        lr = optimizer.hyperparams["alpha" if name == "Adam" else "lr"] = 2 / t
        model.b.grad.set_value(g := normal(4, seed=t))
        (model.evaluate if t % 2 else model.training)()  # which keeps the optimizer's state
        optimizer.update_parameters(model)
        expected += step_of(name, g.astype(float), state, t, lr)
    np.testing.assert_allclose(model.b.get_value(), expected, rtol=2e-4, atol=1e-6)


class Tracker(df.Module):
    """Written the old way: no super().__init__(), and symbols kept on self."""

    def __init__(self):
        self.gain = self._addparam(4, df.init.const(2), name="gain")
        self.fixed = self._addparam(4, 1, learn=False)
        self.absent = self._addparam_optional(4, None)
        self.total, self.calls = (df.th.shared(np.zeros((), df.floatX)) for _ in range(2))
        self.mean = None

    def symb_forward(self, symb_input):
        self.mean = df.T.mean(symb_input)
        y = df.T.nnet.relu(symb_input) * self.gain.param + self.fixed.param
        return y if self._mode == "train" else (y, -y)

    def get_stat_updates(self):
        return [(self.total, self.total + self.mean)]

    def get_extra_updates(self):
        return [(self.calls, self.calls + 1)]

    def get_extra_outputs(self):
        return self.mean


class Cubic(df.Criterion):
    def symb_forward(self, symb_input, symb_target):
        self._assert_same_dim(symb_input, symb_target)
        return df.T.sum(abs(symb_input - symb_target) ** 3, axis=1)


class Signs(df.Optimizer):
    def __init__(self, lr):
        df.Optimizer.__init__(self, lr=lr)

    def get_updates(self, params, grads, lr):
        for param, grad in zip(params, grads, strict=True):
            total = df.utils.create_param_state_as(param)
            yield total, total + grad
            yield param, param - lr * df.T.sgn(total + grad)


def test_users_own_subclasses(backend):
    model, criterion = df.Sequential(layer := Tracker()), Cubic()
    errors = 2 * np.maximum(X, 0) + 1 - Y
    for x in (X + 1, X):
        model.accumulate_statistics(x)
        model.zero_grad_parameters()
        cost = model.accumulate_gradients(x, Y, criterion)
        assert_close(layer.mean.val, x.mean())
    assert_close(cost, (abs(errors) ** 3).sum(1).mean())
    assert_close([layer.total.get_value(), layer.calls.get_value()], [2 * X.mean() + 1, 4])
    Signs(0.5).update_parameters(model)
    gain = 2 - 0.5 * np.sign((errors * abs(errors) * np.maximum(X, 0)).sum(0))
    assert_close([*model.__getstate__()[0]], [gain, np.ones(4)])
    assert model.unique_parameters() == ([layer.gain], [layer.gain.grad])
    assert [(p.learnable(), p.may_decay()) for p in model.parameters()] == [(1, 1), (0, 0)]
    layer.gain.zero_grad()
    assert not layer.gain.grad.get_value().any()
    model.evaluate()
    assert type(model.forward(X)) is list
    assert model.cache_info().compiles == 3
    with pytest.raises(ValueError, match="one rank"):
        criterion.forward(X, LABELS)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda t: t.batched_dot(t.constant(X), t.constant(Y)), (X * Y).sum(1)),
        (
            lambda t: t.batched_dot(t.constant(X[:, None]), t.constant(Y[..., None])),
            (X * Y).sum(1)[:, None, None],
        ),
        (lambda t: t.nnet.softplus(X) + t.nnet.sigmoid(X), np.logaddexp(0, X) + special.expit(X)),
        (lambda t: t.nnet.categorical_crossentropy(t.nnet.softmax(X), LABELS), NLL),
        (lambda t: t.nnet.binary_crossentropy(t.constant(P), Q), BCE),
        (
            lambda t: t.nnet.conv2d(X[None, None], Y[None, None], border_mode="full")[0, 0],
            signal.convolve(X, Y),
        ),
    ],
)
def test_what_t_adds(function, expected):
    assert_close(Apply(lambda: function(df.T)).forward(), expected)
    assert df.T.matrix().dtype == df.th.config.floatX == "float32"


def test_overridden_methods_are_honoured():
    class Fixed(df.SingleModuleContainer):
        scale = 1

        def parameters(self, learnable_only=False):
            return []

        def evaluate(self):
            df.SingleModuleContainer.evaluate(self)
            self.scale = 0

        def symb_forward(self, symb_input):
            return self.scale * self.modules[0](symb_input)

    model = df.Sequential(first := df.Linear(4, 4), Fixed(df.Linear(4, 4)))
    assert model.parameters() == [first.W, first.b]
    assert not tk.predict(model, X).any()


def test_a_users_logarithm_of_a_softmax_is_stable():
    model = df.Sequential(df.Bias(2), df.SoftMax())
    cost = model.accumulate_gradients([[120.0, 0]], [[1.0, 0]], lambda p, t: -t * df.T.log(p))
    assert (cost, *model[0].b.grad.get_value()) == (0, 0, 0)


def test_a_mask_over_part_of_a_sum_is_refused():
    criterion = df.BCECriterion(sumaxis=1).enable_maskval(-1)
    assert_close(criterion.forward([[0.5, 0.5]] * 2, [[1, 0], [-1, -1]]), 2 * np.log(2))
    with pytest.raises(ValueError, match="only a part"):
        criterion.forward([[0.5, 0.5]] * 2, [[1, 0], [-1, 1]])


def test_old_models_work_with_the_toolkits_own_tools(tmp_path):
    model = df.Sequential(df.Linear(4, 4), df.BatchNormalization(4, 0.5), df.SoftMax())
    options = {"loss": df.ClassNLLCriterion(), "optimizer": tk.optim.Adam(0.1), "progress": False}
    history = tk.fit(model, X, LABELS, epochs=30, checkpoint=tmp_path / "run", **options)
    assert history["loss"][-1] < history["loss"][0] / 2
    assert tk.summary(model, X).layers[0].parameters == 28 + 8  # with Winf and binf


def test_install_makes_the_old_imports_work():
    out = run_python("""
        import sys, pytensor.tensor, toolkit.compat
        toolkit.compat.install()
        import DeepFried2 as df, DeepFried2.utils, DeepFried2.datasets.mnist
        import DeepFried2.optimizers as optim
        from DeepFried2.containers.Backward import backward
        from DeepFried2.criteria.WeightDecay import L2WeightDecay
        from DeepFried2.init.Xavier import xavier
        from DeepFried2.layers import *
        from DeepFried2.layers.PoolingCUDNN import PoolingCUDNN
        from DeepFried2.Module import Module
        from DeepFried2.zoo.download import download
        print(df is toolkit.compat.deepfried2, hasattr(pytensor.tensor, "nnet"))
        print((Module, UpSample, download) == (df.Module, df.UpSample, df.zoo.download))
        print("pandas" in sys.modules, "sklearn" in sys.modules)
        import pandas
        from sklearn.cross_validation import train_test_split
        print(*map(len, train_test_split(pandas.DataFrame({"a": range(4)}).as_matrix())))
    """)
    assert out.split() == ["True", "False", "True", "False", "False", "3", "1"]


@pytest.mark.slow
def test_an_old_lenet_runs_unchanged():
    script = ROOT / "scripts/examples/deepfried2_lenet.py"
    out = subprocess.check_output([sys.executable, "-m", "toolkit.compat", script], text=True)
    assert float(re.search(r"([\d.]+)%", out)[1]) > 96
