"""Random chains and nestings of all transforms, through random histories of training."""

import numpy as np
import pytest
from support import Apply, assert_close, assert_same

import toolkit as tk
from toolkit import optim
from toolkit.optim import schedules

SHAPES, STEPS = [(3, 2), (4,), ()], 14
SEEDS = [*range(8), *(pytest.param(i, marks=pytest.mark.slow) for i in range(8, 30))]

# Each name, its arguments here, and its name in Optax.
SHARED = {
    "scale": ((0.7,), "scale"),
    "add_decayed_weights": ((0.1,), "add_decayed_weights"),
    "trace": ((0.8, True), "trace"),
    "scale_by_adam": ((0.8, 0.9, 1e-3), "scale_by_adam"),
    "scale_by_rms": ((0.9, 1e-3), "scale_by_rms"),
    "scale_by_stddev": ((0.9, 1e-3), "scale_by_stddev"),
    "scale_by_rss": ((0.1, 1e-7), "scale_by_rss"),
    "clip_by_value": ((0.9,), "clip"),
    "clip_by_global_norm": ((1.5,), "clip_by_global_norm"),
    "scale_by_schedule": ((lambda t: 1 / (1 + t),), "scale_by_schedule"),
}
OWN = {"add_noise": (0.01, 0.5, 3), "clip_by_norm": (1.0,), "clip_weights": (1.2,)}
NAMED = ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSProp", "Lion", "Muon"]
WRAPPERS = {
    "every": lambda inner: optim.apply_every(3, inner),
    "mean": lambda inner: optim.apply_every(2, inner, mean=True),
    "skip": optim.skip_nonfinite,
    "ema": lambda inner: optim.ema(inner, 0.75),
    "clip": lambda inner: optim.clip_by_global_norm(2.0, inner),
}


def plain(name):
    return getattr(optim, name)(*(OWN[name] if name in OWN else SHARED[name][0]))


def drawn(seed):
    """An optimizer that skips, with wrappers and other transforms around and beside each other."""
    rng = np.random.default_rng(seed)
    rate = schedules.cosine(0.1, 20) if rng.random() < 0.3 else 0.1
    groups = {"weights.1": {"lr": 0.05}} if rng.random() < 0.3 else None
    parts = [plain(name) for name in rng.choice([*SHARED, *OWN], rng.integers(4))]
    parts.insert(
        rng.integers(len(parts) + 1), getattr(optim, rng.choice(NAMED))(rate, groups=groups)
    )
    others = rng.choice([x for x in WRAPPERS if x != "skip"], rng.integers(4), replace=False)
    for name in rng.permutation(["skip", *others]):
        start = rng.integers(len(parts))
        stop = rng.integers(start + 1, len(parts) + 1)
        parts[start:stop] = [WRAPPERS[name](optim.chain(*parts[start:stop]))]
    return optim.chain(*parts)


def linear(opt):
    """A step whose gradients are its targets. One of None leaves its parameter out of the loss."""
    weights = [np.random.default_rng(i).normal(size=shape) for i, shape in enumerate(SHAPES)]

    def loss(output, target):
        return sum((w * g).sum() for w, g in zip(output, target, strict=True) if g is not None)

    return tk.TrainStep(Apply(lambda _, *own: own, *weights), loss, opt)


def gradients(rng):
    return tuple(rng.normal(size=shape) for shape in SHAPES)


def history(seed):
    """For each step: its gradients, which parameters are trainable, and any new rate."""
    rng, trainable = np.random.default_rng([seed, 1]), [True] * len(SHAPES)
    for _ in range(STEPS):
        grads = gradients(rng)
        trainable = [trainable[0] ^ (rng.random() < 0.25), True, True]
        grads = (*grads[:2], None) if rng.random() < 0.2 else grads
        yield grads, trainable, rng.uniform(0.01, 0.2) if rng.random() < 0.15 else None


def take(step, grads, trainable, rate, in_three_calls=False):
    for p, flag in zip(step.model.weights, trainable, strict=True):
        p.trainable = flag
    if rate:
        step.opt.lr = rate
    if in_three_calls:
        step.model.zero_grad_parameters()
        step.model.accumulate_gradients(None, grads, step.loss)
        step.opt.update_parameters(step.model)
    else:
        step(None, grads)


def state(step, with_skips=True):
    found = step.model.state_dict() | step.opt.state_dict()
    return {k: x for k, x in found.items() if with_skips or not k.endswith("skipped")}


@pytest.fixture(autouse=True)
def _interpreted():
    tk.set_backend("python")


