import copy
import pickle
from types import SimpleNamespace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, batch, gradients, mlp, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim

LOSS = losses.CrossEntropy()


def cost(model, x, y):
    return LOSS(model(x), y)


def test_arguments_are_chosen_by_name_or_position_and_may_be_nests(backend):
    def f(a, nest, c=1.0):
        return (a * nest["b"][0]).sum() * c

    a, nest = np.array([1.0, 2.0]), {"b": (np.array([3.0, 4.0]), 5.0)}
    value, dc, dnest = tk.value_and_grad(f, "c", 1)(a, nest, c=2)
    assert (value, dc, dnest["b"][0].tolist(), dnest["b"][1]) == (22, 11, [2, 4], 0)
    assert tk.grad(f)(a=a, nest=nest).tolist() == [3, 4]


def test_extras_cotangents_and_nesting(backend):
    (value, extras), dx = tk.value_and_grad(lambda x: (x * x, {"half": x / 2}), has_aux=True)(3.0)
    assert (value, extras, dx) == (9, {"half": 1.5}, 6)
    several = tk.grad(lambda x, key: (x * x, x.sum(), x.argmax(), key))
    assert several([1.0, 2.0], tk.random.key(0), dout=([1.0, 10.0], 100.0, None, 0)).tolist() == [
        102,
        140,
    ]
    assert tk.grad(tk.grad(tk.grad(pt.sin)))(0.0) == -1
    assert tk.grad(pt.exp, dtype="float64")(1.0) == pytest.approx(np.e, rel=1e-15)
    symbol = pt.dscalar()
    assert tk.grad(lambda x: x**3)(symbol).eval({symbol: 2.0}, mode="FAST_COMPILE") == 12


def test_a_modules_gradient_is_a_tree_with_arithmetic():
    model, (x, y) = mlp(), batch()
    model.tied = model[0].weight
    model[2].bias.trainable = False
    value, grads = tk.value_and_grad(cost)(model, x, y)
    assert_close(value, model.accumulate_gradients(x, y, LOSS))
    assert_close(dict(grads), gradients(model))
    assert_close(
        dict((1 + grads * grads - grads) / np.float64(2)),
        {k: (1 + g * g - g) / 2 for k, g in grads.items()},
    )
    before = model.state_dict()
    new = model - np.float64(0.5) * grads
    assert_same(model.state_dict(), before)
    assert new.tied is new[0].weight is not model.tied
    assert_close(new[0].weight.get_value(), before["0.weight"] - grads["0.weight"] / 2)
    assert (new[2].bias.trainable, new[0].weight.dtype) == (False, "float32")
    assert_same(tk.tree_map(lambda p, g: p - g / 2, model, grads).state_dict(), new.state_dict())


@pytest.mark.parametrize("make_opt", [lambda: optim.SGD(0.1), lambda: optim.Adam(0.01, eps=1e-3)])
def test_every_way_to_write_a_step_gives_the_same_model(make_opt, backend):
    differentiate = tk.value_and_grad(cost)

    @tk.function
    def whole(model, opt, x, y):
        value, grads = differentiate(model, x, y)
        return value, opt(model, grads)

    def three_calls(model, opt, x, y):
        model.zero_grad_parameters()
        model.accumulate_gradients(x, y, LOSS)
        opt.update_parameters(model)
        return model

    ways = [
        three_calls,
        lambda model, opt, x, y: (tk.TrainStep(model, LOSS, opt)(x, y), model)[1],
        lambda model, opt, x, y: opt(model, differentiate(model, x, y)[1]),
        lambda *arguments: whole(*arguments)[1],
    ]
    if isinstance(make_opt(), optim.SGD):
        ways.append(lambda model, opt, x, y: model - 0.1 * differentiate(model, x, y)[1])
    results = []
    for schedule in [*([way] * 4 for way in ways), ways[:4]]:
        tk.seed(0)
        model, opt = stateful_mlp(), make_opt()
        for i, way in enumerate(schedule):
            model = way(model, opt, *batch(seed=i))
        results.append(model.state_dict())
    for result in results[1:]:
        assert_close(result, results[0])
    assert differentiate.cache_info().compiles == whole.cache_info().compiles == 1


