"""What prediction keeps of the weights follows every change of them, by whatever route."""

import copy
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, normal

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.graph import internals
from toolkit.graph.storage import version_of
from toolkit.kernels import keeping

X, Y = normal(6, 16, 8, 8), normal(6, 3)
LOSS = losses.MSE()


class Net(tk.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = layers.Conv2d(16, 16, 3, padding=1), layers.BatchNorm(16)
        self.rnn, self.head = layers.GRU(16, 5), layers.Linear(5, 3)

    def symb_forward(self, x):
        return self.head(self.rnn(self.norm(self.conv(x)).mean(3).mT)[0][:, -1])


def afresh(model, x=X):
    return copy.deepcopy(model).eval().forward(x)


def training(step):
    def change(model):
        step(model.train())
        model.eval()

    return change


def three_calls(model):
    model.zero_grad_parameters()
    model.accumulate_gradients(X, Y, LOSS)
    optim.SGD(0.1).update_parameters(model)


def on_backend(name):
    def change(model):
        if name == "jax":
            pytest.importorskip("jax")
        usual = tk.get_backend()
        tk.set_backend(name)
        training(three_calls)(model)
        tk.set_backend(usual)

    return change


def statistics(model):
    model.accumulate_statistics(X)


def as_argument(model):
    tk.function(lambda net, x: tk.value_and_grad(lambda m: m(x).sum())(net)[0])(model, X)


def load(model):
    model.load_state_dict({name: 1.5 * x for name, x in model.state_dict().items()})


def there_and_back(model):
    model.astype("float64")
    load(model)
    model.astype("float32")


def replace(model):
    model.conv.weight = tk.Parameter(model.conv.weight.get_value() * 1.5)


CHANGES = {
    "set_value": lambda model: model.head.weight.set_value(model.head.weight.get_value() + 1),
    "a buffer": lambda model: model.norm.running_var.set_value(
        model.norm.running_var.get_value() + 1
    ),
    "load_state_dict": load,
    "astype": there_and_back,
    "a new parameter": replace,
    "three calls": training(three_calls),
    "TrainStep": training(lambda model: tk.TrainStep(model, LOSS, optim.SGD(0.1))(X, Y)),
    "accumulate_statistics": training(statistics),
    "an argument's statistics": training(as_argument),
    "the Python backend": on_backend("python"),
    "JAX": on_backend("jax"),
}


@pytest.fixture
def model():
    model = Net()
    model.accumulate_statistics(normal(*X.shape, seed=1))
    model.eval().forward(X)
    return model


@pytest.mark.parametrize("route", CHANGES)
def test_a_change_is_noticed(route, model):
    for _ in range(2):
        before = model.forward(X)
        CHANGES[route](model)
        after = model.forward(X)
        assert not np.array_equal(before, after)
        assert_same(after, afresh(model))
    assert all(version_of(p) >= 0 for p in model.parameters())


def compiled_elsewhere(x):
    return pytensor.function([], [], updates={x: x + np.float32(0.5)}, mode="FAST_RUN")


def adding_to(array):
    return lambda: np.add(array, 0.5, out=array)


@pytest.mark.parametrize(
    "lend",
    [
        lambda p: adding_to(p.get_value(borrow=True)),
        lambda p: adding_to(p.array),
        lambda p: adding_to(p.clone().get_value(borrow=True)),
        lambda p: adding_to(p.container.storage[0]),
        lambda p: lambda: p.clone().set_value(p.get_value() + 1),
        compiled_elsewhere,
        lambda p: compiled_elsewhere(p.clone()),
    ],
)
def test_a_weight_that_was_lent_may_change_at_any_time(lend, model):
    change = lend(model.conv.weight)
    for _ in range(3):
        before = model.forward(X)
        change()
        after = model.forward(X)
        assert not np.array_equal(before, after)
        assert_same(after, afresh(model))


def unnoticed_change(p):
    internals.storage_of(p)[0] += 1


def test_packed_weights_are_kept_while_they_are_only_read(model, tmp_path):
    before = model.forward(X)
    model.state_dict(), copy.deepcopy(model), pickle.dumps(model), tk.summary(model, X)
    tk.save(tmp_path / "saved", model=model)
    tk.function(lambda net, x: net(x))(model, X)
    model.accumulate_gradients(X, Y, LOSS)
    model.head.bias.get_value(borrow=True)  # which concerns no other weight
    model.forward(X)  # the statistics have been written back, and are folded again
    for p in (model.conv.weight, model.rnn.weight_hh_l0, model.head.weight):
        unnoticed_change(p)
    assert_same(model.forward(X), before)


def test_training_keeps_nothing(monkeypatch):
    monkeypatch.setattr(keeping.Keep, "take_from", None)
    model = Apply(lambda x, w: pt.tanh(x @ pt.sinh(w)), normal(3, 3))
    model.forward(Y)
    model.eval().accumulate_gradients(Y, Y, LOSS)
    with pytest.raises(ValueError, match="not callable"):
        model.forward(Y)


def test_a_stock_shared_variable_is_read_anew():
    w = pytensor.shared(normal(3, 3))
    model, live = Apply(lambda x: x @ pt.exp(w)).eval(), w.get_value(borrow=True)
    for _ in range(2):
        assert_close(model.forward(Y), Y @ np.exp(live))
        live += 1


def test_plans_take_turns_with_changes_between_them():
    """Each path through the decisions has its own kept values, at the same places."""

    def function(x, a, b):
        y = x @ pt.exp(a)
        y = pytensor.ifelse(x[0, 0] > 0, y @ pt.sin(b) @ a, y @ pt.cos(b))
        return y[x[:, 1] > 0] @ (a * b)[:, : x.shape[0]]

    rng, model = (
        np.random.default_rng(0),
        Apply(function, normal(9, 9), normal(9, 9, seed=1)).eval(),
    )
    for _ in range(60):
        if rng.random() < 0.3:
            model.weights[rng.integers(2)].set_value(rng.standard_normal((9, 9)))
        x = rng.standard_normal((rng.integers(2, 20), 9))
        a, b = (w.get_value() for w in model.weights)
        y = x @ np.exp(a) @ (np.sin(b) @ a if x[0, 0] > 0 else np.cos(b))
        assert_close(model.forward(x), y[x[:, 1] > 0] @ (a * b)[:, : len(x)])
