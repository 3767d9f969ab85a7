"""Objects for a release to save, and uses of them whose results later releases must repeat.

Pickles name `Gate`, `energy` and `objective` by this module, so they keep their names and meaning.
"""

import pickle

import numpy as np
import pytensor.tensor as pt
from catalogue import CASES
from support import ROOT, batch, inner_product, normal

import toolkit as tk
from toolkit import data, layers, losses, mcmc, optim
from toolkit.compat import deepfried2 as df
from toolkit.optim import schedules


class Gate(tk.Module):
    """A user's own layer, with a tied, a frozen and a float64 variable."""

    def __init__(self):
        super().__init__()
        self.gain = tk.Parameter(normal(6))
        self.others = {"tied": self.gain, "frozen": tk.Parameter(normal(6, seed=1), False)}
        self.level = tk.Buffer(0.5, dtype="float64")

    def symb_forward(self, x):
        shift = self.others["tied"] * self.others["frozen"] * self.level.astype(x.dtype)
        return x * pt.sigmoid(self.gain) + shift


def energy(x):
    return -(x**2).sum() / 2


def objective(model, x, y):
    return losses.CrossEntropy()(model(x), y)


def network():
    # With no bias before BatchNorm, whose gradient would be rounding error for Adam to magnify.
    first = layers.Linear(4, 6, bias=False), layers.BatchNorm(6), layers.Dropout(0.25)
    return layers.Sequential(*first, Gate(), layers.Tanh(), layers.Linear(6, 3))


def _chained(*transforms):
    return optim.Optimizer(optim.chain(*transforms, optim.scale(-0.05)))


OPTIMIZERS = {
    "SGD": lambda: optim.SGD(0.1, 0.9, nesterov=True, weight_decay=0.01),
    "Adam": lambda: optim.Adam(schedules.warmup(2, schedules.cosine(0.1, 9))),
    "AdamW": lambda: optim.AdamW(0.05, groups={"*.bias": {"weight_decay": 0, "lr": 0.1}}),
    "Adamax": lambda: optim.Adamax(schedules.one_cycle(0.1, 20)),
    "Adagrad": lambda: optim.Adagrad(schedules.inverse(0.1, 0.5)),
    "Adadelta": lambda: optim.Adadelta(schedules.milestones(1, [4])),
    "RMSProp": lambda: optim.RMSProp(momentum=0.5, centered=True),
    "Lion": lambda: optim.Lion(schedules.exponential(0.05, 0.9)),
    "Muon": lambda: optim.Muon(schedules.polynomial(0.1, 9)),
    "scalings": lambda: _chained(
        optim.scale_by_rms(), optim.scale_by_stddev(), optim.scale_by_rss(), optim.scale_by_adam()
    ),
    "clippings": lambda: _chained(
        optim.clip_by_value(0.2),
        optim.clip_by_norm(0.3),
        optim.clip_by_global_norm(0.4, optim.trace(0.5)),
        optim.clip_weights(1),
    ),
    "additions": lambda: _chained(
        optim.add_noise(0.01, 1, 0),
        optim.add_decayed_weights(0.1),
        optim.scale_by_schedule(schedules.step(1, 2, 0.5)),
    ),
    "wrappers": lambda: optim.ema(optim.skip_nonfinite(optim.apply_every(2, optim.Adam(0.1))), 0.5),
}


def trainer(name):
    scale = {"SGD": 8, "Adam": optim.DynamicLossScale(4, window=2)}.get(name)
    return tk.TrainStep(network(), losses.CrossEntropy(), OPTIMIZERS[name](), scale)


# ---- Uses. Each gives a dict of arrays. ----


def steps(step):
    costs = [step(*batch(seed=seed)) for seed in range(3)]
    return step.model.state_dict() | {"costs": np.array(costs), "scale": np.array(step.scale)}


def three_calls(model, loss, opt):
    opt.update_parameters(model)  # on the gradients that it came with
    model.zero_grad_parameters()
    model.accumulate_gradients(*batch(), loss)
    opt.update_parameters(model)
    return model.state_dict()


