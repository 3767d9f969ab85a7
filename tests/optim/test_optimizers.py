import copy
import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from support import (
    Apply,
    assert_close,
    assert_same,
    batch,
    inner_product,
    mlp,
    normal,
    stateful_mlp,
)

import toolkit as tk
from toolkit import layers, losses, optim

SETTINGS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
]


def three_calls(model, loss, opt):
    def step(x, y):
        model.zero_grad_parameters()
        cost = model.accumulate_gradients(x, y, loss)
        opt.update_parameters(model)
        return cost

    return step


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_follows_pytorch(name, settings, backend, torch):
    nn = torch.nn
    theirs, ours = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), mlp()
    ours.load_state_dict(theirs.state_dict())
    reference = getattr(torch.optim, name)(theirs.parameters(), **settings)
    step = tk.TrainStep(ours, losses.CrossEntropy(), getattr(optim, name)(**settings))
    for i in range(100):
        x, y = batch(seed=i)
        reference.zero_grad()
        cost = nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(y))
        cost.backward()
        reference.step()
        assert_close(step(x, y), cost.detach())
    assert_close(ours.state_dict(), dict(theirs.state_dict()))


def test_the_step_and_the_three_calls_share_state_and_agree(backend):
    results = []
    for pattern in ("000000", "111111", "010011"):
        tk.seed(0)
        parts = stateful_mlp(), losses.CrossEntropy(), optim.Adam(0.01, eps=1e-3)
        steps = tk.TrainStep(*parts), three_calls(*parts)
        costs = [steps[int(which)](*batch(seed=i)) for i, which in enumerate(pattern)]
        results.append(parts[0].state_dict() | {"costs": costs})
    assert_close(results[1], results[0])
    assert_close(results[2], results[0])


def test_setting_a_hyperparameter_compiles_nothing():
    model, opt = Apply(lambda _, w: w, [1.0]), optim.SGD(0.5)
    step = tk.TrainStep(model, inner_product, opt)
    step(None, [1.0])
    opt.lr, opt.momentum = 0.25, 0.5
    step(None, [1.0])
    assert_same(model.weights[0].get_value(), [1 - 0.5 - 0.25 * 1.5])
    assert (step.cache_info(), opt.lr) == ((1, 1), 0.25)


def test_bad_hyperparameters_are_refused():
    opt = optim.Adam()
    for name, value in [
        ("lr", -1),
        ("lr", np.nan),
        ("lr", "fast"),
        ("betas", (0.9, 1.0)),
        ("betas", 0.9),
    ]:
        with pytest.raises((ValueError, TypeError), match=f"Adam: .*{name}"):
            setattr(opt, name, value)
    with pytest.raises(AttributeError, match=r"no 'learning_rate'.*lr"):
        opt.learning_rate = 0.1
    with pytest.raises(TypeError, match="Adam: expected a number for lr, got"):
        optim.Adam(mlp().parameters(), "fast")
    assert (opt.lr, opt.betas) == (1e-3, (0.9, 0.999))


class Signs:
    """A user's transform: the gradient's sign, over the number of steps so far."""

    def init(self, params):
        return {"count": 0}

    def update(self, grads, state, params):
        count = state["count"] + 1
        return {name: pt.sign(g) / count for name, g in grads.items()}, {"count": count}


def test_chains_take_a_users_transform_and_end_in_a_named_optimizer(backend):
    model, opt = Apply(lambda _, w: w, [0.0, 0.0]), optim.chain(Signs(), optim.SGD(0.5))
    for step in (tk.TrainStep(model, inner_product, opt), three_calls(model, inner_product, opt)):
        step(None, [3.0, -2.0])
    assert_same(model.weights[0].get_value(), [-0.75, 0.75])
    assert opt.lr == 0.5


