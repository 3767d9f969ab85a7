import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special
from support import Apply, assert_close, normal

EDGES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 88.7, 89.0, -87.0, -104.0, 1e-40, 3e38]
SPREAD = np.geomspace(1e-30, 1e3, 4001)
POINTS = np.concatenate([EDGES, SPREAD, -SPREAD, np.linspace(-20, 20, 4001)]).astype("float32")

UNARY = {
    **{
        name: getattr(np, name)
        for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "abs", "sign")
    },
    **{
        name: getattr(np, name)
        for name in ("floor", "ceil", "sin", "cos", "arctan", "isnan", "isinf", "square")
    },
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": special.erf,
    "erfc": special.erfc,
}


@pytest.mark.parametrize("name", UNARY)
def test_functions_are_right_to_a_few_units_in_the_last_place(name):
    with np.errstate(all="ignore"):
        expected = UNARY[name](POINTS.astype("float64")).astype("float32")
    actual = Apply(getattr(pt, name)).forward(POINTS)
    np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=2e-38)


@pytest.mark.parametrize(
    "name", ["maximum", "minimum", "add", "true_divide", "power", "less", "equal"]
)
def test_binary_operations_treat_special_values_as_numpy_does(name):
    a, b = (
        grid.astype("float32") for grid in np.meshgrid(*[[0, 1, -2.5, np.inf, -np.inf, np.nan]] * 2)
    )
    symbolic = {"less": pt.lt, "equal": pt.eq, "true_divide": pt.true_div}.get(name) or getattr(
        pt, name
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            Apply(symbolic).forward(a, b), getattr(np, name)(a, b), rtol=1e-6
        )


def test_integers_and_booleans_follow_numpy():
    def function(small, large, flag):
        return (
            small * small,
            small + large,
            ~flag,
            ~small,
            (small > 3) & flag,
            flag + flag,
            abs(large) - small,
            large // 7,
        )

    inputs = (
        np.array([0, 5, 200], "uint8"),
        np.array([-(2**40), 3, 2**62]),
        np.array([True, False, True]),
    )
    for actual, expected in zip(Apply(function).forward(*inputs), function(*inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_loop_takes_any_number_of_broadcast_operands():
    rows = [normal(1, 9, seed=i) for i in range(90)]
    x = normal(70, 9)
    assert_close(Apply(lambda x, *terms: pt.add(x, *terms), *rows).forward(x), x + sum(rows))


def test_unstable_formulas_are_stabilised(backend):
    model = Apply(lambda x, w: pt.log(pt.sigmoid(x * w)), np.ones(2))
    cost = model.accumulate_gradients(np.array([-200.0, 200.0]), None, lambda out, _: out.sum())
    assert cost == pytest.approx(-200)
    assert_close(model.weights[0].grad.get_value(), [-200, 0])
