"""What a comparison on random inputs does not reach: ties, NaN, masks, empty batches, indexing."""

import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, inner_product, normal

from toolkit import layers


def input_gradient(layer, x, dout):
    model = Apply(lambda _, x: layer(x), x)
    _, output = model.accumulate_gradients(None, dout, inner_product, return_output=True)
    return model.weights[0].grad.get_value(), output


def test_one_of_equal_values_wins_a_pooling_window(backend):
    gradient, _ = input_gradient(layers.MaxPool2d(2), np.ones((1, 1, 2, 4)), np.ones((1, 1, 1, 2)))
    assert_same(gradient[0, 0], [[1, 0, 1, 0], [0, 0, 0, 0]])


def test_relu_has_no_gradient_at_zero(backend):
    assert_same(input_gradient(layers.ReLU(), [-1, 0, 1], np.ones(3))[0], [0, 0, 1])


@pytest.mark.parametrize("position", range(4))
@pytest.mark.parametrize(
    "layer",
    [
        layers.ReLU(),
        layers.MaxPool2d(2),
        layers.AvgPool2d(2),
        layers.Tanh(),
        layers.Sigmoid(),
        Apply(pt.exp),
    ],
)
def test_nan_propagates(layer, position, backend):
    x = normal(2, 19, 2, 2)
    x[1, 17].flat[position] = np.nan
    is_nan = np.isnan(layer.forward(x))
    assert is_nan[1, 17].any()
    assert is_nan.sum() == 1


def test_dropout_masks_are_fresh_and_independent(backend):
    dropout = layers.Dropout(0.25)
    model, x = Apply(lambda x: (dropout(x), dropout(x))), np.ones((100, 200))
    outputs = [*model.forward(x), *model.forward(x)]
    assert_close(np.unique(outputs), [0, 4 / 3])
    assert_close(np.mean(outputs, axis=(1, 2)), np.ones(4), 0.02)
    assert_close(np.corrcoef(np.reshape(outputs, (4, -1))), np.eye(4), 0.03)


def test_dropout_backward_uses_the_forward_mask(backend):
    gradient, output = input_gradient(layers.Dropout(), np.ones((9, 30)), np.ones((9, 30)))
    assert_same(gradient, output)
    assert 0 < np.count_nonzero(output) < output.size


def test_dropout_at_its_limits():
    x = normal(3, 4)
    assert_same(layers.Dropout(1).forward(x), 0 * x)
    assert_same(layers.Dropout().eval().forward(x), x)


@pytest.mark.filterwarnings("ignore:.*no statistics")
def test_an_empty_batch_gives_an_empty_result(backend):
    model = layers.Sequential(
        *(
            layers.Conv2d(2, 3, 3, padding=1),
            layers.BatchNorm(3),
            layers.ReLU(),
            layers.MaxPool2d(2),
        ),
        *(layers.AvgPool2d(2), layers.Flatten(), layers.Dropout(), layers.Linear(3, 5)),
    )
    assert model.eval().forward(np.zeros((0, 2, 4, 4))).shape == (0, 5)


def test_integer_input_is_taken_as_floats():
    layer, x = layers.Linear(2, 3), np.array([[1, 200], [3, 4]], "uint8")
    assert_same(layer.forward(x), layer.forward(x.astype("float32")))


def test_sequential_works_like_a_list():
    first, second, third = layers.ReLU(), layers.Tanh(), layers.Sigmoid()
    model, x = layers.Sequential(first, second), normal(5)
    assert (len(model), model[0], model[-1], list(model[1:])) == (2, first, second, [second])
    assert_close(model.forward(x), np.tanh(np.maximum(x, 0)))
    model[0] = layers.Identity()
    model.append(third)
    assert_close(model.forward(x), 1 / (1 + np.exp(-np.tanh(x))))
    with pytest.raises(IndexError):
        model[3] = first


def test_channel_dropout_drops_whole_channels():
    output = layers.Dropout2d(0.25).forward(np.ones((40, 50, 2, 3)))
    assert_same(output.min((2, 3)), output.max((2, 3)))
    assert_close(np.mean(output == 0), 0.25, 0.03)


@pytest.mark.parametrize(
    "name", ["LeakyReLU", "PReLU", "ELU", "GELU", "SiLU", "Softplus", "Hardtanh", "Softmax"]
)
def test_activations_are_finite_at_extremes_and_keep_nan(name, backend):
    layer = getattr(layers, name)()
    assert np.isfinite(input_gradient(layer, [-1e4, -100, 0, 100, 1e4], np.ones(5))).all()
    assert np.isnan(layer.forward([np.nan, 1.0])[0])


@pytest.mark.parametrize("rms", [False, True])
def test_weight_norm_starts_as_the_layer_and_scales_each_output_channel(rms):
    layer, x = layers.ConvTranspose1d(4, 6, 3, groups=2, bias=False), normal(2, 4, 5)
    wrapped, expected = layers.WeightNorm(layer, rms=rms), layer.forward(x)
    assert_close(wrapped.forward(x), expected)
    factors = np.arange(6.0)[None, :, None]
    wrapped.weight_g.set_value(wrapped.weight_g.get_value() * factors)
    assert_close(wrapped.forward(x), expected * factors)


def test_spectral_norm_converges_in_gradient_calls_alone():
    layer = layers.SpectralNorm(layers.Linear(6, 5, bias=False))
    layer.weight_orig.set_value(normal(5, 6))
    before = layer.state_dict()
    layer.forward(np.eye(6))
    assert_same(layer.state_dict(), before)
    for _ in range(100):
        layer.accumulate_gradients(np.eye(6), normal(6, 5), inner_product)
    assert_close(np.linalg.norm(layer.eval().forward(np.eye(6)), 2), 1.0)


def test_capture_reads_nested_and_repeated_layers_from_the_same_pass():
    dropout = layers.Dropout()
    model = layers.Sequential(layers.Sequential(dropout, dropout), layers.Tanh())
    output, inner = layers.Capture(model, "0", "0.1").forward(np.ones(50))
    assert_close(output, np.tanh(inner["0"]))
    assert [y.max() for y in inner["0.1"]] == [2, 4]
    with pytest.raises(ValueError, match=r"no layer 'tanh', only 0, 0\.0"):
        layers.Capture(model, "tanh")


def test_wrappers_copy_and_show_as_other_modules_do():
    model = layers.Sequential(
        layers.WeightNorm(layers.Linear(3, 2)), layers.Concat(layers.ReLU(), layers.Tanh())
    )
    twin = pickle.loads(pickle.dumps(model))
    assert_same(twin.forward(normal(4, 3)), model.forward(normal(4, 3)))
    assert "(0): WeightNorm(Linear(3, 2))" in repr(twin)
    assert not twin.eval()[0].layer.training_mode
    assert layers.Concat(axis=0).forward(([1.0], [2.0, 3.0])).tolist() == [1, 2, 3]
