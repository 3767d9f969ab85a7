"""What a PyTorch user types either works, or says how it is spelt here."""

import copy
import math
import pickle
from collections import OrderedDict

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, batch, gradients, mlp, normal

import toolkit as tk
from toolkit import functional, init, layers, losses, optim

TABLE = np.arange(5.0)


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        (lambda x: TABLE[x.argmax()], r"pt.as_tensor\(table\)\[t\]"),
        (lambda x: [1, 2][x.argmax()], r"pt.as_tensor\(table\)\[t\]"),
        (lambda x: x * (x.sum() != 0), "pt.neq"),
        (lambda x: x / math.sqrt(x.shape[1]), "pt.sqrt"),
        (lambda x: pt.max(x, x), "pt.maximum"),
        (lambda x: pt.transpose(x, 0, 1), "swapaxes"),
        (lambda x: x.view(-1), "x.reshape"),
        (lambda x: x.unsqueeze(1), "pt.expand_dims"),
        (lambda x: x.detach(), "disconnected_grad"),
        (lambda x: x.permute(0, 2, 1), "x.transpose"),
        (lambda x: x.masked_fill(x > 0, 1), "pt.switch"),
        (lambda x: x.softmax(-1), r"tk.functional.softmax\(x\)"),
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: x.mean(1, keepdim=True), "keepdims="),
        (lambda x: x.size(0), r"x.shape\[0\]"),
        (lambda x: len(x), r"x.shape\[0\]"),
        (lambda x: x.reshape(2, 3, -1), "one tuple"),
        (lambda x: x.reshape(2, -1), "one tuple"),
        (lambda x: pt.zeros(2, 3), "tuple"),
        (lambda x: x.repeat(2, 1, 1), "pt.tile"),
        (lambda x: x.item(), "tk.debug.print"),
        (lambda x: x.__setitem__(0, 1), r"\.set\(value\)"),
        (lambda x: pt.relu(x), "tk.functional.relu"),
        (lambda x: pt.cat([x, x]), "pt.concatenate"),
        (lambda x: pt.randn_like(x), "tk.random.normal"),
        (lambda x: functional.cross_entropy(x, x), "losses.CrossEntropy"),
    ],
)
@pytest.mark.filterwarnings("ignore:== and !=")
def test_a_habit_in_symb_forward_gets_our_spelling(habit, spelling):
    with pytest.raises((AttributeError, TypeError, ValueError), match=spelling):
        Apply(habit).forward(normal(2, 3, 4))


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        (lambda x, w: x if x.shape[1] == 3 else -x, "pt.eq"),
        (lambda x, w: x if x.shape[1] != x.shape[0] else -x, "pt.neq"),
        (lambda x, w: x.transpose(0, 1), r"x\.swapaxes\(0, 1\)"),
        (lambda x, w: x[None].transpose(1, 2), "swapaxes"),
        (lambda x, w: x.max(1)[0], "give only values"),
        (lambda x, w: x.min(1)[0], "give only values"),
        (lambda x, w: x.sort(-1)[1], "argsort"),
        (lambda x, w: x.flatten(1), "layers.Flatten"),
        (lambda x, w: x * w.get_value(), "use the parameter itself"),
        (lambda x, w: (layers.ReLU(inplace=True)(x), x)[1], "x = layer"),
        (lambda x, w: (functional.relu(x, True), x)[1], "x = layer"),
    ],
)
def test_a_habit_that_would_pass_in_silence_warns(habit, spelling):
    with pytest.warns(UserWarning, match=spelling) as caught:
        Apply(habit, normal(2, 3)).forward(normal(2, 3))
    assert caught[0].filename == __file__


def test_observing_leaves_pytensor_as_it_was():
    Apply(lambda x: x).forward(1.0)
    assert not {"__eq__", "__getitem__", "transpose", "flatten"} & vars(pt.TensorVariable).keys()
    assert pt.vector().tag.trace


