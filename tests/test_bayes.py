import pickle
import re

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import get_mode
from pytensor.graph import FunctionGraph, vectorize_graph
from support import assert_close, assert_same, normal, run_python

import toolkit as tk
from toolkit import layers
from toolkit.bridge.sealed import Sealed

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


def sealed_nodes(function):
    return [node for node in function.maker.fgraph.toposort() if isinstance(node.op, Sealed)]


def convolutional():
    last = layers.Lambda(lambda y: y[0][:, -1])
    return layers.Sequential(
        *(layers.Conv1d(3, 4, 2), layers.ReLU(), layers.MaxPool1d(2), layers.LSTM(2, 3), last),
        layers.Linear(3, 1),
    )


@pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS")
@pytest.mark.parametrize("has_kernels", [True, False])
def test_the_samplers_gradient_is_one_call_of_the_kernels_and_equals_the_plain_graphs(has_kernels):
    net, x, results = convolutional(), normal(20, 3, 5, dtype="float64"), []

    def plain(net, x):
        priors = {name: pm.Normal(name, shape=p.type.shape) for name, p in net.named_parameters()}
        return tk.functional_call(net, priors, x)

    point = normal(sum(x.size for x in net.state_dict().values()) + 1, dtype="float64")
    for output, mode, backend in [
        (plain, tk.mode(), "python"),
        (tk.bayes.with_priors, None, "auto"),
    ]:
        tk.set_backend(backend)
        with pm.Model() as model:
            logits, noise = output(net, pm.Data("x", x)) * [1, 2], pm.HalfNormal("noise")
            pm.Categorical("y", logit_p=logits * noise, observed=Y[:, 0] > 0)
            pm.Potential("other", noise**2 if has_kernels else pt.i0(noise))
        function = model.logp_dlogp_function(ravel_inputs=True, mode=mode)._pytensor_function
        results.append(np.hstack(function(point)))
    assert_close(*results, 1e-12)
    assert len(sealed_nodes(function)) == 1
    assert (len(function.maker.fgraph.apply_nodes) == 1) == has_kernels
    assert {"Conv", "ConvGradient", "Recurrence"} <= tk.profile(function, point).by_op.keys()
    assert_close(np.hstack(pickle.loads(pickle.dumps(function))(point)), results[0], 1e-12)


def test_other_compilers_batches_and_second_derivatives_get_the_definitions():
    net, z, rows = network(), pt.dvector(), pt.dmatrix()
    w1, b1, w2, b2 = (x.astype(float) for x in net.state_dict().values())
    results = []
    for y in (tk.bayes.frozen(net, z), pt.tanh(z @ w1.T + b1) @ w2.T + b2):
        second = pytensor.grad(pytensor.grad(y.sum() ** 2, z)[0], z)
        function = pytensor.function(
            [z, rows], [second, vectorize_graph(y, {z: rows})], "FAST_COMPILE"
        )
        results.append(np.concatenate([x.ravel() for x in function(X[0], X)]))
    assert_close(*results, 1e-12)
    graph = FunctionGraph(outputs=[tk.bayes.frozen(net, z)])
    get_mode("JAX").optimizer.rewrite(graph)
    assert all(type(node.op).__module__.startswith("pytensor") for node in graph.apply_nodes)


def test_the_whole_model_may_run_in_the_toolkits_mode():
    with pm.Model() as model:
        mean = tk.bayes.with_priors(network(), X)
        pm.Normal("y", mean, pm.Normal("noise", 1), observed=Y)
    point, logp = model.initial_point(), model.compile_logp(mode=tk.mode())
    assert_close(logp(point), model.compile_logp(mode="FAST_COMPILE")(point), 1e-12)
    assert logp(point | {"noise": np.array(-1.0)}) == -np.inf


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_chains_start_from_the_weights_predict_new_rows_and_load_back(start):
    net, y = layers.Linear(3, 1), X @ [[1], [2], [3]]
    net.weight.set_value([[1, 2, 3]])
    with pm.Model():
        mean = tk.bayes.with_priors(net, x := pm.Data("x", X), prior=10)
        pm.Normal("y", mean, 0.1, observed=y, shape=(x.shape[0], 1))
        first = tk.bayes.initial_values(net)
        assert first["net.weight"].tolist() == [[1, 2, 3]]
        options = {"initvals": first, "random_seed": 0, "compute_convergence_checks": False}
        draws = pm.sample(
            30, tune=60, chains=2, cores=2, mp_ctx=start, nuts_sampler="pymc", **options
        )
        pm.set_data({"x": np.eye(3)})
        predicted = pm.sample_posterior_predictive(draws, random_seed=0).posterior_predictive["y"]
    assert np.allclose(predicted.mean(("chain", "draw")), [[1], [2], [3]], atol=0.15)
    tk.bayes.load_draw(net, draws, chain=1, draw=4)
    assert_close(net.weight.get_value(), draws.posterior["net.weight"].values[1, 4])
    before = net.state_dict()
    with pytest.raises(ValueError, match=r"net\.bias: expected shape \(1,\)"):
        tk.bayes.load_draw(net, first | {"net.bias": np.zeros(2)})
    with pytest.raises(ValueError, match=r"no variable other\.weight"):
        tk.bayes.load_draw(net, draws, prefix="other")
    assert_same(net.state_dict(), before)


@pytest.mark.filterwarnings("ignore")
def test_variational_inference_on_minibatches():
    net = layers.Linear(3, 1)
    with pm.Model():
        x, y = pm.Minibatch(X, X @ [[1], [2], [3]], batch_size=8)
        pm.Normal("y", tk.bayes.with_priors(net, x, prior=10), 0.1, observed=y, total_size=20)
        fitted = pm.fit(1500, obj_optimizer=pm.adam(learning_rate=0.03), random_seed=0)
    tk.bayes.load_draw(net, fitted.sample(50, random_seed=0).posterior.mean(("chain", "draw")))
    assert np.allclose(net.weight.get_value(), [[1, 2, 3]], atol=0.15)
