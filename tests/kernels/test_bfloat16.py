"""`set_matmul_precision`, against NumPy in float64 on operands that are rounded the same way."""

import numpy as np
import pytest
from natively import assert_equal, strided
from support import Apply, assert_close, gradients, inner_product, mlp, normal

import toolkit as tk
from toolkit import functional, layers, losses, optim
from toolkit.kernels import bfloat16, plan, winograd


def rounded(x):
    """To eight significant bits, with ties to even, by arithmetic and not by bits."""
    fraction, exponent = np.frexp(np.asarray(x, float))
    with np.errstate(over="ignore"):
        return np.ldexp(np.rint(fraction * 256) / 256, exponent).astype("float32").astype(float)


@pytest.fixture(params=["instructions", "stand-in"])
def rounding(request, monkeypatch, programs):
    """bfloat16 is asked for, and is to be had."""
    if request.param == "stand-in":
        monkeypatch.setattr(bfloat16, "macros", lambda: {"BFLOAT16": "0"})
    elif not bfloat16.macros():
        pytest.skip("this processor has no AVX-512 BF16")
    tk.set_matmul_precision("bfloat16")


@pytest.fixture
def always(rounding, monkeypatch):
    """Even the smallest products round, and are divided among threads."""
    monkeypatch.setattr(bfloat16, "pays", lambda *_: True)
    monkeypatch.setattr(winograd, "pays", lambda *_: False)
    monkeypatch.setattr(plan, "ELEMENTS_PER_TASK", 1)


def by_definition(function, *arrays):
    tk.set_backend("python")
    try:
        return Apply(function).astype("float64")(*arrays)
    finally:
        tk.set_backend("auto")


def test_the_reference_rounds_as_pytorch_does(torch):
    x = np.append(normal(999), np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, np.nan, -np.inf]))
    assert_equal(rounded(x), torch.tensor(x).bfloat16().double().numpy())


@pytest.mark.parametrize("seed", range(6))
def test_products_of_random_shapes_and_strides(seed, always):
    rng, product = np.random.default_rng(seed), tk.function(lambda a, b: a @ b)
    tk.set_num_threads(1 + seed % 3)
    for _ in range(12):
        m, n = rng.choice([2, 5, 6, 17, 49, 70, 530], 2)
        k = rng.choice([2, 3, 15, 32, 33, 63, 257, 1025])
        a, b = (rng.standard_normal(shape, "float32") for shape in ((2, m, k), (2, k, n)))
        for x in (a, b) * (seed % 2):
            x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -3.4e38
        with np.errstate(invalid="ignore"):
            expected = np.einsum("bmk,bkn->bmn", rounded(a), rounded(b))
        assert_close(product(strided(rng, a), strided(rng, b)), expected)


def test_ties_go_to_even_and_every_nan_stays_one(always):
    nans = np.array([0x7F800001, 0xFFFFFFFF], "uint32").view("float32")
    a = np.stack([np.float32([1 + 2**-8, 1 + 3 * 2**-8, *nans]), np.zeros(4, "float32")], axis=1)
    y = tk.function(lambda a, b: a @ b)(a, np.ones((2, 2)))
    assert_equal(y[:, 0], np.float32([1, 1 + 2**-6, np.nan, np.nan]))


@pytest.mark.parametrize("features", [7, 64, 1101])
def test_weights_that_are_kept_packed_and_an_epilogue(features, always):
    model = layers.Sequential(linear := layers.Linear(features, 70), layers.ReLU()).eval()
    for x in (normal(5, features), normal(50, features)):
        expected = rounded(x) @ rounded(linear.weight.numpy()).T + linear.bias.numpy()
        assert_close(model(x), np.maximum(expected, 0))
        linear.weight.set_value(-linear.weight.numpy())


@pytest.mark.parametrize("seed", range(4))
def test_convolutions_and_their_gradients(seed, always):
    rng = np.random.default_rng(seed)
    tk.set_num_threads(1 + seed % 3)
    inputs, outputs = rng.choice([3, 8, 21, 40], 2)
    size, stride, padding, dilation = (tuple(rng.integers(1, 4, 2).tolist()) for _ in range(4))
    groups, x = 1 + seed % 2, normal(3, inputs * (1 + seed % 2), 9, 11)
    w = normal(outputs * groups, inputs, *size, seed=1)

    def convolve(x, w):
        return functional.conv2d(x, w, None, stride, padding, dilation, groups)

    dout = normal(*tk.function(convolve)(x, w).shape, seed=2)
    both = tk.value_and_grad(lambda pair: convolve(*pair))
    y, grads = both((x, w), dout=dout)
    tk.set_backend("python")
    exact, expected = both((rounded(x), rounded(w)), dout=rounded(dout))
    assert_close(dict(enumerate([y, *grads])), dict(enumerate([exact, *expected])))


@pytest.mark.parametrize(
    ("channels", "side", "size"), [(64, 28, 3), (128, 4, 3), (32, 12, 5), (48, 9, 1)]
)
def test_whichever_way_is_planned_the_error_is_that_of_rounding(channels, side, size, rounding):
    x, w = normal(2, channels, side, side), normal(channels, channels, size, size, seed=1)

    def convolve(x, w):
        return functional.conv2d(x, w, padding="same")

    exact, direct = (by_definition(convolve, f(x), f(w)) for f in (np.float64, rounded))
    error = np.linalg.norm(tk.function(convolve)(x, w) - exact)
    assert error <= 1.01 * np.linalg.norm(direct - exact)