def _arrays(nest):
    """All arrays of a result, by position."""
    if isinstance(nest, tk.Module):
        nest = nest.state_dict()
    if isinstance(nest, dict):
        nest = list(nest.values())
    if not isinstance(nest, list | tuple):
        return {} if nest is None else {"": np.asarray(nest)}
    return {f"{i}.{k}": x for i, item in enumerate(nest) for k, x in _arrays(item).items()}


def called(function, inputs, named):
    return _arrays(
        [function(*inputs, **named), function if isinstance(function, tk.Module) else None]
    )


def shown(*values):
    return {"text": np.frombuffer(repr(values).encode(), "uint8")}


def chain(kernel):
    return _arrays(mcmc.sample_chain(kernel, np.ones(2), 5, seed=0))


def states(*objects):
    return shown(*(x.state_dict() for x in objects))


USES = {use.__name__: use for use in (steps, three_calls, called, shown, chain, states)}


# ---- What is pickled: a name, a use, and its arguments. ----


def _filled(inputs, domain):
    if isinstance(inputs, tuple) and all(isinstance(n, int) for n in inputs):
        return domain(normal(*inputs))
    if isinstance(inputs, dict):
        return {key: _filled(x, domain) for key, x in inputs.items()}
    is_nest = isinstance(inputs, list | tuple)
    return type(inputs)(_filled(x, domain) for x in inputs) if is_nest else inputs


def _catalogue():
    """Each class of layer and loss once."""
    seen = set()
    for case in CASES:
        module = case.ours()
        if not seen.issuperset(kinds := {type(part) for part in module.modules()}):
            try:
                pickle.dumps(module)
            except (pickle.PicklingError, AttributeError):  # it holds a lambda
                continue
            seen |= kinds
            yield case.name, called, module, *_filled([case.inputs, case.named], case.domain)


def _old_style():
    model = df.Sequential(
        df.Linear(4, 6, init=normal(4, 6), bias=False),
        df.BatchNormalization(6),
        df.ReLU(),
        df.Linear(6, 3, init=normal(6, 3)),
        df.SoftMax(),
    )
    parts = model, df.ClassNLLCriterion(), df.Momentum(0.1, 0.9)
    model.accumulate_gradients(*batch(), parts[1])
    return parts


def pickled():
    yield from _catalogue()
    yield "Lambda", called, layers.Lambda(energy), [normal(3)], {}
    for name in OPTIMIZERS:
        steps(step := trainer(name))
        yield f"TrainStep with {name}", steps, step
    three_calls(model := network(), loss := 2 * losses.CrossEntropy(), opt := optim.Adam(0.1))
    yield "three calls", three_calls, model, loss + 0.1 * losses.L2Penalty(model), opt
    yield "DeepFried2", three_calls, *_old_style()
    yield "float64", called, network().astype("float64"), [normal(5, 4)], {}
    pair = [layers.Linear(4, 3), layers.Linear(3, 3)]
    group = tk.TrainStep.from_objective(inner_product, optim.SGD(), pair)
    yield "from_objective", called, group, [normal(3), normal(3)], {}
    yield "grad", called, tk.grad(objective), [network(), *batch()], {}
    yield "second derivative", called, tk.grad(tk.grad(energy)), [2.0], {}
    yield "value_and_grad", called, tk.value_and_grad(energy, "x", dtype="float64"), [[2.0]], {}
    yield "function", called, tk.function(energy), [normal(3)], {}
    gradient = tk.grad(objective)(model, *batch())
    yield "functional step", called, optim.SGD(0.1, 0.9), [model, gradient], {}
    yield "hmc", chain, mcmc.hmc(energy, 0.5, 2)
    yield "metropolis", chain, mcmc.metropolis(energy, mcmc.random_walk())
    imported = tk.import_onnx(ROOT / "tests/fixtures/pytorch/how_to.onnx")
    yield "imported", called, imported, [normal(3, 2)], {}
    yield "Standardize", called, data.Standardize(4).fit(normal(9, 4)), [normal(2, 4)], {}
    plateau = schedules.ReduceOnPlateau(optim.SGD())
    yield "states", states, data.Labels().fit(["cat", "dog"]), plateau
    history = tk.fit(network(), *batch(), loss=loss, optimizer=optim.SGD(), progress=False)
    reports = model.cache_info(), model.load_state_dict({}, False), tk.summary(model, batch()[0])
    yield "reports", shown, history, *reports
