"""Each of DeepFried2's layers, containers and initialisers against its formula in NumPy."""

import copy
import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, special
from support import assert_close, assert_same, normal

from toolkit.compat import deepfried2 as df

X, IMAGES, VOLUMES = normal(5, 4), normal(2, 3, 7, 6), normal(2, 3, 4, 5, 4)


def correlate(x, w, pads=0, stride=1):
    x = np.pad(x, [(0, 0), (0, 0), *[(pads, pads)] * (x.ndim - 2)])
    y = np.array([[signal.correlate(item, f, "valid")[0] for f in w] for item in x])
    return y[:, :, *[slice(None, None, stride)] * (x.ndim - 2)]


def windows(x, size, stride, pads=(0, 0)):
    x = np.pad(x, [(0, 0), (0, 0), pads, pads], constant_values=np.nan)
    return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]


def spread(x):
    y = np.zeros((*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]))
    y[:, :, ::2, ::2] = x
    return y


def ultrafast(x):
    h = abs(x) / 2
    z = np.interp(h, [1.7, 3], [0.935409070603099, 0.99505475368673])
    return (1 + np.sign(x) * np.where(h < 1.7, 1.5 * h / (1 + h), z)) / 2


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def channels(b):
    return b[:, None, None]


TAPS = (-2, -1)
LAYERS = [
    (lambda: df.Linear(4, 3), X, lambda x, w, b: x @ w + b),
    (lambda: df.Linear(6, 3, bias=False), IMAGES, lambda x, w: x @ w),
    (lambda: df.Bias((3, 1, 1), 0, (False, True, True)), IMAGES, lambda x, b: x + b),
    (lambda: df.Embedding(5, 2), np.array([[4.0, 0.0]]), lambda x, w: w[x.astype(int)]),
    (
        lambda: df.BatchNormalization(3),
        IMAGES,
        lambda x, w, b: standardised(x, (0, 2, 3)) * channels(w) + channels(b),
    ),
    (
        lambda: df.BatchNormalization((3, 7)),
        IMAGES,
        lambda x, w, b: standardised(x, (0, 3)) * w[..., None] + b[..., None],
    ),
    (
        lambda: df.SpatialConvolution(3, 2, (3, 2)),
        IMAGES,
        lambda x, w, b: correlate(x, w) + channels(b),
    ),
    (
        lambda: df.SpatialConvolution(3, 2, 3, 2, "full", "conv", bias=False),
        IMAGES,
        lambda x, w: correlate(x, w[..., ::-1, ::-1], 2, 2),
    ),
    (
        lambda: df.SpatialConvolution(3, 2, (3, 3, 3), border="same", bias=None),
        VOLUMES,
        lambda x, w: correlate(x, w, 1),
    ),
    (
        lambda: df.SpatialConvolutionCUDNN(3, 2, (2, 2), border=(1, 1), bias=False),
        IMAGES,
        lambda x, w: correlate(x, w, 1),
    ),
    (
        lambda: df.BackwardsConvolutionCUDNN(3, 2, (3, 3), 2, 1),
        IMAGES,
        lambda x, w, b: (
            correlate(spread(x)[..., :-1, :-1], w.swapaxes(0, 1)[..., ::-1, ::-1], 1) + channels(b)
        ),
    ),
    (lambda: df.SpatialMaxPooling((2, 2)), IMAGES, lambda x: windows(x, 2, 2).max(TAPS)),
    (
        lambda: df.SpatialMaxPooling((2, 2), ignore_border=False),
        IMAGES,
        lambda x: np.nanmax(windows(x, 2, 2, (0, 1)), TAPS),
    ),
    (lambda: df.SpatialMaxPooling((4, 5, 4)), VOLUMES, lambda x: x.max((2, 3, 4), keepdims=True)),
    (
        lambda: df.PoolingCUDNN((3, 3), (2, 2), (2, 2)),
        IMAGES,
        lambda x: np.nanmax(windows(x, 3, 2, (2, 2)), TAPS),
    ),
    (
        lambda: df.PoolingCUDNN((3, 3), (2, 2), (1, 1), "avg"),
        IMAGES,
        lambda x: np.nanmean(windows(x, 3, 2, (1, 1)), TAPS),
    ),
    (
        lambda: df.PoolingCUDNN((3, 3), 2, 1, "average_inc_pad"),
        IMAGES,
        lambda x: np.nansum(windows(x, 3, 2, (1, 1)), TAPS) / 9,
    ),
    (lambda: df.UpSample((2, 3)), IMAGES, lambda x: x.repeat(2, 2).repeat(3, 3)),
    (
        lambda: df.UpSample(output_shape=(15, 11), mode="perforated"),
        IMAGES,
        lambda x: spread(x)[..., :11],
    ),
    (df.ReLU, X, lambda x: np.maximum(x, 0)),
    (
        lambda: df.ReLU(0.1, caxis=1),
        X,
        lambda x: np.hstack([np.maximum(y, y / 10) for y in (x, -x)]),
    ),
    (lambda: df.ELU(2), X, lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
    (df.GELU, X, lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
    (df.Tanh, X, np.tanh),
    (df.Sigmoid, X, special.expit),
    (lambda: df.Sigmoid().hard(), 3 * X, lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    (lambda: df.Sigmoid().ultrafast(), 4 * X, ultrafast),
    (df.SoftMax, X, lambda x: special.softmax(x, 1)),
    (df.SpatialSoftMaxCUDNN, IMAGES, lambda x: special.softmax(x, 1)),
    (
        lambda: df.SpatialSoftMaxCUDNN("log", "instance"),
        IMAGES,
        lambda x: special.log_softmax(x, (1, 2, 3)),
    ),
    (df.Log, abs(X), np.log),
    (df.Identity, X, lambda x: x),
    (lambda: df.AddConstant(0.1), X, lambda x: x + 0.1),
    (lambda: df.Reshape(-1, 2, 2), X, lambda x: x.reshape(-1, 2, 2)),
    (lambda: df.Flatten(3), IMAGES, lambda x: x.reshape(2, 3, -1)),
    (lambda: df.Permute(1, "x", 0), X, lambda x: x.T[:, None]),
    (lambda: df.Normalization(0), X, lambda x: x / np.linalg.norm(x, axis=0)),
    (lambda: df.Sequential(df.SoftMax(), df.Log()), 1e3 * X, lambda x: special.log_softmax(x, 1)),
    (
        lambda: df.Sequential(df.Parallel(df.Tanh(), df.Identity()), df.Concat(0)),
        [X, X[:2]],
        lambda x: np.vstack([np.tanh(x[0]), x[1]]),
    ),
    (lambda: df.RepeatInput(df.Tanh(), df.Identity()), X, lambda x: [np.tanh(x), x]),
    (lambda: df.Parallel(df.Tanh(), df.Identity()), X, lambda x: [np.tanh(x), x]),
    (lambda: df.SingleModuleContainer(df.Tanh()), X, np.tanh),
    (
        lambda: df.Sequential(m := df.Linear(4, 3), df.Backward(m)),
        X,
        lambda x, w, b: (x @ w + b) @ w.T,
    ),
    (
        lambda: df.Sequential(m := df.Identity(), df.Backward(df.Tanh(), wrt=m)),
        X,
        lambda x: x / np.cosh(x) ** 2,
    ),
    (
        lambda: df.Sequential(m := df.SpatialMaxPooling((7, 6)), df.Backward(m)),
        IMAGES,
        lambda x: x * (x == x.max(TAPS, keepdims=True)),
    ),
]


@pytest.mark.parametrize(("make", "x", "formula"), LAYERS)
def test_layer(make, x, formula):
    layer = make()
    for seed, p in enumerate(learnable := layer.parameters(learnable_only=True)):
        p.set_value(normal(*p.get_value().shape, seed=seed))
    output = layer.forward(x)
    assert np.asarray(output).dtype == df.floatX
    assert_close(output, formula(x, *(p.get_value() for p in learnable)))


def test_layers_that_depend_on_the_mode():
    shift = df.AddConstant(1)
    model = df.RepeatInput(df.TrainingOnly(shift), df.TestingOnly(shift), df.Dropout(0.75))
    model.add(df.ActiveIn("eval", shift), df.InactiveIn("eval", shift))
    x = np.ones(4000)
    assert [round(y.mean()) for y in model.forward(x)] == [2, 1, 1, 1, 2]
    assert set(model.forward(x)[2]) == {0, 4}
    model.evaluate()
    assert (shift._mode, shift.training_mode) == ("eval", False)
    assert [set(y) for y in model.forward(x)] == [{1}, {2}, {1}, {2}, {1}]


def test_statistics_average_the_batches_since_training_or_decay():
    plain, decaying, batches = (
        df.BatchNormalization(4),
        df.BatchNormalization(4, 0.9),
        [X, 2 * X[:3]],
    )
    plain.accumulate_statistics(X + 9)
    plain.training()
    for x in batches:
        plain.accumulate_statistics(x)
        decaying.accumulate_gradients(x, x, df.MSECriterion())
    means, variances = ([f(x, axis=0) for x in batches] for f in (np.mean, np.var))
    for layer, shares, start in ((plain, [0.5, 0.5], 0), (decaying, [0.09, 0.1], 0.81)):
        layer.evaluate()
        scale = 1 / np.sqrt(np.dot(shares, variances) + start + 1e-5)
        assert_close(layer.forward(X), (X - np.dot(shares, means)) * scale)
        assert_close(layer.__getstate__()[5:], [scale, -scale * np.dot(shares, means)])


def test_stored_outputs_follow_each_kind_of_call():
    model = df.Sequential(store := df.StoreOut(df.Tanh()), df.Linear(4, 4))
    assert store.out is None
    for x in (X, 2 * X):
        model.forward(x)
        assert_close(store.out, np.tanh(x))
        model.accumulate_gradients(-x, x, df.MSECriterion())
        assert_close(store.out, np.tanh(-x))


def test_containers_are_indexed_and_copied():
    a, b, c = df.Linear(4, 4), df.Tanh(), df.Linear(4, 2)
    model = df.Sequential(a, b, a, c)
    assert (len(model), model[-1], model[1:3].modules, model[[3, 0]].modules) == (
        4,
        c,
        [b, a],
        [c, a],
    )
    assert (model.parameters(), df.utils.count_params(model)) == ([a.W, a.b, c.W, c.b], 30)
    expected = model.forward(X)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin[0] is twin[2] is not a
        assert_same(twin.forward(X), expected)
        df.utils.reinit(twin)
        assert not np.allclose(twin.forward(X), expected)


@pytest.mark.parametrize(
    ("init", "variance", "is_uniform"),
    [
        (df.init.normal(0.5), 0.25, False),
        (df.init.uniform(-3, 3), 3, True),
        (df.init.xavier(2), 4 / 20, True),
        (df.init.xavierN(), 1 / 20, False),
        *((f(), 2 / 20, True) for f in (df.init.xavierSigm, df.init.prelu)),
        *((f(3), 18 / 20, False) for f in (df.init.xavierSigmN, df.init.preluN)),
    ],
)
def test_random_initialisers_follow_numpys_seed(init, variance, is_uniform):
    np.random.seed(0)
    values = df.Param((300, 300), init, fan=(10, 30)).get_value()
    assert values.var() == pytest.approx(variance, rel=0.02)
    assert (abs(values).max() <= np.sqrt(3.001 * variance)) == is_uniform
    np.random.seed(0)
    assert_close(init((300, 300), (10, 30)), values)


def test_other_initialisers():
    joined = df.init.concat(df.init.const(2), df.init.eye(3), df.init.array(X[:2, :2]), 1)
    expected = np.hstack([np.full((2, 2), 2), 3 * np.eye(2), X[:2, :2], np.ones((2, 2))])
    assert_close(df.Param((2, 8), joined).get_value(), expected)
    for init in (df.init.ortho_qr(), df.init.ortho_svd()):
        wide, tall = init((3, 2, 4), None).reshape(3, 8), init((8, 3), None)
        assert_close([wide @ wide.T, tall.T @ tall], [2 * np.eye(3)] * 2)


def test_utils():
    utils = df.utils
    assert utils.flatten([1, (2, [None])], none_to_empty=True) == [1, 2]
    assert [utils.aslist(x) for x in (1, (1, 2))] == [[1], [1, 2]]
    assert (utils.expand(2, 3), utils.typename(df.Tanh())) == ((2, 2, 2), "Tanh")
    x, labels = utils.make_tensor_or_tensors([X, np.arange(3)], "x")
    assert (x.ndim, x.dtype, labels.dtype) == (2, df.floatX, "int64")
    padded = utils.pad(x, (0, 2)).eval({x: X}, mode="FAST_COMPILE")
    assert_same(padded, np.pad(X, [(0, 0), (2, 2)]))
    assert_same(utils.create_param_state_as(df.Param(3, 1), 7).get_value(), [7, 7, 7])


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        (df.Sequential(df.Linear(3, 2)), X, r"modules.0 \(Linear\).*\(\.\.\., 3\), got \(5, 4\)"),
        (df.SpatialConvolution(2, 2, 3), IMAGES, "expected 2 channels"),
        (df.Embedding(3, 2), [3], "from 0 to 2, got 3"),
        (df.Backward(df.Tanh()), X, "has not been used"),
        (df.Parallel(df.Tanh(), df.Tanh()), [X] * 3, "list of 2 inputs"),
    ],
)
def test_mistakes_are_named(model, x, message):
    with pytest.raises(ValueError, match=message):
        model.forward(x)
