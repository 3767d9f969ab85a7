"""Groups, schedules, and transforms that wrap others."""

import numpy as np
import pytest
from support import Apply, assert_close, assert_same, batch, inner_product, mlp, normal

import toolkit as tk
from toolkit import losses, optim
from toolkit.graph.nodes import nodes_of
from toolkit.kernels.plan import Plan
from toolkit.optim import schedules


def stepping(opt, size=1):
    model = Apply(lambda _, w: w, np.zeros(size))
    return tk.TrainStep(model, inner_product, opt), model.weights[0]


def test_micro_batches_equal_the_whole_batch(backend):
    results = []
    for k in (1, 4):
        tk.seed(0)
        adam = optim.Adam(schedules.exponential(0.1, 0.5))
        step = tk.TrainStep(
            mlp(), losses.CrossEntropy(), optim.apply_every(k, adam, mean=True) if k > 1 else adam
        )
        for x, y in (batch(16, seed=i) for i in range(5)):
            for part in zip(np.split(x, k), np.split(y, k), strict=True):
                step(*part)
        assert step.opt.updates == 5
        results.append(step.model.state_dict())
    assert_close(*results)


def test_a_nan_is_skipped_and_the_rest_of_its_window_stands():
    step, w = stepping(optim.apply_every(2, optim.skip_nonfinite(optim.SGD(1, 0.5))))
    seen = []
    for g in (1, 1, np.nan, 1, 1, np.inf, 2, 2):
        step(None, [float(g)])
        seen.append(w.get_value().item())
    assert seen == [0, -2, -2, -2, -5, -5, -5, -10.5]
    assert step.opt.skipped == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda sgd: optim.ema(optim.apply_every(4, sgd), 0.5),
        lambda sgd: optim.apply_every(4, optim.ema(sgd, 0.5)),
        lambda sgd: optim.chain(optim.ema(optim.scale(1), 0.5), optim.apply_every(4, sgd)),
        lambda sgd: optim.chain(optim.apply_every(4, optim.scale(1)), optim.ema(sgd, 0.5)),
    ],
)
def test_an_average_moves_once_for_each_applied_update(make):
    step, w = stepping(make(optim.SGD(1, 0.5)))
    for _ in range(11):
        step(None, [1.0])
    assert w.get_value() == -4 - 6
    assert step.opt.averaged(step.model).weights[0].get_value() == (-2 - 10) / 2


def test_an_average_goes_on_toward_a_frozen_layer_and_none_is_kept_for_one_never_trained():
    model, opt = mlp(), optim.ema(optim.SGD(0.5), 0.5)
    step = tk.TrainStep(model, losses.CrossEntropy(), opt)
    model[0].freeze()
    step(*batch())
    assert not any("weights.0" in key for key in opt.state_dict())
    model[0].unfreeze()
    step(*batch())
    model[0].freeze()
    gaps = []
    for _ in range(2):
        gaps.append(opt.averaged(model)[0].weight.get_value() - model[0].weight.get_value())
        step(*batch())
    assert abs(gaps[0]).max() > 1e-3
    assert_close(gaps[1], gaps[0] / 2, 1e-6)


def test_a_window_serves_heads_that_take_turns():
    model = Apply(lambda _, *heads: heads, [0.0], [0.0], [0.0])
    opt = optim.apply_every(2, optim.SGD(1, 0.5))
    steps = [tk.TrainStep(model, lambda y, t, i=i: y[i] * t, opt) for i in range(3)]
    for i, g in ((2, 1), (2, 1), (0, 1), (1, 10), (0, 2), (1, 20)):
        steps[i](None, [float(g)])
    assert [w.get_value().item() for w in model.weights] == [-3.5, -35, -2]


def test_a_subclass_may_have_its_own_update():
    class Backwards(optim.SGD):
        def update(self, grads, state, params):
            return super().update({name: -g for name, g in grads.items()}, state, params)

    step, w = stepping(Backwards(1))
    step(None, [2.0])
    assert w.get_value() == 2


