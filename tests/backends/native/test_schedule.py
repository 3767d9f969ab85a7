"""Graphs that alternate between the kernels and the backend, and updates made in place."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import (
    Apply,
    assert_close,
    assert_same,
    batch,
    gradients,
    inner_product,
    mlp,
    normal,
    run_python,
    stateful_mlp,
)

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.backends.native import schedule


@pytest.mark.parametrize(
    "make", [stateful_mlp, lambda: Apply(lambda x, w: pt.tanh(x @ w), normal(4, 3))]
)
def test_a_common_training_step_is_one_native_call(make, monkeypatch):
    seen, bind = [], schedule.Schedule.bind
    monkeypatch.setattr(
        schedule.Schedule, "bind", lambda self, *args: seen.append(self) or bind(self, *args)
    )
    tk.TrainStep(make(), losses.CrossEntropy(), optim.Adam())(*batch())
    (result,) = seen[0].results
    assert str(result.owner.op) == "Stage"
    assert all(x.owner is None for x in result.owner.inputs)


def test_values_pass_through_the_backend_and_back(backend):
    def function(x, w, xp=pt):
        h = xp.tanh(x @ w)
        return xp.cumsum(xp.cumsum(h, axis=1)[:, ::-1] * h, axis=0) + h

    model = Apply(function, normal(4, 5))
    for rows in (3, 3000, 3):  # the arena grows between stages
        x = normal(rows, 4)
        assert_close(model.forward(x), function(x.astype(float), normal(4, 5), np))
    model.accumulate_gradients(x, normal(3, 5), inner_product)
    steps = 1e-6 * np.eye(20).reshape(20, 4, 5)
    slopes = [
        (
            (function(x, normal(4, 5) + h, np) - function(x, normal(4, 5) - h, np)) * normal(3, 5)
        ).sum()
        / 2e-6
        for h in steps
    ]
    assert_close(model.weights[0].grad.get_value().ravel(), slopes)


def test_shapes_may_depend_on_values(backend):
    model = Apply(lambda x: pt.exp(x[x > 0]) * 2)
    if backend == "jax":
        with pytest.raises(ValueError, match="JAX cannot run AdvancedSubtensor"):
            model.forward(normal(9))
        return
    for seed in range(5):
        x = normal(9, seed=seed)
        assert_close(model.forward(x), np.exp(x[x > 0]) * 2)


class Updating(tk.Module):
    def __init__(self, rule):
        super().__init__()
        self.a, self.b, self.rule = (
            tk.Buffer(normal(70, 70)),
            tk.Buffer(normal(70, 70, seed=1)),
            rule,
        )

    def symb_forward(self, x):
        return x

    def get_stat_updates(self):
        return list(zip((self.a, self.b), self.rule(self.a, self.b), strict=True))


RULES = {
    "swap": lambda a, b: (b, a),
    "transposed": lambda a, b: (a + a.T, b.T),
    "crossed": lambda a, b: (a + b, a - b),
    "product": lambda a, b: (a @ b, b * 2 + a @ a),
    "own corner": lambda a, b: (a / a[0, 0], b - b[0]),
    "one value twice": lambda a, b: (a * b,) * 2,
    "through the backend": lambda a, b: (b[np.arange(70)[::-1]], a.cumsum(0)[::-1]),
}


@pytest.mark.parametrize("rule", RULES)
def test_updates_are_simultaneous(rule, backend):
    model = Updating(RULES[rule])
    expected = RULES[rule](*RULES[rule](model.a.get_value(), model.b.get_value()))
    for _ in range(2):
        model.accumulate_statistics(np.zeros(2))
    assert_close(model.state_dict(), dict(zip("ab", expected, strict=True)))


def test_built_in_layers_work_inside_a_scan(backend):
    class Unrolled(tk.Module):
        def __init__(self, use_scan):
            super().__init__()
            tk.seed(0)
            self.cell, self.use_scan = layers.Linear(3, 3), use_scan

        def symb_forward(self, x):
            def step(row, h):
                return pt.tanh(self.cell(h) + row)

            if self.use_scan:
                return pytensor.scan(step, x, pt.zeros_like(x[0]), return_updates=False)[-1]
            return step(x[2], step(x[1], step(x[0], pt.zeros_like(x[0]))))

    scanned, unrolled = Unrolled(True), Unrolled(False)
    for model in (scanned, unrolled):
        model.accumulate_gradients(normal(3, 2, 3), normal(2, 3), inner_product)
    assert_close(gradients(scanned), gradients(unrolled))


def test_symbolic_output_compiles_under_plain_pytensor():
    model, x = mlp(), pt.fmatrix()
    output = model(x)
    function = pytensor.function(
        [x], [output, pytensor.grad(output.sum(), model[2].bias)], mode="FAST_COMPILE"
    )
    value, grad = function(normal(5, 4))
    assert_close(value, model.forward(normal(5, 4)))
    assert_close(grad, [5, 5, 5])


def test_no_update_is_written_ahead_of_a_later_check(backend):
    table = pt.constant(np.ones((3, 70), "float32"))
    model = Updating(lambda a, b: (b @ b, b + table[(b @ b)[0].astype("int64") * 1000]))
    before = model.state_dict()
    with pytest.raises(ValueError, match="out of"):
        model.accumulate_statistics(np.zeros(2))
    assert_same(model.state_dict(), before)
    layer = layers.Embedding(3, 70)
    model = Updating(lambda a, b: (b @ b, b + layer((b.T @ b)[0].round())))
    with pytest.raises(ValueError, match="expected whole indices"):
        model.accumulate_statistics(np.zeros(2))
    assert_same(model.state_dict(), before)


@pytest.mark.slow
def test_values_of_earlier_stages_survive_a_growing_arena():
    out = run_python("""
        import numpy as np, pytensor.tensor as pt
        from support import Apply

        def function(x):
            h = pt.exp(x)
            return (pt.linalg.det(pt.diag(h[:2])) * h[:, None] * x @ h).sum()

        print(Apply(function).forward(np.ones(3000)) / (3000**2 * np.e**4))
    """)
    assert float(out) == pytest.approx(1, rel=1e-4)


def test_an_axis_that_has_length_one_by_chance_is_not_broadcast():
    model = Apply(lambda x, n: x[1:].set(x[: n.shape[0] - 1]))
    assert_same(model.forward(np.arange(3.0), np.zeros(3)), [0, 0, 1])
    with pytest.raises(ValueError, match="broadcast"):
        model.forward(np.arange(3.0), np.zeros(2))