def test_named_optimizers_equal_their_chains():
    chains = [
        (optim.Adam(0.1), [optim.scale_by_adam()]),
        (optim.SGD(0.1, 0.9, weight_decay=0.1), [optim.add_decayed_weights(0.1), optim.trace(0.9)]),
    ]
    for named, transforms in chains:
        models = [model := mlp(), copy.deepcopy(model)]
        for model, opt in zip(
            models,
            (named, optim.Optimizer(optim.chain(*transforms, optim.scale(-0.1)))),
            strict=True,
        ):
            for i in range(3):
                three_calls(model, losses.CrossEntropy(), opt)(*batch(seed=i))
        assert_close(models[0].state_dict(), models[1].state_dict())


@pytest.mark.parametrize("make_step", [tk.TrainStep, three_calls])
def test_freezing_and_replacing_are_honoured_and_state_follows_its_parameter(make_step):
    model = mlp()
    step = make_step(model, losses.CrossEntropy(), optim.Adam(0.1))

    def moves():
        before = model.state_dict()
        step(*batch())
        return {name: abs(value - before[name]) for name, value in model.state_dict().items()}

    model[0].freeze()
    for _ in range(3):
        assert not moves()["0.weight"].any()
    model[0].unfreeze()
    moved = moves()  # a first step of Adam has the length lr, and later ones do not
    assert_close(moved["0.bias"], np.full(6, 0.1), 1e-4)
    assert abs(moved["2.bias"] - 0.1).max() > 1e-3
    model[2] = layers.Linear(6, 3)
    assert_close(moves()["2.bias"], np.full(3, 0.1), 1e-4)


@pytest.mark.parametrize("make_step", [tk.TrainStep, three_calls])
def test_a_parameter_that_the_loss_misses_stays(make_step, backend):
    model = Apply(lambda x, used, unused: x * used, [1.0], [1.0])
    make_step(model, losses.MSE(), optim.SGD(0.125, weight_decay=1))([1.0], [0.0])
    assert [w.get_value().item() for w in model.weights] == [0.625, 1]
    assert make_step(layers.ReLU(), losses.MSE(), optim.Adam())([2.0], [0.0]) == 4


@pytest.mark.parametrize("make_step", [tk.TrainStep, three_calls])
def test_tied_weights_get_one_update_from_the_summed_gradient(make_step, backend):
    a, b = layers.Linear(1, 1, bias=False), layers.Linear(1, 1, bias=False)
    b.weight = a.weight
    a.weight.set_value([[2.0]])
    model = layers.Sequential(a, b, a)
    make_step(model, inner_product, optim.SGD(0.125))([[1.0]], [[1.0]])
    assert a.weight.get_value().item() == 2 - 0.125 * 3 * 2**2
    assert len(model.parameters()) == 1


@pytest.mark.parametrize("opt", [optim.Adam(betas=(0.5, 0.5)), optim.SGD(0.1, 0.5)])
def test_the_state_of_dead_units_decays_to_zero_not_to_slow_subnormals(opt):
    model = Apply(lambda _, w: w, np.zeros(100_000))
    step = tk.TrainStep(model, inner_product, opt)
    step(None, normal(100_000))
    for _ in range(160):
        step(None, np.zeros(100_000, "float32"))
        for buffer in opt._store.by_parameter[model.weights[0].lineage].values():
            assert not np.any((buffer.array != 0) & (abs(buffer.array) < np.finfo("float32").tiny))
    assert np.float32(1e-38) / np.float32(10) > 0  # and this thread's arithmetic is as it was


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda step: pickle.loads(pickle.dumps(step))]
)
def test_a_copied_step_goes_on_like_the_original(duplicate):
    step = tk.TrainStep(mlp(), losses.CrossEntropy(), optim.Adam(0.1))
    step(*batch())
    twin = duplicate(step)
    assert [twin(*batch(seed=i)) for i in range(3)] == [step(*batch(seed=i)) for i in range(3)]
    twin.opt.lr = 0
    assert step.opt.lr == 0.1


def test_state_survives_a_switch_of_dtype():
    steps = [step := tk.TrainStep(mlp(), losses.CrossEntropy(), optim.Adam(0.1))]
    step(*batch())
    steps.append(copy.deepcopy(step))
    step.model.astype("float64")
    assert [s(*batch(seed=1)).dtype for s in steps] == ["float64", "float32"]
    assert_close(steps[0].model.state_dict(), steps[1].model.state_dict())
