"""The formulas with a stable twin are exact far out, and all others are computed as written."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support import assert_close, normal

import toolkit as tk
from toolkit.graph.nodes import nodes_of

FAR = np.array([-200, -30, -1e-6, 0, 1e-6, 0.5, 30, 200])
NEGATIVE, TINY = FAR[:3], np.array([-1e-10, 0, 1e-10, 0.5])
expit, exp = special.expit, np.exp


def sigmoid(x):
    return 1 / (1 + pt.exp(-x))


def slope_of_log_erfc(x):
    return -2 / np.sqrt(np.pi) / special.erfcx(x)


def log_erfc(x):
    return special.log_ndtr(-x * np.sqrt(2)) + np.log(2)


SIGMOID = FAR, expit, lambda x: expit(x) * expit(-x)
LOG_SIGMOID = FAR, special.log_expit, lambda x: expit(-x)
LOG_UNLIKELY = FAR, lambda x: special.log_expit(-x), lambda x: -expit(x)
SOFTPLUS = FAR, lambda x: np.logaddexp(0, x), expit
LOG1MEXP = (
    NEGATIVE,
    lambda x: np.where(x < -1, np.log1p(-exp(x)), np.log(-np.expm1(x))),
    lambda x: -1 / np.expm1(-x),
)

# Each formula, where it is tried, and its value and slope there in float64.
ELEMENTWISE = {
    "sigmoid": (sigmoid, *SIGMOID),
    "sigmoid as a ratio": (lambda x: pt.exp(x) / (pt.exp(x) + 1.0), *SIGMOID),
    "sigmoid as a power": (lambda x: (1 + pt.exp(-x)) ** -1, *SIGMOID),
    "swish": (
        lambda x: x / (1 + pt.exp(-x)),
        FAR,
        lambda x: x * expit(x),
        lambda x: expit(x) * (1 + x * expit(-x)),
    ),
    "log sigmoid": (lambda x: pt.log(pt.sigmoid(x)), *LOG_SIGMOID),
    "log of a sigmoid by hand": (lambda x: pt.log(sigmoid(x)), *LOG_SIGMOID),
    "log of a reshaped sigmoid": (lambda x: pt.log(sigmoid(x[:, None]).ravel()), *LOG_SIGMOID),
    "log(1 - sigmoid)": (lambda x: pt.log(1 - sigmoid(x)), *LOG_UNLIKELY),
    "log(1 - a picked sigmoid)": (
        lambda x: pt.log(1 - pt.sigmoid(x[:, None])[:, 0]),
        *LOG_UNLIKELY,
    ),
    "log1p(-sigmoid)": (lambda x: pt.log1p(-pt.sigmoid(x)), *LOG_UNLIKELY),
    "softplus": (lambda x: pt.log(1 + pt.exp(x)), *SOFTPLUS),
    "softplus with log1p": (lambda x: pt.log1p(pt.exp(x)), *SOFTPLUS),
    "logaddexp with 0": (lambda x: pt.logaddexp(x, 0), *SOFTPLUS),
    "logaddexp": (
        lambda x: pt.logaddexp(x, x - 1),
        FAR,
        lambda x: np.logaddexp(x, x - 1),
        np.ones_like,
    ),
    "log(exp)": (lambda x: pt.log(pt.exp(x)), FAR, lambda x: x, np.ones_like),
    "log(1 + x)": (lambda x: pt.log(1 + x), TINY, np.log1p, lambda x: 1 / (1 + x)),
    "log(1 - x)": (lambda x: pt.log(1 - x), TINY, lambda x: np.log1p(-x), lambda x: 1 / (x - 1)),
    "exp - 1": (lambda x: pt.exp(x) - 1, TINY, np.expm1, exp),
    "1 - exp": (lambda x: 1 - pt.exp(x), TINY, lambda x: -np.expm1(x), lambda x: -exp(x)),
    "log(1 - exp)": (lambda x: pt.log(1 - pt.exp(x)), *LOG1MEXP),
    "log(-expm1)": (lambda x: pt.log(-pt.expm1(x)), *LOG1MEXP),
    "log(exp - 1)": (
        lambda x: pt.log(pt.exp(x) - 1),
        -NEGATIVE,
        lambda x: np.log(np.expm1(x)),
        lambda x: -1 / np.expm1(-x),
    ),
    "1 - erf": (
        lambda x: 1 - pt.erf(x),
        np.array([-1, 0, 6.0]),
        special.erfc,
        lambda x: -2 / np.sqrt(np.pi) * exp(-x * x),
    ),
    "log erfc": (
        lambda x: pt.log(pt.erfc(x)),
        np.array([-3, 0.5, 7.9, 8.1, 12, 26, 200]),
        log_erfc,
        slope_of_log_erfc,
    ),
    "log of the normal cdf": (
        lambda x: pt.log(0.5 * (1 + pt.erf(-x))),
        np.array([0.5, 12]),
        lambda x: log_erfc(x) - np.log(2),
        slope_of_log_erfc,
    ),
}


def in_a_scan(formula):
    def scanned(x):
        return pytensor.scan(formula, pt.stack([x, x]), return_updates=False)[1]

    return scanned


def in_an_op(formula):
    def wrapped(x):
        inner = x.type()
        return pytensor.OpFromGraph([inner], [formula(inner)])(x)

    return wrapped


def vectorized(formula):
    return lambda x: pt.vectorize(in_an_op(formula), "(n)->(n)")(pt.stack([x, x]))[1]


@pytest.mark.parametrize(
    ("place", "dtype"),
    [
        (None, "float32"),
        (None, "float64"),
        (in_a_scan, "float32"),
        (in_an_op, "float32"),
        (vectorized, "float32"),
    ],
)
def test_elementwise_formulas_are_exact_far_out(place, dtype):
    def all_of_them(points):
        values = {
            name: (place(f) if place else f)(points[name]) for name, (f, *_) in ELEMENTWISE.items()
        }
        return sum(y.sum() for y in values.values()), pt.concatenate(list(values.values()))

    def flat(points):
        grads, values = tk.grad(all_of_them, has_aux=True)(points)
        return values, pt.concatenate(list(grads.values()))

    x = np.concatenate([case[1] for case in ELEMENTWISE.values()]).astype(dtype)
    stops = np.cumsum([len(case[1]) for case in ELEMENTWISE.values()])
    parts = {
        name: slice(stop - len(case[1]), stop)
        for (name, case), stop in zip(ELEMENTWISE.items(), stops, strict=True)
    }
    values, slopes = tk.function(
        lambda x: flat({k: x[part] for k, part in parts.items()}), dtype=dtype
    )(x)
    tolerance = 2e-5 if dtype == "float32" else 1e-9
    for name, (_, _, value, slope) in ELEMENTWISE.items():
        at = x[parts[name]].astype("float64")
        assert_allclose(values[parts[name]], value(at), tolerance, 1e-37, err_msg=name)
        assert_allclose(slopes[parts[name]], slope(at), tolerance, 1e-11, err_msg=name)


def softmax(x, axis=-1):
    return pt.exp(x) / pt.exp(x).sum(axis, keepdims=True)


def shifted_softmax(x):
    e = pt.exp(x - x.max(1)[:, None])
    return e / e.sum(1)[:, None]


LABELS = np.array([2, 0, 1])
ROWS = {
    "softmax": (softmax, lambda t, x: x.softmax(-1)),
    "softmax of columns": (lambda x: softmax(x, 0), lambda t, x: x.softmax(0)),
    "softmax of everything": (
        lambda x: pt.exp(x) / pt.exp(x).sum(),
        lambda t, x: x.flatten().softmax(0).view_as(x),
    ),
    "log of a softmax": (lambda x: pt.log(softmax(x)), lambda t, x: x.log_softmax(-1)),
    "log of a shifted softmax": (
        lambda x: pt.log(shifted_softmax(x)),
        lambda t, x: x.log_softmax(-1),
    ),
    "log of picked probabilities": (
        lambda x: pt.log(pt.special.softmax(x, axis=-1)[pt.arange(3), LABELS]),
        lambda t, x: x.log_softmax(-1)[range(3), LABELS],
    ),
    "log-softmax": (
        lambda x: x - pt.log(pt.exp(x).sum(-1, keepdims=True)),
        lambda t, x: x.log_softmax(-1),
    ),
    "logsumexp": (lambda x: pt.logsumexp(x, axis=0), lambda t, x: x.logsumexp(0)),
    "log of a mean": (lambda x: pt.log(pt.exp(x).mean(1)), lambda t, x: x.logsumexp(1) - np.log(4)),
}


def test_formulas_over_rows_are_exact_far_out(backend, torch):
    x = normal(3, 4) + np.array(
        [[200, 201, -200, 0], [-300, -301, -302, -300], [0, 1, 2, 3]], "float32"
    )

    def cost(x, formula):
        y = formula(x)
        return (y.ravel() * pt.arange(y.size)).sum(), y

    found = tk.function(
        lambda x: {k: tk.grad(cost, has_aux=True)(x, f) for k, (f, _) in ROWS.items()}
    )(x)
    for name, (_, theirs) in ROWS.items():
        source = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        y = theirs(torch, source)
        (y.flatten() * torch.arange(y.numel())).sum().backward()
        assert_close(dict(enumerate(found[name])), {0: source.grad, 1: y.detach()})


def test_other_formulas_are_computed_as_written(backend):
    def written(p, y):
        return [
            pt.log(1 - p + 1e-8),
            pt.log(1 - pt.sigmoid(30 * p) + 1e-8),
            pt.exp((p - p.min()) / (p.max() - p.min() + 1e-8)),
            pt.log1p(pt.switch(pt.eq(y, y), y, 0)),
            (p + 1e10) - 1e10 + pt.exp(y * 0).clip(0, 0) * 0,
            (y - y) * pt.log(p),
        ]

    found = tk.function(written)([1.0, 1.0], [np.nan, 0])
    tiny = np.log(1e-8)
    assert_allclose(found, [[tiny] * 2, [tiny] * 2, [1, 1], [0, 0], [np.nan, 0], [np.nan, 0]], 1e-5)


def test_logsumexp_of_nothing_is_minus_infinity(backend):
    total = tk.value_and_grad(lambda x: pt.logsumexp(x, axis=1).sum())
    value, grad = total(np.zeros((2, 0)))
    assert (value, grad.shape) == (-np.inf, (2, 0))
    value, grad = total([[-np.inf, -np.inf], [0, -np.inf]])
    assert (value, grad.tolist()) == (-np.inf, [[0, 0], [1, 0]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logsumexp_with_an_infinite_term_is_infinite(dtype, backend):
    total = tk.function(lambda x: pt.logsumexp(x, axis=1), dtype=dtype)
    rows = [[np.inf, 1000], [np.inf, np.inf], [-np.inf, np.inf], [np.inf, np.nan], [np.nan, 0]]
    np.testing.assert_array_equal(total(rows), [np.inf] * 3 + [np.nan] * 2)


def layer_norm(x, gain):
    return gain * (x - x.mean(-1, keepdims=True)) / pt.sqrt(x.var(-1, keepdims=True) + 1e-5)


def two_pass_norm(x, gain):
    centred = x - x.mean(axis=(0, 2), keepdims=True)
    return centred * ((centred * centred).mean(axis=(0, 2), keepdims=True) + 1e-5) ** -0.5 * gain


def rms_norm(x, gain):
    return x / ((x**2).mean(-1)[..., None] + 1e-5) ** 0.5 * gain


def unbiased_norm(x, gain):
    return (x - x.mean(-1, keepdims=True)) / (x.var(-1, keepdims=True, ddof=1) + 1e-5) ** 0.5 * gain


def crossed_norm(x, gain):
    return (x - x.mean(1, keepdims=True)) / (x.var(2, keepdims=True) + 1e-5) ** 0.5 * gain


@pytest.mark.parametrize(
    ("norm", "is_recognised"),
    [
        (layer_norm, True),
        (two_pass_norm, True),
        (rms_norm, True),
        (unbiased_norm, False),
        (crossed_norm, False),
    ],
)
def test_normalisation_by_hand_reaches_the_kernel(norm, is_recognised, programs):
    x, gain = normal(3, 5, 5), normal(5)
    expected = norm(pt.constant(x), gain).eval(mode=pytensor.Mode("py", None))
    assert_close(tk.function(norm)(x, gain), expected)
    assert (
        any(str(node.op) == "Standardize" for node in nodes_of(programs[0].outputs))
        == is_recognised
    )


def test_terms_of_different_ranks_are_stable_too(backend):
    table, row = np.stack([FAR, FAR[::-1]]).astype("float32"), FAR.astype("float32")
    assert_close(tk.function(pt.logaddexp)(table, row), np.logaddexp(table, row))
    three = tk.function(lambda t, r: pt.log(pt.exp(t) + (pt.exp(r) + pt.exp(-r))))
    assert_close(three(table, row), np.logaddexp(table, np.logaddexp(row, -row)))
    gated = tk.grad(lambda r, t: (t / (1 + pt.exp(-r))).sum())
    assert_close(gated(row, table), table.sum(0) * expit(FAR) * expit(-FAR))


@pytest.mark.parametrize("name", ["tril", "triu"])
@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 3), (1, 3)])
def test_a_triangle_masks_infinities(name, shape, backend):
    x, part = np.full(shape, -np.inf, "float32"), getattr(pt, name)
    assert_close(tk.function(lambda x: part(x, 1))(x), getattr(np, name)(x, 1))
    slopes = tk.grad(lambda w, x: (part(w, 1) * x).sum())(np.ones(shape, "float32"), x)
    assert_close(slopes, getattr(np, name)(x, 1))


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: m.log(1 + m.exp(x).sum(1)),
        lambda m, x: m.log1p(m.exp(x).sum()),
        lambda m, x: m.log(m.exp(x).sum(0) + m.exp(x[0])),
        lambda m, x: m.log(m.exp(x).sum(1, keepdims=True) + m.exp(x)),
        lambda m, x: m.log(m.exp(x).prod(0) + m.exp(x).max(0)),
    ],
)
def test_a_reduction_is_not_taken_for_its_elementwise_op(formula):
    x = normal(3, 3)
    assert_close(tk.function(lambda x: formula(pt, x))(x), formula(np, x))