@pytest.mark.parametrize(
    ("habit", "spelling"),
    [
        (lambda: mlp().cuda(), "tk.set_backend"),
        (lambda: mlp().double(), "astype"),
        (lambda: mlp().register_forward_hook, "Capture"),
        (lambda: layers.Linear(2, 2, device="cpu"), "Linear: device is not supported; leave it"),
        (lambda: layers.RNN(2, 2, dtype="float64"), "astype"),
        (lambda: layers.LSTM(2, 2, proj_size=1), "layers.Recurrent"),
        (lambda: layers.BatchNorm(2, track_running_stats=False), "BatchNorm2d"),
        (lambda: losses.MSE(size_average=False), "reduction="),
        (lambda: layers.CrossEntropyLoss, "toolkit.losses"),
        (lambda: losses.MSELoss, "write MSE"),
        (lambda: layers.Conv2D, "it has Conv"),
        (lambda: tk.no_grad, "leave it out"),
        (lambda: optim.Adam().step(), "update_parameters"),
        (lambda: optim.SGD(maximize=True), "negate the loss"),
        (lambda: tk.Parameter([1]).data.zero_(), "set_value"),
        (lambda: tk.Parameter([1]).detach(), r"p.numpy\(\)"),
        (lambda: init.zeros_(tk.Parameter([1, 2])[:1]), "set_value"),
    ],
)
def test_a_habit_outside_gets_our_spelling(habit, spelling):
    with pytest.raises((AttributeError, TypeError), match=spelling):
        habit()


def test_requires_grad_data_and_grad_can_be_set():
    model = mlp()
    model[0].weight.requires_grad, model[0].bias.data = False, np.ones(6)
    model.accumulate_gradients(*batch(), losses.CrossEntropy())
    assert not model[0].weight.trainable
    assert not model[0].weight.grad.numpy().any()
    assert model[0].bias.numpy().tolist() == [1] * 6
    model[0].bias.grad, model[2].bias.grad = None, [1, 2, 3]
    assert not gradients(model)["0.bias"].any()
    assert gradients(model)["2.bias"].tolist() == [1, 2, 3]
    with pytest.warns(UserWarning, match="set_value"):  # noqa: PT031
        p = model[0].bias
        p -= 0.1 * p.grad


def test_a_parameter_gives_numbers_outside_symbolic_code():
    p = tk.Parameter([[3.0, 4.0]])
    assert (np.asarray(p).dtype, np.linalg.norm(p), p.numel()) == ("float32", 5, 2)
    assert np.allclose(tk.Parameter(p), p)
    np.asarray(p)[...] = p.numpy()[...] = 0
    assert p.numpy().any()
    assert isinstance(p.shape, pt.TensorVariable)
    assert isinstance(p.size, pt.TensorVariable)


def added_in_place(w):
    array = np.zeros(2)
    array += w
    return array


@pytest.mark.parametrize(
    ("function", "derivative"),
    [
        (np.exp, np.exp),
        (np.square, lambda w: 2 * w),
        (lambda w: np.array([2.0, 3.0]) * w, lambda w: [2, 3]),
        (lambda w: np.float64(2) - w, lambda w: [-1, -1]),
        (lambda w: np.eye(2) @ w, np.ones_like),
        (lambda w: np.maximum(w, 1.5), lambda w: [0, 1]),
        (lambda w: np.asarray(w).item(), np.ones_like),
        (lambda w: np.sum([w, w]), lambda w: [2, 2]),
        (added_in_place, np.ones_like),
    ],
)
def test_numpys_functions_keep_a_parameter_symbolic(function, derivative):
    model = Apply(lambda _, w: function(w), [1.0, 2.0])
    model.accumulate_gradients(0.0, None, lambda y, _: y.sum())
    assert_close(gradients(model)["weights.0"], derivative(np.array([1.0, 2.0])))
    assert pytensor.grad(model(pt.scalar()).sum(), model.weights[0]).ndim == 1


@pytest.mark.parametrize(
    "function", [lambda w: w.numpy(), lambda w: w.item(), lambda w: np.asarray(w, float)]
)
@pytest.mark.parametrize("x", [1.0, pt.scalar()], ids=["traced", "plain graph"])
def test_a_parameter_never_becomes_a_constant_in_symbolic_code(function, x):
    with pytest.raises(TypeError, match="would be a constant"):
        Apply(lambda x, w: x * function(w), [1.0])(x)


