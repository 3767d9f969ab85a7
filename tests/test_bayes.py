import re

import numpy as np
import pytensor.tensor as pt
import pytest
from support import assert_close, normal, run_python

import toolkit as tk
from toolkit import layers

pm = pytest.importorskip("pymc")

X, Y = normal(20, 3, dtype="float64"), normal(20, 1, dtype="float64")


def network():
    return layers.Sequential(
        layers.Linear(3, 4), layers.Dropout(), layers.Tanh(), layers.Linear(4, 1)
    )


def density(model):
    """The log-density and its gradient, at a point that depends only on the variables' shapes."""
    point = {k: normal(*x.shape, dtype="float64") for k, x in model.initial_point().items()}
    mode = "FAST_COMPILE"
    return [model.compile_logp(mode=mode)(point), *model.compile_dlogp(mode=mode)(point)]


def test_the_density_and_its_gradient_equal_those_written_by_hand():
    net = network()
    net[3].bias.trainable = False

    def laplace(name, shape):
        return pm.Laplace(name, 0, 1, shape=shape)

    with pm.Model() as ours:
        mean = tk.bayes.with_priors(net, pm.Data("x", X), prior={"*.bias": laplace, "*": 2})
        pm.Normal("y", mean, pm.HalfNormal("noise"), observed=Y)
    with pm.Model() as by_hand:
        w1, b1 = pm.Normal("w1", 0, 2, shape=(4, 3)), laplace("b1", 4)
        mean = pt.tanh(X @ w1.T + b1) @ pm.Normal("w2", 0, 2, shape=(1, 4)).T
        pm.Normal("y", mean + net[3].bias.get_value(), pm.HalfNormal("noise"), observed=Y)
    assert [x.name for x in ours.free_RVs] == [
        "net.0.weight",
        "net.0.bias",
        "net.3.weight",
        "noise",
    ]
    assert_close(density(ours), density(by_hand), 1e-12)
    assert net.training_mode


def test_a_trained_network_stands_inside_a_likelihood():
    net, densities = network(), []
    w1, b1, w2, b2 = (x.astype(float) for x in net.state_dict().values())
    for function in (
        lambda z: tk.bayes.frozen(net, z),
        lambda z: pt.tanh(z @ w1.T + b1) @ w2.T + b2,
    ):
        with pm.Model() as model:
            pm.Normal("y", function(pm.Normal("cause", shape=3)), 0.1, observed=[0.5])
        net[0].bias.set_value(np.zeros(4))  # later training changes nothing
        densities.append(density(model))
    assert_close(*densities, 1e-12)


def test_priors_that_miss_are_named():
    with pm.Model() as model:
        with pytest.raises(ValueError, match=r"no prior matches 0\.weight, 3\.weight"):
            tk.bayes.with_priors(network(), X, prior={"*.bias": 1})
        with pytest.raises(ValueError, match=r"'\*\.W' matches no"):
            tk.bayes.with_priors(network(), X, prior={"*.W": 1, "*": 1})
    assert not model.free_RVs


def test_importing_the_toolkit_changes_nothing_for_pymc():
    out = run_python("""
        import numpy as np, pymc as pm, pytensor

        def look():
            with pm.Model() as model:
                pm.Normal("y", pm.Normal("m") * 0.1, pm.HalfNormal("s"), observed=[1.0, 2.0])
            f = model.compile_dlogp(mode="FAST_COMPILE")
            graph = pytensor.dprint(f.f, file="str")
            return graph, f({"m": 0.3, "s_log__": 0.1}).tolist(), str(pytensor.config.floatX)

        before = look()
        import toolkit, toolkit.compat
        toolkit.compat.install()
        print(look() == before)
    """)
    assert out.strip() == "True"


def test_nuts_finds_the_curve_and_is_unsure_away_from_the_data(tmp_path, capsys):
    import bayesian_regression

    bayesian_regression.main(["--draws", "150", "--picture", str(tmp_path / "band.png")])
    report = capsys.readouterr().out.rpartition("noise:")[2]
    noise, _, error, near, far = map(float, re.findall(r"\d\.\d+", report))
    assert 0.07 < noise < 0.15
    assert error < 0.06
    assert far > 1.5 * near
    assert (tmp_path / "band.png").stat().st_size > 10_000
