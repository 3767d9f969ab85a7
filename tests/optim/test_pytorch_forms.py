"""Optimizers that are made with parameters, schedulers, and L-BFGS, against PyTorch's."""

import pickle

import numpy as np
import pytest
from scipy import optimize
from support import Apply, assert_close, assert_same, batch, gradients, mlp

import toolkit as tk
from toolkit import losses, optim
from toolkit.optim import lr_scheduler

LOSS = losses.CrossEntropy()


def pair(torch, dtype="float64"):
    nn, ours = torch.nn, mlp().astype(dtype)
    theirs = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).to(getattr(torch, dtype))
    ours.load_state_dict(theirs.state_dict())

    def backward(seed=0):
        x, y = map(torch.tensor, batch(seed=seed))
        theirs.zero_grad()
        (loss := nn.functional.cross_entropy(theirs(x.to(theirs[0].bias)), y)).backward()
        return loss.detach()

    return ours, theirs, backward


def in_groups(model):
    first = {"params": model[0].parameters(), "lr": 0.03, "weight_decay": 0.2}
    return [first, {"params": [model[2].weight]}]  # which leaves out the last bias


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("SGD", {"momentum": 0.9, "dampening": 0.3}),
        ("Adam", {"amsgrad": True, "betas": (0.9, 0.5)}),
        ("AdamW", {"foreach": False}),
        ("NAdam", {"momentum_decay": 0.1}),
        ("RAdam", {}),
        ("RMSprop", {}),
    ],
)
def test_groups_with_a_scheduler_step_as_in_pytorch(name, named, is_fused, torch):
    ours, theirs, backward = pair(torch)
    opt = getattr(optim, name)(in_groups(ours), 0.01, **named)
    reference = getattr(torch.optim, name)(in_groups(theirs), 0.01, **named)
    schedulers = (
        lr_scheduler.StepLR(opt, 3, 0.5),
        torch.optim.lr_scheduler.StepLR(reference, 3, 0.5),
    )
    step = tk.TrainStep(ours, LOSS, opt)
    for seed in range(9):
        backward(seed)
        reference.step()
        if is_fused:
            step(*batch(seed=seed))
        else:
            opt.zero_grad()
            ours.accumulate_gradients(*batch(seed=seed), LOSS)
            opt.step()
        for scheduler in schedulers:
            scheduler.step()
    assert_close(ours.state_dict(), theirs.state_dict(), 1e-7)
    assert step.cache_info().compiles + opt.cache_info().compiles == 1


def test_groups_survive_wrapping_checkpoints_and_pickles(tmp_path):
    def run():
        model = mlp()
        inner = optim.Adam(in_groups(model), lr=0.01)
        opt = optim.ema(optim.chain(optim.clip_by_global_norm(1), inner))
        return tk.TrainStep(model, LOSS, opt), lr_scheduler.CosineAnnealingLR(opt, 5)

    def advance(step, scheduler):
        for _ in range(2):
            step(*batch())
            scheduler.step()
        return step.model.state_dict()

    (step, scheduler), fresh = run(), run()
    left_out = step.model[2].bias.numpy()
    advance(step, scheduler)
    tk.save(tmp_path / "file", step.model, {"step": step, "scheduler": scheduler})
    tk.load(tmp_path / "file", fresh[0].model, {"step": fresh[0], "scheduler": fresh[1]})
    copied, expected = pickle.loads(pickle.dumps((step, scheduler))), advance(step, scheduler)
    assert_same(advance(*fresh), expected)
    assert_same(advance(*copied), expected)
    assert_same(expected["2.bias"], left_out)


