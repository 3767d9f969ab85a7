"""Loss scales, and steps on any objective."""

import numpy as np
import pytensor.tensor as pt
import pytest
from support import (
    Apply,
    assert_close,
    assert_same,
    batch,
    gradients,
    inner_product,
    normal,
    stateful_mlp,
)

import toolkit as tk
from toolkit import layers, losses, optim


def scaled_step(opt, loss_scale):
    return tk.TrainStep(Apply(lambda _, w: w, [0.0]), inner_product, opt, loss_scale)


def test_the_dynamic_scale_follows_its_rule(backend):
    step, scales = scaled_step(optim.SGD(), optim.DynamicLossScale(8, 2, 3)), []
    for flag in "FFFTFFFTFF":
        step(None, [np.inf if flag == "T" else 3.0])
        assert step.overflowed == (flag == "T")
        assert step.overflowed or step.grad_norm == 3
        scales.append(step.scale / 8)
    assert scales == [1, 1, 2, 1, 1, 1, 2, 1, 1, 1]
    resumed = scaled_step(optim.SGD(), optim.DynamicLossScale(1, 2, 3))
    resumed.load_state_dict(step.state_dict())
    resumed(None, [1.0])
    assert resumed.scale == 16
    for _ in range(6):
        step(None, [np.nan])
    assert step.scale == 1


def test_an_overflow_leaves_all_state_as_it_was(backend):
    opt = optim.ema(
        optim.chain(optim.clip_by_global_norm(1), optim.Adam(optim.schedules.cosine(0.1, 9)))
    )
    step, (x, y) = (
        tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), opt, loss_scale=1024),
        batch(),
    )
    step(x, y)
    before = step.model.state_dict() | step.state_dict()
    x[0, 0] = np.inf
    step(x, y)
    assert step.overflowed
    after = step.model.state_dict() | step.state_dict()
    assert {k: v.tobytes() for k, v in after.items()} == {k: v.tobytes() for k, v in before.items()}


def test_a_scale_is_divided_out_before_clipping():
    results = []
    for scale in (None, 1024):
        tk.seed(0)
        opt = optim.chain(optim.clip_by_global_norm(0.5), optim.SGD(0.1))
        step = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), opt, scale)
        results.append(
            {"costs": [step(*batch(seed=i)) for i in range(3)]} | step.model.state_dict()
        )
    assert_close(*results)


def test_an_override_leaves_the_dynamic_scale_alone():
    step = scaled_step(optim.SGD(1), optim.DynamicLossScale(4, window=1))
    for scale, overflows in ((8e37, True), (2, False)):
        step(None, [16.0], loss_scale=scale)
        assert (step.overflowed, step.scale) == (overflows, 4)
    assert (step.model.weights[0].get_value(), step.cache_info().compiles) == (-16, 1)
    with pytest.raises(ValueError, match="loss_scale"):
        step(None, [1.0], loss_scale=0)


def test_an_overflow_lets_the_window_stand():
    step = scaled_step(optim.apply_every(2, optim.SGD(1)), 2)
    for g in (100, np.inf, 1, 2):
        step(None, [float(g)])
    assert step.model.weights[0].get_value() == -101


def test_an_objective_updates_only_its_parameters_but_all_statistics(backend):
    first, second, x = layers.Linear(4, 4), layers.BatchNorm(4), normal(8, 4)
    step = tk.TrainStep.from_objective(
        lambda x: ((second(y := first(x)) ** 3).mean(), {"y": y}), optim.SGD(1), first
    )
    expected, before = first.forward(x), first.state_dict()
    _, extras = step(x)
    assert_close(extras["y"], expected)
    assert not np.allclose(first.weight.get_value(), before["weight"])
    assert_same(second.weight.get_value(), np.ones(4))
    assert_close(second.running_mean.get_value(), 0.1 * expected.mean(0))
    second.eval()
    step(x)
    assert_close(second.running_mean.get_value(), 0.1 * expected.mean(0))


def test_an_objective_can_carry_recurrent_state():
    rnn, x = layers.GRU(2, 3), normal(2, 8, 2)

    def objective(x, h):
        y, h = rnn(x, h)
        return y.sum(), h

    step, h = tk.TrainStep.from_objective(objective, optim.SGD(0), [rnn]), np.zeros((1, 2, 3))
    for piece in np.split(x, 4, axis=1):
        _, h = step(piece, h)
    assert_close(h, rnn.forward(x)[1])
    with pytest.raises(TypeError, match="scalar loss"):
        tk.TrainStep.from_objective(lambda x: rnn(x), optim.SGD(), rnn)(x)


def test_a_gradient_penalty_trains_a_convolutional_critic_as_in_pytorch(backend, torch):
    def critic(nn):
        return nn.Sequential(
            nn.Conv2d(2, 3, 3, 2, 1),
            nn.Tanh(),
            nn.AvgPool2d(2),
            nn.Conv2d(3, 4, 2),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(4, 1),
        )

    ours, theirs, x = (
        critic(layers),
        critic(torch.nn),
        torch.tensor(normal(5, 2, 8, 8), requires_grad=True),
    )
    ours.load_state_dict(theirs.state_dict())
    (slopes,) = torch.autograd.grad(theirs(x).sum(), x, create_graph=True)
    ((slopes.flatten(1).norm(dim=1) - 1) ** 2).mean().backward()

    def penalty(x):
        slopes = tk.grad(lambda x: ours(x).sum())(x)
        return ((pt.sqrt((slopes**2).sum(axis=(1, 2, 3))) - 1) ** 2).mean()

    before = ours.state_dict()
    tk.TrainStep.from_objective(penalty, optim.SGD(1), ours)(x.detach())
    expected = {
        name: before[name] - (0 if p.grad is None else p.grad.numpy())
        for name, p in theirs.named_parameters()
    }
    assert_close(ours.state_dict(), expected)
    assert not any(grad.any() for grad in gradients(ours).values())
