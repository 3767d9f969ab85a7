import numpy as np
import onnx
import onnxruntime
import pytensor
import pytensor.tensor as pt
import pytest
import resnet18
from catalogue import CASES
from exchange import Spread, arrays_for
from support import Apply, mlp, normal

import toolkit as tk
from toolkit import layers
from toolkit.compat import deepfried2 as df
from toolkit.graph import tree
from toolkit.onnx import builder


@pytest.fixture
def check(tmp_path):
    def check(model, example, *others, backend="python"):
        """Exports on `example`, and compares on it and the `others`."""
        path = tmp_path / "model.onnx"
        tk.export_onnx(model, example, path)
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        tk.set_backend(backend)
        for given in (example, *others):
            leaves = []
            tree.flatten(given, leaves)
            feeds = {x.name: y for x, y in zip(session.get_inputs(), leaves, strict=True)}
            expected = tree.leaves_by_path(model.eval().forward(given)).values()
            for got, want in zip(session.run(None, feeds), expected, strict=True):
                assert got.dtype == want.dtype
                np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)
        return session

    return check


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_layer_and_loss(case, check):
    model = Spread(case.ours())
    for name, value in model.state_dict().items():
        if value.dtype.kind == "f":
            model.load_state_dict({name: value + abs(normal(*value.shape)) / 10}, strict=False)
    check(
        model, arrays_for({"inputs": list(case.inputs) or None, "named": case.named}, case.domain)
    )


def test_batch_and_sequence_axes_are_free(check):
    class Tagger(tk.Module):
        def __init__(self):
            self.embed = layers.Sequential(layers.Embedding(9, 4), layers.SinusoidalPositions(4))
            self.attend = layers.TransformerEncoderLayer(4, 2, 8)
            self.lstm = layers.LSTM(4, 3, bidirectional=True)
            self.scan = layers.Recurrent(layers.GRUCell(6, 2))

        def symb_forward(self, tokens, lengths):
            padding = pt.arange(tokens.shape[1]) >= lengths[:, None]
            x = self.attend(self.embed(tokens), src_key_padding_mask=padding, is_causal=True)
            y, (h, _) = self.lstm(x, lengths=lengths)
            return {"tags": self.scan(y, lengths=lengths)[0], "h": h}

    def inputs(lengths):
        tokens = np.random.default_rng(0).integers(9, size=(len(lengths), max(lengths)))
        return {"tokens": tokens, "lengths": np.array(lengths)}

    model = Tagger()
    session = check(model, inputs([3]), inputs([5, 0, 2]), inputs([1, 1]))
    assert [x.name for x in session.get_inputs()] == ["tokens", "lengths"]
    assert [y.name for y in session.get_outputs()] == ["output.tags", "output.h"]


def test_images_of_any_size_and_the_declared_shape(check):
    model = layers.Sequential(
        layers.Conv2d(3, 4, 3, 2, 1),
        layers.MaxPool2d(3, 2, 1, ceil_mode=True),
        layers.AvgPool2d(3, 2, 1, ceil_mode=True),
        layers.Upsample(scale_factor=1.5, mode="linear"),
        layers.AdaptiveAvgPool2d(2),
    )
    session = check(model, normal(1, 3, 16, 16), normal(2, 3, 21, 30))
    assert session.get_inputs()[0].shape == ["input_0", 3, "input_2", "input_3"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: pt.tanh(x @ w) / np.sqrt(x.shape[0]) + pt.maximum(x, 0).mean(),
        lambda x, w: pt.special.softmax(x, axis=0) + pt.special.log_softmax(x, axis=1),
        lambda x, w: pt.einsum("bi,ij->jb", x, w),
        lambda x, w: pt.set_subtensor(x[1:, ::-2], w[0, :2]) + pt.inc_subtensor(x[0], 1),
        lambda x, w: x[pt.arange(x.shape[0]), x.argmax(axis=1)] + x[:, [2, 0]].prod(axis=1),
        lambda x, w: pt.clip(x, -0.5, 0.5) // 0.3 + x % 0.7 + x.std(axis=0) + x.cumsum(axis=1),
        lambda x, w: (x[-4::-1], x[:, None][:, 0, [0, 2]], x[None][0, :, [[1], [2]]]),
        lambda x, w: pt.inc_subtensor(x[:, [0, 0]], 1, ignore_duplicates=True),
        lambda x, w: pt.log1p(1e-8 * x) * 1e8 + pt.expm1(x / 50),
        lambda x, w: pt.tril(x @ x.T) + pt.eye(x.shape[0]) * pt.logsumexp(x),
        lambda x, w: pt.stack([pt.log(pt.sigmoid(x * 99)), pt.log1p(abs(x))]).flatten(2),
        lambda x, w: ((x > 0).any(axis=0) & (x < 9).all(), (x.shape[0] - 9) // 2, x.min()),
        lambda x, w: pytensor.scan(lambda a, h: pt.tanh(h @ w + a), x, w[0], return_updates=False),
    ],
)
def test_users_own_layers(function, check):
    check(Apply(function, normal(4, 4)), normal(3, 4), normal(6, 4))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_remainders_and_floor_division(dtype, check):
    values = [0.5, 0.1, 0.3, 1, 3, 7, 1e9] + [1e-30, np.inf] * (dtype != "int64")
    values = np.array([0, *values, *np.negative(values)]).astype(dtype)
    x, y = np.meshgrid(values, values[values != 0] if dtype == "int64" else values)
    model = Apply(lambda x, y: (x % y, x // y))
    session = check(model.astype(dtype) if dtype != "int64" else model, (x, y), backend="numba")
    feeds = {given.name: value for given, value in zip(session.get_inputs(), (x, y), strict=True)}
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(session.run(None, feeds), np.divmod(x, y)[::-1])


def test_a_remainder_by_a_constant(check):
    model, x = Apply(lambda x: (x % 0.1, x // 0.1, x % -0.1)), np.float32([0.5, -0.5, 1, 0.25])
    check(model, x, backend="numba")
    assert model.forward(x)[0][0] == pytest.approx(0.1)


def test_a_deepfried2_model(check):
    model = df.Sequential(df.SpatialConvolution(2, 3, 3, mode="conv"), df.BatchNormalization(3))
    model.accumulate_statistics(normal(5, 2, 4, 4))
    check(model.add(df.Flatten(), df.Linear(12, 2), df.SoftMax()), normal(5, 2, 4, 4))
    check(df.Sequential(pool := df.SpatialMaxPooling(2), df.Backward(pool)), normal(5, 2, 4, 4))


@pytest.mark.slow
def test_resnet18(check):
    model = resnet18.ResNet18()
    try:
        tk.load(resnet18.published_weights(), model)
    except (OSError, ImportError):
        model.accumulate_statistics(normal(4, 3, 224, 224))
    check(model, normal(1, 3, 224, 224), normal(3, 3, 160, 192), backend="numba")


@pytest.mark.parametrize(
    ("function", "message"),
    [(pt.gammaln, "Gammaln"), (pt.sort, "Sort"), (lambda x: tk.random.normal(x.shape), "random")],
)
def test_an_unsupported_op_is_named_with_its_module(function, message, tmp_path):
    model = mlp(layers.Lambda(function))
    with pytest.raises(ValueError, match=rf"Sequential.1 \(Lambda\): cannot export .*{message}"):
        tk.export_onnx(model, normal(2, 4), tmp_path / "model.onnx")
    assert (list(tmp_path.iterdir()), model.training_mode) == ([], True)


def test_a_model_too_large_for_one_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match=r"Sequential: cannot export .* GB of weights"):
        tk.export_onnx(mlp(), normal(2, 4), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
