import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, inner_product, normal

import toolkit as tk
from toolkit import layers
from toolkit.graph.nodes import nodes_of

WIDENING = {
    "numpy scalar": lambda x, xp: x / np.sqrt(2),
    "length": lambda x, xp: x / x.shape[0],
    "python float": lambda x, xp: x * 0.1,
    "float64 table": lambda x, xp: x @ np.linspace(0, 1, 9).reshape(3, 3),
    "integers": lambda x, xp: x * xp.arange(3) + xp.ones((4, 3)),
    "reductions": lambda x, xp: (x * 0.1 - (x * 0.1).mean(0)) / (x * 0.1).std(1, keepdims=True),
    "joined": lambda x, xp: xp.concatenate([x[:, :1] * 0.1, x[:, 1:]], axis=1),
}


@pytest.mark.parametrize("name", WIDENING)
def test_accidental_widening_is_undone(name, backend, programs):
    linear, x = layers.Linear(3, 3), normal(4, 3)
    model = Apply(lambda x, w: linear(WIDENING[name](x * w, pt)), np.ones(3))
    cost, output = model.accumulate_gradients(x, x, inner_product, return_output=True)
    assert cost.dtype == output.dtype == "float32"
    assert_close(
        output, WIDENING[name](x, np) @ linear.weight.get_value().T + linear.bias.get_value()
    )
    inside = [y for node in nodes_of(programs[0].outputs) for y in node.outputs]
    assert not [y for y in inside if getattr(y, "dtype", "") == "float64"]


@pytest.mark.filterwarnings("ignore:bernoulli_rv.* runs in Python")
def test_masks_stay_float32(backend):
    model = Apply(
        lambda x: (
            x * pt.random.bernoulli(0.5, size=x.shape),
            x * tk.random.bernoulli(x.shape),
            pt.special.softmax(x * 0.1, axis=-1),
        )
    )
    assert [y.dtype for y in model.forward(normal(4, 3))] == ["float32"] * 3


def test_an_explicit_cast_widens(backend):
    linear = layers.Linear(1, 1, bias=False)
    linear.weight.set_value([[1.0]])
    output = Apply(lambda x: linear(x.astype("float64") + 1e-12)).forward([1.0])
    assert (output.dtype, output[0]) == ("float64", 1 + 1e-12)


def test_a_float64_model_keeps_its_inputs_precision():
    assert layers.Identity().astype("float64").forward(0.1) == 0.1


def test_integers_and_sums_can_be_widened_too(backend):
    seconds = Apply(lambda t: t.astype("float64") - 1_700_000_000).forward([1_700_000_001])
    assert seconds[0] == 1
    assert Apply(lambda x: x.sum(dtype="float64")).forward([1e8, 1.0]) == 1e8 + 1


def test_arithmetic_on_lengths_is_not_narrowed(backend):
    def shares(x):
        count = pt.ceil(x.shape[0] * 0.3)
        return x[: count.astype("int64")], count, pt.arange(0, x.shape[0] * 0.006, 0.1)

    rows, count, grid = Apply(shares).forward(normal(50))
    assert (len(rows), count, len(grid)) == (15, 15, len(np.arange(0, 50 * 0.006, 0.1)))
    assert count.dtype == grid.dtype == "float32"


def test_exact_positions_follow_the_input_that_they_meet(backend):
    x = normal(1, 2, 7)

    def resized(x):
        return tk.functional.interpolate(x, 10, mode="linear")

    narrow, wide = Apply(lambda x: (resized(x * 0.3), resized(x.astype("float64")))).forward(x)
    positions = (np.arange(10) + 0.5) * 0.7 - 0.5
    expected = np.array([[np.interp(positions, range(7), row) for row in x[0]]])
    assert (narrow.dtype, wide.dtype) == ("float32", "float64")
    assert_close(narrow, 0.3 * expected)
    np.testing.assert_allclose(wide, expected, rtol=1e-12)


def decayed(x, first, step=lambda row, h: 0.9 * h + row):
    return pytensor.scan(step, x, first, return_updates=False)[-1]


def test_a_constant_may_widen_the_step_of_a_scan(backend):
    x = normal(5, 3)
    value, gradient = tk.value_and_grad(lambda x: decayed(x, pt.zeros_like(x[0])).sum())(x)
    weights = 0.9 ** np.arange(4, -1, -1)
    assert value.dtype == gradient.dtype == "float32"
    assert_close(value, (weights @ x).sum())
    assert_close(gradient, np.tile(weights[:, None], 3))


def test_a_constant_may_widen_the_first_state_alone(backend):
    def total(x):
        return decayed(x, x[0] / 0.3, lambda row, h: (h + row).astype(x.dtype))

    last = tk.function(total)(x := normal(5, 3))
    assert last.dtype == "float32"
    assert_close(last, x[0] / 0.3 + x.sum(0))


def test_a_state_that_is_widened_on_purpose_is_never_rounded():
    def total(x):
        return decayed(x, pt.zeros_like(x[0]), lambda row, h: h + row.astype("float64"))

    with pytest.raises(TypeError, match="to its first value"):
        tk.function(total)(normal(5, 3))
    with pytest.raises(ValueError, match="one dtype"):
        tk.function(lambda x: decayed(x, np.zeros(3, "float32")), dtype="float64")(normal(5, 3))
