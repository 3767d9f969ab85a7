"""What a comparison on random inputs does not reach: ties, NaN, masks, empty batches, indexing."""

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