def test_groups_give_settings_by_name():
    model, opt = (
        mlp(),
        optim.SGD(0.5, weight_decay=1, groups={"*.bias": {"weight_decay": 0}, "2.*": {"lr": 0.25}}),
    )
    before = model.state_dict()
    opt.update_parameters(model)
    opt.groups["2.*"].lr = 0.75
    opt.update_parameters(model)
    factors = {"0.weight": 0.25, "0.bias": 1, "2.weight": 0.75 * 0.25, "2.bias": 1}
    assert_close(
        model.state_dict(), {name: factor * before[name] for name, factor in factors.items()}
    )
    assert opt.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: optim.SGD(groups={"*.gain": {"lr": 1}}).update_parameters(mlp()),
            r"'\*\.gain' matches no parameter; they are 0\.weight",
        ),
        (lambda: optim.SGD(groups={"*": {"rate": 1}}), "sets 'rate'"),
        (lambda: optim.SGD(groups={"*": {"lr": -1}}), "lr of at least 0"),
        (lambda: optim.Lion(-1), "Lion: expected a finite lr of at least 0"),
        (lambda: optim.apply_every(0, optim.SGD()), "k of at least 1"),
        (lambda: optim.chain(optim.Adam), "expected a transform"),
        (lambda: schedules.cosine(-1, 10), "cosine: expected a finite lr"),
        (lambda: schedules.join([1, 2], [3, 4]), "1 rising boundaries"),
        (
            lambda: tk.TrainStep(mlp(), losses.MSE(), optim.scale(1)),
            r"wrap a transform in optim\.Optimizer",
        ),
        (lambda: optim.SGD().averaged(mlp()), r"optim\.ema"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_loading_replaces_state_and_refuses_anothers():
    step, w = stepping(optim.SGD(1, 0.5))
    step(None, [1.0])
    saved = step.opt.state_dict()
    step(None, [8.0])
    step.opt.lr = 3
    step.opt.load_state_dict(saved)
    w.set_value([0])
    step(None, [0.0])
    assert w.get_value() == -0.5
    with pytest.raises(ValueError, match="into Adam: this state is another optimizer's"):
        optim.Adam().load_state_dict(saved)


def rates(schedule, steps=40):
    """The rates that compiled steps use."""
    step, w = stepping(optim.SGD(schedule))
    used = []
    for _ in range(steps):
        w.set_value([0])
        step(None, [-1.0])
        used.append(w.get_value().item())
    assert step.cache_info().compiles == 1
    assert_close(schedule(np.arange(steps)), used, 1e-7)
    return np.array(used)


T = np.arange(40)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.constant(0.3), np.full(40, 0.3)),
        (schedules.step(1, 7, 0.5), 0.5 ** (T // 7)),
        (schedules.milestones(1, [30, 5], 0.5), 0.5 ** ((T >= 5) * 1 + (T >= 30))),
        (schedules.exponential(2, 0.9), 2 * 0.9**T),
        (schedules.inverse(1, 0.1, 0.75), (1 + 0.1 * T) ** -0.75),
        (schedules.polynomial(1, 30, 0.5, 0.1), 0.1 + 0.9 * np.sqrt(np.clip(1 - T / 30, 0, 1))),
        (schedules.sigmoid(1, 0.3, 20), 1 / (1 + np.exp(0.3 * (T - 20)))),
        (schedules.cosine(1, 30), np.where(T < 30, np.cos(np.pi * T / 60) ** 2, 0)),
        (
            schedules.warmup(4, schedules.exponential(1, 0.5)),
            np.where(T < 4, (T + 1) / 4, 0.5 ** (T - 4.0)),
        ),
        (
            schedules.join([0.5, schedules.inverse(1, 1)], [10]),
            np.where(T < 10, 0.5, 1 / np.maximum(T - 9, 1)),
        ),
    ],
    ids=str,
)
def test_schedules(schedule, expected):
    assert_close(rates(schedule), expected, 1e-7)


@pytest.mark.filterwarnings("ignore:Detected call")
def test_one_cycle_and_plateau_follow_pytorch(torch):
    def sgd():
        return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)

    cycle = torch.optim.lr_scheduler.OneCycleLR(sgd(), 0.5, 40)
    expected = [(cycle.get_last_lr()[0], cycle.step())[0] for _ in range(40)]
    assert_close(rates(schedules.one_cycle(0.5, 40)), expected, 1e-7)

    settings = {"factor": 0.5, "patience": 2, "cooldown": 1, "min_lr": 0.01}
    ours, theirs = (
        schedules.ReduceOnPlateau(optim.SGD(1.0), **settings),
        torch.optim.lr_scheduler.ReduceLROnPlateau(sgd(), **settings),
    )
    for metric in 5 + normal(60):
        ours.step(metric)
        theirs.step(metric)
        assert ours.opt.lr == theirs.get_last_lr()[0]


def test_a_chain_with_clipping_and_a_schedule_writes_in_one_pass(monkeypatch):
    plans, finish = [], Plan.finish
    monkeypatch.setattr(
        Plan, "finish", lambda self, *args: plans.append(self) or finish(self, *args)
    )
    opt = optim.chain(
        optim.clip_by_global_norm(1), optim.clip_by_value(1), optim.AdamW(schedules.cosine(0.1, 9))
    )
    stepping(opt, 1234)[0](None, normal(1234))
    written = [
        sum(a.size == 1234 and a.block.slot > 1 for a in step.writes) for step in plans[-1].steps
    ]
    assert [count for count in written if count] == [3]  # the weight and both moments


def test_global_clipping_grows_linearly_with_the_parameters(programs):
    for count in (30, 300):
        model = Apply(None, *[np.zeros(2)] * count)
        for parameter in model.parameters():
            parameter.grad.set_value([3, 4])
        optim.chain(optim.clip_by_global_norm(count**0.5), optim.SGD(1)).update_parameters(model)
        assert_same(model.weights[0].get_value(), model.weights[-1].get_value())
        assert_close(model.weights[-1].get_value(), [-0.6, -0.8])
    small, large = (len(nodes_of(program.updates.values())) for program in programs)
    assert large <= 10.5 * small


def test_saved_state_is_never_silently_anothers():
    model, opt = mlp(), optim.SGD(0.1, 0.9)
    step, old = tk.TrainStep(model, losses.CrossEntropy(), opt), model[2]
    step(*batch())
    saved = opt.state_dict()["1.2.bias.velocity"]
    model[2] = mlp()[2]
    step(*batch())
    model[2] = old
    assert_same(opt.state_dict()["1.2.bias.velocity"], saved)

    (loaded := optim.SGD(5)).load_state_dict(opt.state_dict())
    assert loaded.lr == 0.1
    with pytest.warns(UserWarning, match="matches no parameter"):
        loaded.update_parameters(model[0])

    opt.update_parameters(other := mlp())
    assert other is not model
    with pytest.raises(ValueError, match="steps several models"):
        opt.state_dict()
