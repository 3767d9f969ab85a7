import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import assert_close, batch, mlp, normal

import toolkit as tk
from toolkit import layers, losses

W = normal(4, 3)

# Each is a function of a matrix, a vector of indices and a weight.
FUNCTIONS = {
    "elementwise": lambda x, i, w: pt.tanh(x) * w.sum() + i[0],
    "reductions": lambda x, i, w: x.max(0) + x.prod() + x.argmax(0) + x.cumsum(1)[1] + x.std(),
    "products": lambda x, i, w: pt.einsum("ab,bc,dc->ad", x, w, x @ w),
    "shapes": lambda x, i, w: pt.concatenate([x.reshape((-1, 2)).T, pt.ones((2, x.shape[0]))], 1),
    "slices": lambda x, i, w: x[1:, ::-2].set(w[0, :2]) + x[i[0]] + pt.split(x, [1, 2], axis=0)[0],
    "gathers": lambda x, i, w: (
        x[i, i].sum() + w[i].sum() * x[:, i] + x[None, :, :, None][[0], :, [1, 2]].T
    ),
    "scatters": lambda x, i, w: x[i].inc(w[:2, 0, None]) + x[:, [0, 3]].set(x[:, :2]),
    "windows": lambda x, i, w: x[:, i[0] : i[0] + 2],
    "sort": lambda x, i, w: (
        pt.sort(x, 1) + pt.roll(x, 1, 0) + pt.tile(x[:, :2], (1, 2)) + pt.tril(x)
    ),
    "softmax": lambda x, i, w: pt.special.softmax(x, axis=0) + pt.logsumexp(x),
    "choice": lambda x, i, w: (
        pytensor.ifelse(i[0] > 0, x, -x) + pytensor.ifelse(w[0, 0] > 0, x, x * x)
    ),
    "scan": lambda x, i, w: pytensor.scan(
        lambda row, h: pt.tanh(row @ w + h), x, w[0], return_updates=False
    ),
    "linear algebra": lambda x, i, w: pt.linalg.solve(
        x @ x.T + pt.eye(3, dtype=x.dtype), w[0], b_ndim=1
    ),
}