@pytest.mark.parametrize("seed", range(5))
def test_attention_and_its_gradients(seed, always):
    rng = np.random.default_rng(seed)
    tk.set_num_threads(1 + seed % 3)
    queries, keys = rng.choice([2, 23, 49, 131, 260], 2)
    size, width = rng.choice([3, 16, 33, 130], 2)
    shapes = (queries, size), (keys, size), (keys, width), (queries, width)
    q, k, v, dout = (rng.standard_normal((2, *shape), "float32") for shape in shapes)
    seen = (rng.random((queries, keys)) < 0.8) | (np.arange(keys) == 0)
    attend = tk.value_and_grad(
        lambda qkv: functional.scaled_dot_product_attention(*qkv, seen, scale=0.25)
    )
    y, grads = attend((q, k, v), dout=dout)

    def times(a, b):
        return rounded(a) @ rounded(b)

    scores = np.where(seen, times(q, k.swapaxes(1, 2)) / 4, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    weights = powers / (totals := powers.sum(-1, keepdims=True))
    slopes = times(dout, v.swapaxes(1, 2))
    slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True)) / 4
    expected = [times(powers, v) / totals, times(slopes, k), times(slopes.swapaxes(1, 2), q)]
    expected.append(times(weights.swapaxes(1, 2), dout))
    for got, want in zip([y, *grads], expected, strict=True):
        # A few weights lie so near a tie that they round the other way.
        assert_close(got, want, 4e-3)
        assert np.median(abs(got - want)) < 2e-5


@pytest.mark.parametrize("hidden", [np.nan, np.inf, 3.4e38])
def test_a_hidden_key_adds_nothing_whatever_it_holds(hidden, always):
    q, k, v = (normal(2, 9, 8, seed=i) for i in range(3))
    seen = np.broadcast_to(np.arange(9) != 4, (9, 9))
    attend = tk.function(lambda *qkv: functional.scaled_dot_product_attention(*qkv, seen))
    expected = attend(q, k, v)
    k[:, 4] = v[:, 4] = hidden
    assert_equal(attend(q, k, v), expected)


def wide():
    return layers.Sequential(layers.Linear(64, 96), layers.Tanh(), layers.Linear(96, 3))


def test_the_setting_holds_from_the_next_call_and_leaves_float64_alone(rounding):
    model, x = wide(), normal(40, 64)
    double = wide().astype("float64")
    low, low_double = model(x), double(x)
    tk.set_matmul_precision("float32")
    assert 1e-4 < abs(model(x) - low).max() < 1e-2
    assert_equal(double(x), low_double)
    tk.set_matmul_precision("float16")  # which only JAX has
    assert 1e-4 < abs(model(x) - low).max() < 1e-2


def test_a_profile_says_what_was_used(rounding, monkeypatch):
    def profile(model, x):
        step = tk.TrainStep(model, losses.MSE(), optim.Adam())
        return tk.profile(step, x, normal(len(x), 3), seconds=0)

    found = profile(wide(), normal(40, 64))
    assert {"Dense in bfloat16", "Dense"} <= found.by_op.keys()
    assert 0 < found.bfloat16 < found.total
    assert "of it in bfloat16 products" in repr(found)
    assert "no float32 product would gain" in repr(profile(mlp(), normal(5, 4)))
    monkeypatch.setattr(bfloat16, "macros", dict)
    assert "there is no AVX-512 BF16" in repr(profile(wide(), normal(40, 64)))
    tk.set_matmul_precision("float32")
    assert profile(wide(), normal(40, 64)).bfloat16 is None


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match=r"precision.*'bfloat16'.*'medium'"):
        tk.set_matmul_precision("medium")
    assert tk.get_matmul_precision() == "float32"


PRODUCTS = {
    "linear": (functional.linear, (2, 13, 32), (32, 32)),
    "matmul": (lambda a, b: a @ b, (2, 6, 9), (2, 9, 4)),
    "conv": (functional.conv1d, (2, 3, 9), (4, 3, 3)),
    "transposed": (functional.conv_transpose1d, (2, 3, 9), (3, 4, 3)),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("precision", ["bfloat16", "float16", "tensorfloat32"])
def test_on_jax(name, precision):
    pytest.importorskip("jax")
    function, *shapes = PRODUCTS[name]
    x, w = (normal(*shape, seed=i) for i, shape in enumerate(shapes))
    cut = {"bfloat16": rounded, "float16": np.float16}.get(precision, np.asarray)  # as on a CPU
    exact, low = (
        by_definition(function, np.float64(f(x)), np.float64(f(w))) for f in (np.asarray, cut)
    )
    if name == "transposed":
        low = cut(by_definition(function, x, np.float64(cut(w))))
    (model := Apply(function, w)).accumulate_gradients(x, exact, inner_product)
    expected = gradients(model)
    tk.set_backend("jax")
    tk.set_matmul_precision(precision)
    assert_close(model(x), low, 1e-5)
    model.zero_grad_parameters()
    model.accumulate_gradients(x, exact, inner_product)
    assert_close(gradients(model), expected, 2e-2)
    assert_close(model.astype("float64")(x), exact, 1e-12)