def test_a_loop_on_new_models_traces_once_but_sees_changes():
    traces = []
    differentiate = tk.grad(lambda model, x: traces.append(1) or model(x).sum())
    model = layers.Sequential(layers.Linear(4, 1), layers.Dropout(1))
    for _ in range(5):
        model = model - 0.1 * differentiate(model, normal(3, 4))
    assert len(traces) == 1
    assert differentiate(model.eval(), normal(3, 4))["0.bias"] == 3


def test_added_losses_count_once():
    class Penalised(layers.Linear):
        def symb_forward(self, x):
            self.add_loss((self.weight**2).sum())
            return super().symb_forward(x)

    value, grads = tk.value_and_grad(lambda m: m(np.ones(1)).sum())(
        Penalised(1, 1, False, weight_init=3)
    )
    assert (value, grads["weight"]) == (12, 7)


def test_gradients_flow_through_an_inner_update():
    def inner(model):
        return model(np.ones(1)).sum() ** 2

    def outer(model):
        return inner(model - 0.25 * tk.grad(inner)(model))  # (w - w / 2)^2

    assert tk.grad(outer)(layers.Linear(1, 1, False, weight_init=3))["weight"] == 1.5


def test_rebinding_what_a_function_closes_over_is_honoured():
    factor = 2
    f = tk.function(lambda x: x * factor)
    assert f(1.0) == 2
    factor = 3
    assert f(1.0) == 3


