import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import assert_close, assert_same

import toolkit as tk
from toolkit import layers, mcmc

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[1.0, 0.7], [0.7, 0.8]])


def gaussian(x):
    return -((x - MEAN) @ np.linalg.inv(COVARIANCE) * (x - MEAN)).sum() / 2


def shrinking(x):
    return 0.5 * x + 1.5 * tk.random.normal(x.shape)


KERNELS = {
    "metropolis": mcmc.metropolis(gaussian, mcmc.random_walk(1.0)),
    "metropolis_hastings": mcmc.metropolis_hastings(
        gaussian, shrinking, lambda new, old: -((new - 0.5 * old) ** 2).sum() / 4.5
    ),
    "mala": mcmc.mala(gaussian, 0.25),
    "hmc": mcmc.hmc(gaussian, 0.35, 5),
}


@pytest.mark.parametrize("backend", ["numba", "c"], indirect=True)
@pytest.mark.parametrize("name", KERNELS)
def test_a_correlated_gaussian_is_recovered(name, backend):
    samples, rate = mcmc.sample_chain(
        KERNELS[name], np.zeros(2), 40_000, burn_in=500, thin=5, seed=0
    )
    assert (samples.shape, samples.dtype) == ((40_000, 2), "float32")
    np.testing.assert_allclose(samples.mean(axis=0), MEAN, atol=0.04)
    np.testing.assert_allclose(np.cov(samples.T), COVARIANCE, atol=0.04)
    assert 0.1 < rate < 0.99


def test_seeds_and_backends():
    def chain(seed):
        return mcmc.sample_chain(KERNELS["hmc"], np.zeros(2), 10, seed=seed)[0]

    first, unseeded = chain(1), chain(None)
    assert not np.allclose(chain(None), unseeded)
    assert_same(chain(1), first)
    tk.set_backend("python")
    assert_close(chain(1), first, 1e-4)


class Counting:
    """A user's kernel: its own state counts steps, and every other one is accepted."""

    def init(self, position):
        return {"steps": 0}

    def step(self, position, state):
        steps = state["steps"] + 1
        return {"x": position["x"] + 1}, {"steps": steps}, pt.eq(steps % 2, 0)


def test_burn_in_thinning_and_callbacks(backend):
    kernel, seen = Counting(), []
    samples, rate = mcmc.sample_chain(
        kernel, {"x": 0.0}, 4, [lambda *call: seen.append(call)], burn_in=5, thin=3
    )
    assert (samples["x"].tolist(), rate) == ([8, 11, 14, 17], 0.5)
    assert seen == [(kernel, {"x": x}) for x in (8, 11, 14, 17)]
    assert mcmc.sample_chain(kernel, {"x": 0.0}, 1)[0]["x"].tolist() == [1]


@pytest.mark.parametrize(
    "make", [lambda f: mcmc.metropolis(f, mcmc.random_walk(2)), lambda f: mcmc.hmc(f, 0.4, 3)]
)
def test_a_nan_density_rejects(make):
    samples, rate = mcmc.sample_chain(make(lambda x: pt.log(x) - x), 1.0, 50_000, seed=0)
    assert samples.min() > 0
    assert samples.mean() == pytest.approx(2, abs=0.1)
    assert rate < 1


def test_a_modules_trainable_parameters_are_sampled():
    model = layers.Linear(1, 1, bias_init=1)
    model.bias.trainable = False
    seen = []
    kernel = mcmc.mala(lambda m: -((m(np.full(1, 2.0)) - 7) ** 2).sum() / 2, 0.2)
    samples, _ = mcmc.sample_chain(
        kernel, model, 3000, [lambda _, m: seen.append(m)], burn_in=50, seed=0
    )
    assert_close([samples["weight"].mean(), samples["weight"].std()], [3, 0.5], 0.02)
    assert (samples["bias"] == 1).all()
    assert_same(seen[-1].weight.get_value(), samples["weight"][-1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mcmc.hmc(gaussian, -1, 3), "hmc: .*step_size"),
        (lambda: mcmc.sample_chain(gaussian, 0.0, 5), "a kernel with init and step"),
        (lambda: mcmc.sample_chain(KERNELS["mala"], np.zeros(2), 5, thin=0), "thin of at least 1"),
        (lambda: mcmc.sample_chain(mcmc.mala(lambda x: x, 1), np.zeros(2), 5), "symbolic scalar"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_density_may_hold_a_scan():
    def log_prob(a):
        return -pytensor.scan(
            lambda h: h * a, outputs_info=pt.ones_like(a), n_steps=2, return_updates=False
        )[-1]

    samples, rate = mcmc.sample_chain(mcmc.hmc(log_prob, 0.3, 4), 1.0, 5000, seed=0)
    assert samples.var() == pytest.approx(0.5, abs=0.05)
    assert rate > 0.95  # which takes the right gradient
