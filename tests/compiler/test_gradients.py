"""Gradients of users' own expressions at ties, zeros and far-out values, against PyTorch's."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, normal

import toolkit as tk

TIED = np.array([[1, 3, 3, 3], [0, 0, 0, 0], [2, 0, -1, -1], [0, 5, 0, 2]], "float32")


def norm(t, x):
    return t.linalg.vector_norm(x, dim=1)


CASES = {
    "max": (lambda x: x.max(1), lambda t, x: x.amax(1)),
    "min": (lambda x: x.min((0, 1)), lambda t, x: x.amin((0, 1))),
    "maximum": (lambda x: pt.maximum(x, x[:, ::-1]), lambda t, x: t.maximum(x, x.flip(1))),
    "minimum": (lambda x: pt.minimum(x, x[0, 0]), lambda t, x: t.minimum(x, x[0, 0])),
    "clip": (lambda x: pt.clip(x, 0, 3), lambda t, x: x.clamp(0, 3)),
    "prod": (lambda x: x.prod(1), lambda t, x: x.prod(1)),
    "prod of all": (lambda x: x[::2].prod(), lambda t, x: x[::2].prod()),
    "cumprod": (lambda x: x.cumprod(1), lambda t, x: x.cumprod(1)),
    "sort": (lambda x: pt.sort(x, 1), lambda t, x: x.sort(dim=1, stable=True)[0]),
    "power of 0": (lambda x: x**0, lambda t, x: x**0),
    "any power": (
        lambda x: abs(x) ** x[::-1].clip(0, 9),
        lambda t, x: abs(x) ** x.flip(0).clamp(0, 9),
    ),
    "huge quotient": (
        lambda x: (x * 1e25) / (x + 9)[::-1] / 1e25,
        lambda t, x: x / (x + 9).flip(0),
    ),
    "std": (lambda x: x.std(1), lambda t, x: x.std(1, correction=0)),
    "norm": (lambda x: pt.linalg.norm(x, axis=1), norm),
    "norm of all": (lambda x: pt.linalg.norm(x[1]), lambda t, x: x[1].norm()),
    "3-norm": (lambda x: pt.linalg.norm(x, 3, axis=1), lambda t, x: x.norm(3, 1)),
    "root of squares": (lambda x: pt.sqrt((x**2).sum(1)), norm),
    "root of products": (lambda x: (x * x).sum(1) ** 0.5, norm),
    "root of an einsum": (lambda x: pt.sqrt(pt.einsum("ij,ij->i", x, x)), norm),
    "root of a dot": (lambda x: pt.sqrt(x[1] @ x[1]), lambda t, x: x[1].norm()),
    "root of a mean": (lambda x: pt.sqrt(pt.square(x).mean(1)), lambda t, x: norm(t, x) / 2),
    "hypotenuse": (lambda x: pt.sqrt(x[:, 0] ** 2 + x[:, 1] ** 2), lambda t, x: norm(t, x[:, :2])),
    "bare root": (lambda x: pt.sqrt(x[3]), lambda t, x: x[3].sqrt()),
    "masked write": (
        lambda x: x[x > 1].set(x[0, 0] * 2),
        lambda t, x: t.where(x > 1, x[0, 0] * 2, x),
    ),
}


def weighted(y):
    return (y.ravel() * (1 + pt.arange(y.size))).sum()


def weighted_in_torch(torch, y):
    return (y.flatten() * (1 + torch.arange(y.numel()))).sum()


def test_gradients_equal_pytorchs(backend, torch):
    def grads(x):
        return pt.stack([tk.grad(lambda x, f: weighted(f(x)))(x, f) for f, _ in CASES.values()])

    for name, got in zip(CASES, tk.function(grads)(TIED), strict=True):
        x = torch.tensor(TIED, dtype=torch.float64, requires_grad=True)
        weighted_in_torch(torch, CASES[name][1](torch, x)).backward()
        assert_close({name: got}, {name: x.grad})


@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_second_derivatives_of_products_hold_at_zeros(name, torch):
    ours, theirs = CASES[name]
    expected = torch.autograd.functional.hessian(
        lambda x: weighted_in_torch(torch, theirs(torch, x)), torch.tensor(TIED)
    )
    assert_close(tk.hessian(lambda x: weighted(ours(x)))(TIED), expected)


def test_a_repeated_word_shares_the_gradient_of_a_maximum():
    grad = tk.grad(lambda table: table[[1, 1, 1, 0]].max(0).sum())([[0.0], [2.0]])
    assert grad.tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bhqd,bkhd->bqhk", [(2, 3, 4, 5), (2, 6, 3, 5)]),
        ("...i,...j->...ji", [(2, 3), (2, 4)]),
        ("...i,...j->...ji", [(0, 3), (0, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("iij,jk->ik", [(3, 3, 2), (2, 4)]),
        ("abc,cbd->d", [(2, 3, 4), (4, 3, 5)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("bi,bij->bj", [(3, 2), (3, 2, 4)]),
        ("ii", [(3, 3)]),
    ],
)
@pytest.mark.filterwarnings("ignore:The same einsum subscript")
def test_einsum_equals_pytorchs(subscripts, shapes, backend, torch):
    arrays = [normal(*shape) for shape in shapes]

    def cost(arrays):
        y = pt.einsum(subscripts, *arrays)
        return weighted(y), y

    grads, y = tk.grad(cost, has_aux=True)(arrays)
    theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = torch.einsum(subscripts, *theirs)
    weighted_in_torch(torch, expected).backward()
    assert_close(
        dict(enumerate([y, *grads])),
        dict(enumerate([expected.detach(), *(x.grad for x in theirs)])),
    )


def test_a_product_does_not_broadcast_its_summed_axis(backend):
    with pytest.raises(ValueError, match="shape"):
        tk.function(lambda a, b: a @ b)(normal(2, 1), normal(3, 4))


OWN_VALUES = ["edge", "wrap", "reflect", "symmetric", "maximum", "minimum", "mean"]


@pytest.mark.parametrize("mode", ["constant", *OWN_VALUES])
def test_padding_equals_numpys(mode, backend):
    x, widths = normal(3, 2), [(7, 1), (0, 3)]
    assert_close(tk.function(lambda x: pt.pad(x, widths, mode))(x), np.pad(x, widths, mode))


@pytest.mark.parametrize("mode", OWN_VALUES)
def test_an_empty_axis_has_no_values_to_pad_with(mode, backend):
    padded = tk.function(lambda x: pt.pad(x, [(0, 0), (2, 1)], mode))
    assert padded(normal(0, 4)).shape == (0, 7)
    with pytest.raises(ValueError, match=r"\(4, 0\)"):
        padded(normal(4, 0))


def test_padding_by_a_statistic_keeps_a_nan_in_its_row(backend):
    total = tk.grad(lambda x: pt.pad(x, [(0, 0), (2, 1)], "maximum").sum())
    assert_close(total(np.array([[0, np.nan], [1, 2]], "float32"))[1], [1, 4])


@pytest.mark.parametrize("place", ["alone", "in a scan", "vectorized"])
def test_a_bad_index_inside_an_op_from_a_graph_is_explained(place, backend):
    row, index = pt.fvector(), pt.lvector()
    pick = pytensor.OpFromGraph([row, index], [row[index]])
    spellings = {
        "alone": lambda x, i: pick(x[0], i),
        "in a scan": lambda x, i: pytensor.scan(lambda r: pick(r, i), [x], return_updates=False),
        "vectorized": pt.vectorize(pick, "(n),(k)->(k)"),
    }
    with pytest.raises(ValueError, match="1000000000"):
        tk.function(spellings[place])(normal(2, 3), np.array([0, 10**9]))


def test_the_untaken_branch_adds_nothing(backend):
    def guarded(x, i):
        return pytensor.ifelse(i < x.shape[0], pt.sqrt(x[i]) * x[0], x.sum())

    function = tk.value_and_grad(guarded)
    assert_close(dict(enumerate(function([3.0, 4.0], 1))), {0: 6, 1: [2, 0.75]})
    assert_close(dict(enumerate(function([0.0, -4.0], 10**9))), {0: -4, 1: [1, 1]})


def test_an_op_from_a_graph_keeps_its_own_gradient(backend):
    x = pt.fvector()
    straight_through = pytensor.OpFromGraph(
        [x], [pt.round(x)], pullback=lambda i, o, douts: [2 * douts[0]]
    )
    value, grad = tk.value_and_grad(lambda x: (straight_through(x) ** 2).sum())([0.8, 2.2])
    assert (value, grad.tolist()) == (5, [4, 8])


def test_a_missing_gradient_is_named():
    model = Apply(lambda _, w: pytensor.gradient.undefined_grad(w), [1.0])
    with pytest.raises(TypeError, match="Apply: UndefinedGrad has no gradient"):
        model.accumulate_gradients(None, None, lambda y, _: y.sum())


@pytest.mark.filterwarnings("ignore:.*xtensor.*experimental")
def test_a_layer_with_named_axes_trains(backend):
    import pytensor.xtensor as px

    def named(x, w):
        x, w = px.as_xtensor(x, dims=("row", "time", "in")), px.as_xtensor(w, dims=("out", "in"))
        scores = px.math.softmax(px.dot(x, w, dim="in"), dim="time")
        centred = scores.isel(time=slice(1, None)) - x.mean(("in", "time"))
        return px.math.tanh(centred).max("time").transpose("row", "out").values

    def plain(x, w):
        scores = pt.special.softmax(x @ w.T, axis=1)
        return pt.tanh(scores[:, 1:] - x.mean((1, 2), keepdims=True)).max(1)

    x, target, found = normal(4, 3, 5), normal(4, 2), []
    for function in (named, plain):
        model = Apply(function, normal(2, 5))
        step = tk.TrainStep(model, tk.losses.MSE(), tk.optim.SGD(0.5))
        found.append(
            {"costs": [step(x, target) for _ in range(3)], "w": model.weights[0].get_value()}
        )
    assert_close(*found)
    assert found[0]["costs"][2] < found[0]["costs"][0]


@pytest.mark.parametrize("settings", [{}, {"ord": 2}, {"ord": 2, "axis": 0, "keepdims": True}])
def test_a_norm_is_curved_along_an_entry_that_is_zero(settings):
    x = np.array([3.0, 0, -4])
    curvature = tk.hessian(lambda x: pt.linalg.norm(x, **settings).sum())(x)
    assert_close(curvature, (np.eye(3) - np.outer(x, x) / 25) / 5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_of_zero_stops_a_nan_gradient(dtype):
    slopes = tk.function(tk.grad(lambda x, y: (x**0 * y).sum()), dtype=dtype)
    assert_close(slopes(normal(2), np.array([np.nan, np.inf])), [0, 0])


def test_a_symbolic_power_of_zero_passes_on_no_nan():
    gradient = tk.grad(lambda x, p, weights: (x**p * weights).sum())
    assert gradient([2.0, 2.0, 2.0], [0.0, 0.0, 2.0], [np.nan, np.inf, 1]).tolist() == [0, 0, 4]