@pytest.mark.parametrize("in_axes", [(0, 0, None), (None, 0, None), (2, None, 0)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_mapped_function_and_its_gradient_equal_a_loop(name, in_axes):
    def one(x, i, w):
        grads, y = tk.grad(
            lambda x, w: (pt.sin(y := FUNCTIONS[name](x, i, w)).sum(), y), 0, 1, has_aux=True
        )(x, w)
        return pt.concatenate([part.ravel() for part in (y, *grads)])

    stacks = [normal(5, 3, 4), np.array([[0, 1], [2, 2], [1, 0], [0, 0], [2, 1]]), normal(5, 4, 3)]
    pairs = list(zip(stacks, in_axes, strict=True))
    alone = tk.function(one)
    expected = [alone(*(x[0 if axis is None else k] for x, axis in pairs)) for k in range(5)]
    inputs = [x[0] if axis is None else np.moveaxis(x, 0, axis) for x, axis in pairs]
    assert_close(tk.vmap(one, in_axes)(*inputs), expected, 1e-4)


def test_the_transforms_nest(backend, torch):
    def ours(x):
        return pt.tanh(x @ W) * pt.exp(x[0])

    def theirs(x):
        return torch.tanh(x @ torch.tensor(W)) * torch.exp(x[0])

    def results(vmap, jacobian, hessian, grad, f, x):
        return {
            "twice mapped": vmap(vmap(f), 1)(x),
            "mapped jacobians": vmap(jacobian(f))(x[0]),
            "jacobian of a map": jacobian(vmap(f))(x[0]),
            "mapped hessians": vmap(hessian(lambda x: f(x).sum()))(x[0]),
            "third derivatives": jacobian(jacobian(jacobian(f)))(x[0, 0]),
            "gradient of a jacobian": grad(lambda x: (jacobian(f)(x) ** 2).sum())(x[0, 0]),
            "gradient of mapped gradients": grad(
                lambda x: (vmap(grad(lambda x: f(x)[1]))(x) ** 2).sum()
            )(x[0]),
        }

    x, func = normal(2, 3, 4) / 2, torch.func
    found = tk.function(lambda x: results(tk.vmap, tk.jacobian, tk.hessian, tk.grad, ours, x))(x)
    assert {y.dtype.name for y in found.values()} == {"float32"}
    assert_close(
        found, results(func.vmap, func.jacrev, func.hessian, func.grad, theirs, torch.tensor(x))
    )


def test_they_work_on_symbols_outside_a_call():
    x = pt.dmatrix()
    slopes = tk.vmap(tk.jacobian(lambda row: pt.log(pt.sigmoid(row))))(x)
    found = slopes.eval({x: [[0, -800.0]]}, mode=pytensor.Mode("py", None))
    assert found.tolist() == [[[0.5, 0], [0, 1]]]


def test_they_work_inside_a_scan():
    def traces(rows):
        return pytensor.scan(
            lambda x: pt.trace(tk.hessian(lambda x: (x**3).sum())(x)), rows, return_updates=False
        )

    assert tk.function(traces)([[1.0, 2.0], [0.0, 4.0]]).tolist() == [18, 24]


def test_per_sample_gradients(backend):
    model, (x, labels) = mlp(layers.LayerNorm(6), layers.GELU()), batch(5)
    grad = tk.grad(lambda model, x, y: losses.CrossEntropy()(model(x[None]), y[None]))
    each = [grad(model, x[i], labels[i]) for i in range(5)]
    expected = {name: [one[name] for one in each] for name in each[0]}
    assert_close(tk.vmap(grad, (None, 0, 0))(model, x, labels), expected)


def test_a_jacobian_is_nested_like_the_output_and_then_the_inputs():
    found = tk.jacobian(lambda a, b: {"sum": a + b["x"], "first": a[0]}, "a", "b")(
        [1.0, 2.0], {"x": 3.0}
    )
    assert_close(found["sum"][0], np.eye(2))
    assert_close(found["sum"][1], {"x": [1, 1]})
    assert_close(found["first"][0], [1, 0])
    linear = layers.Linear(2, 3)
    assert_close(
        tk.jacobian(lambda m, x: m(x))(linear, [1.0, 2.0])["weight"], np.eye(3)[..., None] * [1, 2]
    )


def test_each_item_has_its_own_dropout_and_statistics_are_averaged():
    masks = tk.vmap(layers.Dropout(0.5))(np.ones((4, 64)))
    assert len({row.tobytes() for row in masks}) == 4
    norm, x = layers.BatchNorm(2, momentum=1.0), normal(3, 5, 2)
    tk.vmap(tk.grad(lambda norm, x: norm(x).sum()), (None, 0))(norm, x)
    assert_close(norm.running_var.get_value(), x.var(1, ddof=1).mean(0))


@pytest.mark.parametrize(
    ("in_axes", "inputs", "message"),
    [
        (0, (np.ones(2), np.ones(3)), r"one length, got shapes \(2,\) and \(3,\)"),
        (0, (np.ones(2), np.ones(1)), r"one length, got shapes \(2,\) and \(1,\)"),
        (0, (np.ones(2), 1.0), "argument 1 to have an axis 0"),
        ((0,), (np.ones(2), 1.0), "expected 1 positional arguments"),
        (None, (np.ones(2), 1.0), "expected an array to map over"),
        (({"a": 0}, None), ({"b": np.ones(2)}, 1.0), "no entry for argument 0.b"),
    ],
)
def test_bad_axes_are_refused(in_axes, inputs, message):
    with pytest.raises(ValueError, match=message):
        tk.vmap(lambda a, b: b * 2, in_axes)(*inputs)


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_items_of_different_shapes_are_refused(backend):
    tk.set_backend(backend)
    with pytest.raises(ValueError, match=r"one shape .*all items"):
        tk.vmap(lambda x: x[x > 0].sum())([[1.0, 2.0], [1.0, -1.0]])


@pytest.mark.parametrize("items", [0, 2])
def test_an_open_length_comes_from_one_item(items, backend):
    x = normal(items, 2, 6)
    assert_close(tk.vmap(lambda item: item.reshape((-1, 4)))(x), x.reshape(items, 3, 4))