def test_the_optimizers_own_rate_reaches_the_groups_that_have_none():
    opt = optim.SGD(in_groups(mlp()), lr=0.1)
    opt.lr = 0.5
    assert [group["lr"] for group in opt.param_groups] == [0.03, 0.5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m: optim.SGD([]), "no parameters"),
        (lambda m: optim.SGD([m]), "expected parameters, got Sequential"),
        (lambda m: optim.SGD(set(m.parameters())), "use a list"),
        (lambda m: optim.SGD([{"params": m}, {"params": m[0]}]), "more than one group"),
        (lambda m: optim.SGD([{"params": m, "rate": 1}]), "sets 'rate'"),
        (lambda m: optim.SGD(mlp().parameters()).update_parameters(m), "other parameters"),
        (lambda m: tk.TrainStep(m, LOSS, optim.LBFGS(m)), r"step\(closure\)"),
        (lambda m: lr_scheduler.StepLR(optim.SGD(optim.schedules.constant(1)), 1), "a number"),
        (lambda m: lr_scheduler.OneCycleLR(optim.Adagrad(), 1, 9), "cycle_momentum=False"),
    ],
)
def test_misuse(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(mlp())


SCHEDULERS = [
    lambda s, o: s.StepLR(o, 4, 0.5),
    lambda s, o: s.MultiStepLR(o, [2, 2, 7]),
    lambda s, o: s.ExponentialLR(o, 0.9),
    lambda s, o: s.ConstantLR(o, 0.5, 3),
    lambda s, o: s.LinearLR(o, 0.1, 0.7, 6),
    lambda s, o: s.PolynomialLR(o, 9, 2),
    lambda s, o: s.LambdaLR(o, [lambda t: t / 10, lambda t: 0.9**t]),
    lambda s, o: s.MultiplicativeLR(o, lambda t: 0.95),
    lambda s, o: s.CosineAnnealingLR(o, 6, 1e-3),
    lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 1e-3),
    lambda s, o: s.OneCycleLR(o, [0.1, 0.2], 21),
    lambda s, o: s.OneCycleLR(o, 1, None, 3, 7, anneal_strategy="linear", three_phase=True),
    lambda s, o: s.CyclicLR(o, 0.01, 0.1, 3, 5, "triangular2"),
    lambda s, o: s.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9),
    lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1, 1, 4), s.CosineAnnealingLR(o, 15)], [5]),
    lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.1, 4), s.ExponentialLR(o, 0.9)]),
    lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 1, 0.3, "abs", 1, 4e-3),
]


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("name", ["SGD", "Adam"])
@pytest.mark.parametrize("make", SCHEDULERS)
def test_a_scheduler_sets_pytorchs_rates_and_momenta(make, name, torch):
    def history(module, model):
        opt = getattr(module, name)(in_groups(model), lr=0.01)
        scheduler, seen = make(module.lr_scheduler, opt), []
        for t in range(20):
            seen += [
                [g["lr"], g["momentum"] if name == "SGD" else g["betas"][0]]
                for g in opt.param_groups
            ]
            scheduler.step(*[0.1 * t] * ("Plateau" in type(scheduler).__name__))
            scheduler.load_state_dict(scheduler.state_dict())
        return seen

    ours, theirs, _ = pair(torch)
    np.testing.assert_allclose(history(optim, ours), history(torch.optim, theirs), atol=1e-12)


def closure_of(model, loss, *data):
    def closure():
        model.zero_grad()
        return model.accumulate_gradients(*data, loss)

    return closure


def test_lbfgs_takes_pytorchs_steps(torch):
    ours, theirs, backward = pair(torch)
    opt, reference = (
        cls(model.parameters(), 0.3, max_iter=4, history_size=3)
        for cls, model in ((optim.LBFGS, ours), (torch.optim.LBFGS, theirs))
    )
    for _ in range(3):
        assert opt.step(closure_of(ours, LOSS, *batch())) == pytest.approx(reference.step(backward))
        opt.load_state_dict(opt.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict(), 1e-7)


def test_the_line_search_solves_rosenbrock_in_about_as_few_calls_as_scipy():
    def rosenbrock(_, x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    start, calls = np.tile([-1.2, 1], 3), []
    model = Apply(rosenbrock, start).astype("float64")
    closure = closure_of(model, lambda y, _: y, 0.0, None)
    opt = optim.LBFGS(model, max_iter=500, tolerance_change=1e-14, line_search_fn="strong_wolfe")
    opt.step(lambda: calls.append(1) or closure())
    assert_close(model.weights[0].numpy(), np.ones(6), 1e-5)
    assert (
        len(calls)
        < 2
        * optimize.minimize(optimize.rosen, start, jac=optimize.rosen_der, method="L-BFGS-B").nfev
    )


def test_lbfgs_backs_out_of_nan_or_else_changes_nothing():
    model = Apply(lambda _, x: x - 0.01 * np.log(x), 0.5)
    closure = closure_of(model, lambda y, _: y, 0.0, None)
    with pytest.raises(FloatingPointError, match="strong_wolfe"):
        optim.LBFGS(model).step(closure)
    assert model.weights[0].item() == 0.5
    optim.LBFGS(model, max_iter=50, line_search_fn="strong_wolfe").step(closure)
    assert model.weights[0].item() == pytest.approx(0.01, rel=1e-2)


@pytest.mark.parametrize("norm_type", [1, 2, np.inf])
def test_clipping_accumulated_gradients(norm_type, torch):
    ours, theirs, backward = pair(torch, "float32")
    backward()
    ours.accumulate_gradients(*batch(), LOSS)
    norms = [
        x.clip_grad_norm_(m.parameters(), 0.05, norm_type)
        for x, m in ((optim, ours), (torch.nn.utils, theirs))
    ]
    assert_close(*norms)
    optim.clip_grad_value_(ours.parameters(), 1e-3)
    torch.nn.utils.clip_grad_value_(theirs.parameters(), 1e-3)
    assert_close(gradients(ours), {name: p.grad for name, p in theirs.named_parameters()}, 1e-7)
