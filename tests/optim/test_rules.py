"""Every optimizer and transform: 100 steps against PyTorch or NumPy, and their contract."""

import pickle
from collections import defaultdict

import numpy as np
import pytest
from support import Apply, assert_close, assert_same, normal

import toolkit as tk
from toolkit import optim

SHAPES = [(5, 3), (2, 3, 2), (4,)]
STEPS = 100


def all_but_first(_, *rest):
    return rest


def fresh():
    return Apply(all_but_first, *(normal(*shape) for shape in SHAPES))


def pulled(weights, targets):
    """Half the squared distance, so the gradient is the weight less the target."""
    return sum(((w - t) ** 2).sum() for w, t in zip(weights, targets, strict=True)) / 2


def targets(t):
    return [normal(*shape, seed=t + 1) for shape in SHAPES]


def run(opt, steps=STEPS, model=None, first=0):
    step = tk.TrainStep(model or fresh(), pulled, opt)
    for t in range(first, first + steps):
        step(None, targets(t))
    return step


def weights(model):
    return dict(enumerate(model.state_dict().values()))


PYTORCH = [
    ("AdamW", {"lr": 0.01, "weight_decay": 0.3}),
    ("Adamax", {"weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    ("Adadelta", {"rho": 0.8, "weight_decay": 0.1}),
    ("RMSProp", {}),
    ("RMSProp", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
]


@pytest.mark.parametrize(("name", "settings"), PYTORCH)
def test_follows_pytorch(name, settings, backend, torch):
    theirs = [torch.tensor(normal(*shape), requires_grad=True) for shape in SHAPES]
    reference = getattr(torch.optim, name.replace("Prop", "prop"))(theirs, **settings)
    for t in range(STEPS):
        reference.zero_grad()
        pulled(theirs, map(torch.tensor, targets(t))).backward()
        reference.step()
    assert_close(
        weights(run(getattr(optim, name)(**settings)).model),
        dict(enumerate(w.detach() for w in theirs)),
    )


# References take the gradient, the parameter, a dict of state that starts at 0, t and the global
# norm.


def averaged(s, key, value, decay, first=0):
    s[key] = decay * s.get(key, first) + (1 - decay) * value
    return s[key]


def adam(g, s, t):
    return (
        averaged(s, "m", g, 0.9)
        / (1 - 0.9 ** (t + 1))
        / (np.sqrt(averaged(s, "v", g * g, 0.999) / (1 - 0.999 ** (t + 1))) + 1e-8)
    )


def lion(g, p, s, t, norm):
    direction = np.sign(0.9 * s["m"] + 0.1 * g)
    averaged(s, "m", g, 0.99)
    return -0.01 * (direction + 0.1 * p)


def muon(g, p, s, t, norm):
    if p.ndim < 2:
        return -0.01 * (adam(g, s, t) + 0.1 * p)
    x = (0.05 * g + 0.95 * averaged(s, "m", g, 0.95)).reshape(len(g), -1)
    u, values, v = np.linalg.svd(x / np.linalg.norm(x), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return -0.01 * (
        (u * values @ v).reshape(g.shape) * max(1, x.shape[0] / x.shape[1]) ** 0.5 + 0.1 * p
    )


def accumulated(s, key, value, decay=1):
    s[key] = decay * s[key] + value
    return s[key]


def every_third(g, p, s, t, norm):
    total = accumulated(s, "sum", g, t % 3 > 0)
    return -0.01 * accumulated(s, "v", total, 0.5) if t % 3 == 2 else 0


def descent(*transforms, rate=0.05):
    return optim.Optimizer(optim.chain(*transforms, optim.scale(-rate)))


RULES = {
    "Lion": (lambda: optim.Lion(0.01, weight_decay=0.1), lion),
    "Muon": (lambda: optim.Muon(0.01), muon),
    "scale_by_schedule": (
        lambda: descent(optim.scale_by_schedule(optim.schedules.inverse(1, 1 / 9))),
        lambda g, p, s, t, n: -0.45 * g / (9 + t),
    ),
    "trace": (
        lambda: descent(optim.trace(0.5, True)),
        lambda g, p, s, t, n: -0.05 * (g + 0.5 * accumulated(s, "v", g, 0.5)),
    ),
    "add_decayed_weights": (
        lambda: descent(optim.add_decayed_weights(0.1)),
        lambda g, p, s, t, n: -0.05 * (g + 0.1 * p),
    ),
    "scale_by_adam": (
        lambda: descent(optim.scale_by_adam()),
        lambda g, p, s, t, n: -0.05 * adam(g, s, t),
    ),
    "scale_by_stddev": (
        lambda: descent(optim.scale_by_stddev(0.9, 0.1)),
        lambda g, p, s, t, n: (
            -0.05 * g / np.sqrt(averaged(s, "v", g * g, 0.9) - averaged(s, "m", g, 0.9) ** 2 + 0.1)
        ),
    ),
    "scale_by_rms, as ngraph's early RMSProp": (
        lambda: descent(optim.scale_by_rms(0.9, 0.1, eps_in_sqrt="both")),
        lambda g, p, s, t, n: -0.05 * g / (np.sqrt(averaged(s, "v", g * g, 0.9) + 0.1) + 0.1),
    ),
    "scale, in ngraph's final RMSProp": (
        lambda: descent(
            optim.scale_by_rms(0.9, 0.1, 1),
            optim.add_decayed_weights(0.1),
            optim.scale(0.02),
            optim.trace(0.5),
            rate=1,
        ),
        lambda g, p, s, t, n: (
            -accumulated(
                s, "u", 0.02 * g / np.sqrt(averaged(s, "v", g * g, 0.9, 1) + 0.1) + 0.002 * p, 0.5
            )
        ),
    ),
    "scale_by_rss, as ngraph's Adagrad": (
        lambda: descent(optim.scale_by_rss(0, 0.1), rate=0.3),
        lambda g, p, s, t, n: -0.3 * g / np.sqrt(accumulated(s, "G", g * g) + 0.1),
    ),
    "clip_by_value": (
        lambda: descent(optim.clip_by_value(0.7)),
        lambda g, p, s, t, n: -0.05 * g.clip(-0.7, 0.7),
    ),
    "clip_by_norm": (
        lambda: descent(optim.clip_by_norm(3)),
        lambda g, p, s, t, n: -0.15 * g / max(np.linalg.norm(g), 3),
    ),
    "clip_by_global_norm": (
        lambda: descent(optim.clip_by_global_norm(6)),
        lambda g, p, s, t, n: -0.3 * g / max(n, 6),
    ),
    "clip_by_global_norm, as ngraph's": (
        lambda: optim.clip_by_global_norm(6, inner=optim.Adam(0.05)),
        lambda g, p, s, t, n: -0.3 * adam(g, s, t) / max(n, 6),
    ),
    "clip_weights": (
        lambda: optim.chain(optim.clip_weights(0.3), optim.SGD(0.1)),
        lambda g, p, s, t, n: (p - 0.1 * g).clip(-0.3, 0.3) - p,
    ),
    "apply_every": (lambda: optim.apply_every(3, optim.SGD(0.01, 0.5)), every_third),
    "skip_nonfinite": (
        lambda: optim.skip_nonfinite(optim.Adam(0.05)),
        lambda g, p, s, t, n: -0.05 * adam(g, s, t),
    ),
    "ema": (lambda: optim.ema(optim.SGD(0.05)), lambda g, p, s, t, n: -0.05 * g),
}


@pytest.mark.parametrize("name", RULES)
def test_follows_its_formula(name, backend):
    make, rule = RULES[name]
    expected, states = (
        [normal(*shape).astype(float) for shape in SHAPES],
        [defaultdict(int) for _ in SHAPES],
    )
    for t in range(STEPS):
        grads = [p - target for p, target in zip(expected, targets(t), strict=True)]
        norm = np.sqrt(sum((g * g).sum() for g in grads))
        expected = [
            p + rule(g, p, s, t, norm) for g, p, s in zip(grads, expected, states, strict=True)
        ]
    assert_close(weights(run(make()).model), dict(enumerate(expected)))


EVERYTHING = {name: make for name, (make, _) in RULES.items()} | {
    "add_noise": lambda: descent(optim.add_noise(0.01, 0.55, 0)),
    "Adadelta": lambda: optim.Adadelta(eps=1e-3),
    **{
        name: lambda name=name: getattr(optim, name)(0.1)
        for name in ("SGD", "Adam", "AdamW", "Adamax", "Adagrad", "RMSProp", "NAdam", "RAdam")
    },
}


def test_the_table_is_complete():
    others = {"Optimizer", "chain", "schedules", "DynamicLossScale", "lr_scheduler", "LBFGS"}
    others |= {"clip_grad_norm_", "clip_grad_value_", "RMSprop"}
    assert {name.split(",")[0] for name in EVERYTHING} == set(optim.__all__) - others


@pytest.mark.parametrize("name", EVERYTHING)
def test_contract(name):
    step = run(EVERYTHING[name](), 7)
    twin, loaded = pickle.loads(pickle.dumps(step)), EVERYTHING[name]()
    loaded.load_state_dict(step.opt.state_dict())
    assert_same(loaded.state_dict(), step.opt.state_dict())
    restored = fresh()
    restored.load_state_dict(step.model.state_dict())
    for opt, model in ((step.opt, step.model), (twin.opt, twin.model), (loaded, restored)):
        run(opt, 5, model, first=7)
    assert_same(twin.model.state_dict(), step.model.state_dict())
    assert_same(restored.state_dict(), step.model.state_dict())

    state = step.opt.state_dict() | step.model.state_dict()
    assert {x.dtype.name for key, x in state.items() if not key.startswith("settings.")} <= {
        "float32",
        "int64",
        "uint64",
    }

    for setting in step.opt.transform.settings:
        if not callable(value := getattr(step.opt, setting)):
            setattr(step.opt, setting, np.multiply(value, 0.99).tolist())
    zeros = [np.zeros(shape, "float32") for shape in SHAPES]
    costs = [step(None, zeros) for _ in range(1500)]
    assert step.cache_info().compiles == 1
    assert costs[-1] < 0.05 * pulled([normal(*shape) for shape in SHAPES], zeros)


def test_noise_has_the_stated_variance_and_follows_its_own_seed():
    def noise(seed):
        opt = optim.Optimizer(optim.add_noise(4, 0.5, seed))
        return np.array([opt(np.zeros(4000), np.zeros(4000)) for _ in range(STEPS)])

    first = noise(1)
    np.testing.assert_allclose(first.var(axis=1), 4 / np.sqrt(1 + np.arange(STEPS)), rtol=0.1)
    assert abs(np.corrcoef(first[:2])[0, 1]) < 0.06
    assert_same(noise(1), first)
    assert not np.array_equal(noise(2), first)


def test_ema_keeps_averaged_weights():
    opt, model = optim.ema(optim.SGD(0.3), 0.9), fresh()
    expected = weights(model)
    step = tk.TrainStep(model, pulled, opt)
    for t in range(STEPS):
        step(None, targets(t))
        expected = {i: 0.9 * expected[i] + 0.1 * w for i, w in weights(model).items()}
    assert_close(weights(opt.averaged(model)), expected)
    (loaded := optim.ema(optim.SGD())).load_state_dict(opt.state_dict())
    assert_close(weights(loaded.averaged(model)), expected)