@pytest.mark.parametrize("seed", SEEDS)
def test_saves_bad_batches_and_the_three_calls_leave_a_run_as_it_would_be(seed, tmp_path):
    rng, events = np.random.default_rng([seed, 2]), list(history(seed))
    whole, broken, by_hand = (linear(drawn(seed)) for _ in range(3))
    saves, faults = (rng.choice(STEPS, 2, replace=False) for _ in range(2))
    for i, (grads, trainable, rate) in enumerate(events):
        frozen = whole.model.weights[0].get_value()
        take(whole, grads, trainable, rate)
        assert trainable[0] or np.array_equal(whole.model.weights[0].get_value(), frozen)
        take(by_hand, grads, trainable, rate, in_three_calls=True)
        if i in saves:
            tk.save(tmp_path / "run", broken)
            tk.load(tmp_path / "run", broken := linear(drawn(seed)))
        if i in faults:
            take(broken, (grads[0], grads[1] * np.nan, grads[2]), trainable, None)
        take(broken, grads, trainable, rate)
    assert_same(state(broken, False), state(whole, False))
    assert (broken.opt.skipped, whole.opt.skipped) == (2, 0)
    assert_close(state(by_hand), state(whole))
    assert all(np.isfinite(x).all() for x in state(whole).values())


@pytest.mark.parametrize("seed", SEEDS)
def test_what_optax_has_too_steps_as_there(seed):
    optax, rng = pytest.importorskip("optax"), np.random.default_rng(seed)
    names, rate = rng.choice([*SHARED], rng.integers(1, 5)), [0.1]
    ours = optim.chain(*map(plain, names), optim.SGD(rate[0]))
    theirs = optax.chain(
        *(getattr(optax, SHARED[name][1])(*SHARED[name][0]) for name in names),
        optax.stateless(lambda grads, _: [-rate[0] * g for g in grads]),
    )
    k, is_mean, skips = int(rng.integers(1, 4)), bool(rng.integers(2)), bool(rng.integers(2))
    wrappers = [lambda x: optim.apply_every(k, x, is_mean), WRAPPERS["ema"]]
    for wrap in rng.permutation(wrappers + [optim.skip_nonfinite] * skips):
        ours = wrap(ours)
    theirs = optax.MultiSteps(theirs, k, use_grad_mean=is_mean)
    theirs = optax.apply_if_finite(theirs, STEPS) if skips else theirs
    step = linear(ours)
    params = [p.get_value() for p in step.model.weights]
    optax_state, average, taken = theirs.init(params), params, 0
    for _ in range(STEPS):
        grads, is_bad = [np.float32(g) for g in gradients(rng)], skips and rng.random() < 0.2
        grads[1][0] = np.inf if is_bad and "clip_by_value" not in names else grads[1][0]
        step.opt.lr = rate[0] = rng.uniform(0.01, 0.2)
        step(None, tuple(grads))
        with pytest.importorskip("jax").disable_jit():
            updates, optax_state = theirs.update(grads, optax_state, params)
        params, is_good = optax.apply_updates(params, updates), np.isfinite(grads[1]).all()
        if is_good and (taken := taken + 1) % k == 0:
            average = [0.75 * a + 0.25 * p for a, p in zip(average, params, strict=True)]
    for model, expected in ((step.model, params), (step.opt.averaged(step.model), average)):
        assert_close(dict(enumerate(model.state_dict().values())), dict(enumerate(expected)), 1e-4)


@pytest.mark.parametrize("seed", range(7))
def test_freezing_and_new_rates_act_as_in_pytorch(seed, torch):
    name = NAMED[seed]
    step = linear(optim.ema(optim.skip_nonfinite(getattr(optim, name)(0.1)), 0.75))
    params = [torch.tensor(p.get_value()) for p in step.model.weights]
    theirs = getattr(torch.optim, name.replace("Prop", "prop"))(params, 0.1)
    average = [p.clone() for p in params]
    for grads, trainable, rate in history(seed):
        take(step, grads, trainable, rate)
        theirs.param_groups[0]["lr"] = rate or theirs.param_groups[0]["lr"]
        for p, g, flag in zip(params, grads, trainable, strict=True):
            p.grad = torch.tensor(g).float() if flag and g is not None else None
        theirs.step()
        average = [0.75 * a + 0.25 * p for a, p in zip(average, params, strict=True)]
    for model, expected in ((step.model, params), (step.opt.averaged(step.model), average)):
        assert_close(dict(enumerate(model.state_dict().values())), dict(enumerate(expected)))