def test_walking_a_model_goes_as_in_pytorch(torch):
    def build(nn):
        inner = nn.Sequential(OrderedDict(norm=nn.BatchNorm1d(2), act=nn.ReLU(inplace=True)))
        inner.add_module("last", nn.Linear(2, 2))
        stack = nn.ModuleList([nn.Tanh(), inner])
        stack.insert(1, nn.Linear(2, 2))
        stack += [nn.ModuleDict({"z": nn.Linear(1, 1), "a": nn.Identity()})]
        del stack[0]
        stack.register_buffer("extra", torch.ones(2))
        return stack

    def walked(model):
        applied = []
        model.apply(lambda module: applied.append(type(module).__name__))
        methods = model.named_children, model.named_modules, model.named_parameters
        names = [[name for name, _ in method()] for method in methods]
        last = type(model.get_submodule("1")[1:].last).__name__
        return applied, names, sorted(dict(model.named_buffers())), sorted(model.state_dict()), last

    ours = build(layers)
    assert walked(ours) == walked(build(torch.nn)) == walked(pickle.loads(pickle.dumps(ours)))


def test_set_submodule_reaches_into_containers_and_wrappers():
    model = Apply(None)
    model.blocks = [layers.ModuleDict({"a": layers.Capture(mlp(), "0")})]
    model.set_submodule("blocks.0.a.1", new := layers.ReLU())
    assert model.blocks[0].a.model[1] is new
    with pytest.raises(AttributeError, match=r"no module 'blocks\.1', only blocks\.0,"):
        model.set_submodule("blocks.1", new)


@pytest.mark.parametrize("name", ["train", "a.b", ""])
def test_a_bad_name_leaves_a_sequential_as_it_was(name):
    model = mlp()
    with pytest.raises(ValueError, match="expected a name"):
        model.add_module(name, layers.ReLU())
    assert list(model.state_dict()) == list(mlp().state_dict())


def test_training_is_the_mode_unless_a_class_has_its_own():
    model, dropout = Apply(None), layers.Dropout()
    assert (model.training, model.eval().training) == (True, False)
    dropout.training, model.training = False, "mine"
    assert (dropout.training_mode, copy.copy(model.train()).training) == (False, "mine")


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("uniform_", {"a": -2, "b": 1}),
        ("normal_", {"mean": 1, "std": 0.1}),
        ("trunc_normal_", {"std": 3}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("kaiming_normal_", {"nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 2}),
        *((name, {}) for name in ("zeros_", "ones_", "eye_")),
    ],
)
def test_filling_a_parameter_has_pytorchs_distribution(name, named, torch):
    ours = getattr(init, name)(tk.Parameter(np.zeros((400, 100))), **named).numpy()
    theirs = getattr(torch.nn.init, name)(torch.zeros(400, 100), **named).numpy()
    levels = [0.01, 0.2, 0.5, 0.8, 0.99]
    difference = np.quantile(ours, levels) - np.quantile(theirs, levels)
    assert abs(difference).max() <= 0.1 * theirs.std()


def test_overriding_a_layers_forward_warns():
    with pytest.warns(UserWarning, match="Residual overrides forward.*symb_forward"):

        class Residual(layers.Sequential):
            def forward(self, x):
                return x + super().forward(x)


def test_comparing_a_shape_with_a_tuple_warns():
    with pytest.warns(UserWarning, match="pt.specify_shape"):
        tk.function(lambda x: -x if x.shape == (2,) else x)(np.ones(2))


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (lambda y: y.reshape((-1, 5)), 28),
        (lambda y: y[-1], 4),
        (lambda y: y.mean(axis=0), 4),
        (lambda y: y.swapaxes(0, 1)[:, 0], 4),
    ],
)
def test_a_loss_may_arrange_the_outputs_rows_itself(rows, count):
    model, x, labels = layers.Linear(3, 5), normal(7, 4, 3), np.arange(count) % 5
    loss = losses.CrossEntropy()
    cost = model.accumulate_gradients(x, labels, lambda y, t: loss(rows(y), t))
    assert_close(cost, loss(rows(model(x)), labels))


def test_a_loss_that_pairs_rows_needs_as_many_targets():
    model, x = layers.Linear(3, 2), normal(4, 3)
    for target, loss in [
        (normal(1), lambda y, t: (y[:, 0] - t) ** 2),
        (np.array([0, 1]), lambda y, t: y[pt.arange(t.shape[0]), t]),
    ]:
        with pytest.raises(ValueError, match=r"as many targets as outputs, got output \(4, 2\)"):
            model.accumulate_gradients(x, target, loss)