def test_keys(backend):
    key = tk.random.key(0)
    draw = tk.function(lambda key: (tk.random.split(key), tk.random.normal((500,), key=key)))
    (left, right), numbers = draw(key)
    np.testing.assert_array_equal([left, right], tk.random.split(key))
    assert_close(tk.random.normal((500,), key=key), numbers)
    assert_same(draw(key)[1], numbers)
    assert_close(np.corrcoef([numbers, draw(left)[1], draw(right)[1]]), np.eye(3), 0.15)
    assert tk.random.categorical([0.0, 99.0], key=key) == 1
    with pytest.raises(TypeError, match=r"tk\.random\.key"):
        tk.random.uniform(key=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functional_call_is_a_pure_graph(dtype):
    model, x, bias = stateful_mlp(), normal(5, 4, dtype="float64"), pt.vector(dtype=dtype)
    with pytest.raises(ValueError, match=r"call eval\(\)"):
        tk.functional_call(model, {"0.bias": bias}, x)
    model.accumulate_statistics(x)
    twin = copy.deepcopy(model.eval())
    output = tk.functional_call(model, {"0.bias": bias}, x)
    model[4].weight.set_value(np.zeros((3, 6)))
    bias, output = pickle.loads(pickle.dumps((bias, output)))
    value, grad = pytensor.function(
        [bias], [output, pytensor.grad(output.sum(), bias)], mode="FAST_COMPILE"
    )(np.ones(6, dtype))
    twin[0].bias.set_value(np.ones(6))
    twin.accumulate_gradients(x, None, lambda y, _: y.sum())
    assert value.dtype == grad.dtype == dtype
    assert_close(value, twin.forward(x))
    assert_close(grad, twin[0].bias.grad.get_value())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.grad(cost, "net"), r"cost\(model, x, y\) has no argument 'net'"),
        (lambda: tk.grad(cost, 3), "no argument 3"),
        (lambda: tk.grad(lambda x: x * 2)([1.0, 2.0]), "pass its cotangent as dout="),
        (lambda: tk.grad(lambda x: x * 2)([1.0, 2.0], dout=[1.0] * 3), r"shape \(2,\), got \(3,\)"),
        (lambda: tk.grad(lambda x: (x, x))(1.0, dout=(1.0,)), "an entry for the output 1"),
        (lambda: tk.grad(lambda x: x, has_aux=True)(1.0), r"a pair \(value, extras\)"),
        (
            lambda: mlp() - tk.grad(cost)(stateful_mlp(), *batch()),
            "lacks 2.bias, 2.weight, and adds 1.bias",
        ),
        (
            lambda: tk.tree_map(np.add, {"a": np.ones(2)}, {"a": np.ones(1)}),
            r"a has shapes \(2,\) and \(1,\)",
        ),
        (lambda: optim.SGD()(mlp(), {"weight": np.ones(2)}), "do not match"),
        (
            lambda: tk.functional_call(mlp(), {"bias": pt.vector()}, normal(2, 4)),
            "no parameter 'bias', only 0.weight",
        ),
        (lambda: tk.grad(cost)(mlp(), *batch(features=5)), r"cost\.0 \(Linear\): .*got \(8, 5\)"),
        (
            lambda: tk.minimize(lambda m: cost(m, *batch(features=5)), mlp(), optim.SGD(), 5),
            r"\(Linear\): .*got \(8, 5\)",
        ),
        (lambda: tk.minimize(lambda x: x, 1.0, optim.SGD(), 0), "steps of at least 1"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_minimize_equals_single_steps_and_goes_on_where_it_stopped(backend):
    def make():
        tk.seed(0)
        return mlp(layers.BatchNorm(6)), optim.Adam(optim.schedules.cosine(0.05, 20), eps=1e-3)

    (model, opt), (x, y) = make(), batch()
    step = tk.TrainStep(model, LOSS, opt)
    expected = [step(x, y) for _ in range(20)]
    (new, opt), values = make(), []
    for count in (12, 1, 7):
        new, part = tk.minimize(lambda model: cost(model, x, y), new, opt, count)
        values.extend(part)
    assert_close(values, expected)
    assert_close(new.state_dict(), model.state_dict())


def test_minimize_takes_nests_and_draws_afresh():
    opt = optim.Adam(optim.schedules.cosine(0.1, 2000))
    start = {"a": np.zeros((2, 2)), "b": (0, Apply(None, 0.0))}

    def objective(p):
        return (
            ((p["a"] - tk.random.normal((2, 2), 3)) ** 2).sum()
            + (p["b"][0] - 1) ** 2
            + (p["b"][1].weights[0] + 1) ** 2
        )

    result, values = tk.minimize(objective, start, opt, 2000)
    assert_close(result["a"], np.full((2, 2), 3), 0.05)
    assert_close([result["b"][0], result["b"][1].weights[0].get_value()], [1, -1], 1e-3)
    assert values[-500:].std() > 1
    assert start["b"][1].weights[0].get_value() == 0


def test_gradients_reach_what_a_scan_closes_over(backend):
    def cube(a):
        return pytensor.scan(
            lambda h: h * a, outputs_info=pt.ones_like(a), n_steps=3, return_updates=False
        )[-1]

    assert tk.value_and_grad(lambda a: cube(a) + a)(2.0) == (10, 13)
    model, x = layers.Recurrent(layers.GRUCell(3, 2)), normal(2, 4, 3)
    model.accumulate_gradients(x, None, lambda y, _: y[0].sum())
    assert_close(dict(tk.grad(lambda model: model(x)[0].sum())(model)), gradients(model))


def test_loops_can_run_in_float64():
    x, _ = tk.minimize(lambda x: (x - 0.1) ** 2, 0.0, optim.SGD(0.5), 2, dtype="float64")
    assert x == 0.1


def test_functional_call_reaches_a_parameter_that_a_closure_uses():
    first = layers.Linear(3, 3, bias=False)
    model, x = layers.Sequential(first, layers.Lambda(lambda h: h @ first.weight)), normal(2, 3)
    call = tk.function(lambda w: tk.functional_call(model, {"0.weight": w}, x))
    outside = tk.functional_call(model, {"0.weight": np.eye(3)}, x).eval(mode="FAST_COMPILE")
    assert_close([call(np.eye(3)), outside], [x, x])


def test_a_table_with_a_column_named_step_is_data():
    table = pytest.importorskip("pandas").DataFrame({"step": [1.0, 2.0]})
    total = tk.function(lambda x: x.sum())
    assert total(table) == 3
    table["step"] = [5.0, 6.0]
    assert total(table) == 11


def test_a_new_model_keeps_ties_through_every_container_and_a_link_to_its_parent():
    model, weight, settings = Apply(None), tk.Parameter(1.0), SimpleNamespace(rate=1)
    model.held = (weight, [{"deep": (weight,)}], SimpleNamespace(own=weight), settings)
    model.child = Apply(None)
    model.child.parent = model
    new = tk.tree_map(lambda p: p + 1, model)
    first, [inner], record, shared = new.held
    assert first is inner["deep"][0] is record.own
    assert (first.get_value(), weight.get_value()) == (2, 1)
    assert shared is settings
    assert new.child.parent is new
