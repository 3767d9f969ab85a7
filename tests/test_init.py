import numpy as np
import pytest
from scipy import stats
from support import assert_close, assert_same

import toolkit as tk
from toolkit import init, layers

SHAPE = (200, 30, 3)  # fan-in 90, fan-out 600


def centred_uniform(variance):
    return stats.uniform(-np.sqrt(3 * variance), 2 * np.sqrt(3 * variance))


@pytest.mark.parametrize(
    ("initialiser", "distribution"),
    [
        (init.uniform(-1, 3), stats.uniform(-1, 4)),
        (init.normal(2, 3), stats.norm(2, 3)),
        (init.truncated_normal(1, 0.1), stats.truncnorm(-2, 2, 1, 0.1)),
        (init.truncated_normal(0, 1, 40, 41), stats.truncnorm(40, 41)),
        (init.truncated_normal(0, 2, 0, 1), stats.truncnorm(0, 0.5, 0, 2)),
        (init.glorot_uniform(2), centred_uniform(8 / 690)),
        (init.glorot_normal(), stats.norm(0, np.sqrt(2 / 690))),
        (init.he_uniform(), centred_uniform(2 / 90)),
        (init.he_normal(0.5, "fan_out"), stats.norm(0, np.sqrt(2 / 1.25 / 600))),
    ],
)
def test_random_initialisers_have_their_distribution_and_follow_the_seed(initialiser, distribution):
    values = initialiser(SHAPE)
    assert values.shape == SHAPE
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 1e-3
    tk.seed(0)
    assert_same(initialiser(SHAPE), values)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3), (4, 2, 2)])
def test_orthogonal(shape):
    singular_values = np.linalg.svd(
        init.orthogonal(2)(shape).reshape(shape[0], -1), compute_uv=False
    )
    assert_close(singular_values, np.full(len(singular_values), 2))


def test_an_identity_convolution_passes_its_input_on():
    layer = layers.Conv2d(
        3, 3, (3, 4), padding="same", weight_init=init.identity(), bias_init=init.constant(1)
    )
    x = np.arange(60.0).reshape(1, 3, 4, 5)
    assert_same(layer.forward(x), x + 1)


@pytest.mark.parametrize(
    "make",
    [
        lambda **inits: layers.Linear(2, 2, **inits),
        lambda **inits: layers.ConvTranspose1d(2, 2, 2, **inits),
        lambda **inits: layers.BatchNorm(2, **inits),
        lambda **inits: layers.LayerNorm(2, **inits),
        lambda **inits: layers.InstanceNorm(2, affine=True, **inits),
        lambda **inits: layers.GRU(2, 2, 2, recurrent_init=7, **inits),
        lambda **inits: layers.RNNCell(2, 2, recurrent_init=7, **inits),
        lambda **inits: layers.MultiheadAttention(2, 1, kdim=3, **inits),
    ],
)
def test_layers_take_initialisers(make):
    for name, parameter in make(weight_init=init.constant(7), bias_init=5).named_parameters():
        assert (parameter.get_value() == (5 if "bias" in name else 7)).all()


def test_recurrent_weights_are_initialised_gate_by_gate():
    cell = layers.LSTMCell(2, 3, recurrent_init=init.identity(), bias_init=np.arange(12))
    assert_same(cell.weight_hh.get_value(), np.tile(np.eye(3), (4, 1)))
    assert_same(cell.bias_ih.get_value(), np.arange(12))


@pytest.mark.parametrize(
    ("inits", "message"),
    [
        ({"weight_init": init.he_normal}, r"write init\.he_normal\(\)"),
        ({"weight_init": np.ones((2, 3))}, r"shape \(3, 2\), got \(2, 3\)"),
        ({"bias_init": init.orthogonal()}, "rank 2 or more"),
        ({"weight_init": "he"}, "cannot initialise"),
    ],
)
def test_bad_initialisers(inits, message):
    with pytest.raises((TypeError, ValueError), match=f"Linear: .*{message}"):
        layers.Linear(2, 3, **inits)
