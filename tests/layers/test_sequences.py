"""Padding, masks and randomness in recurrent and attention layers."""

import numpy as np
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, everything, gradients, normal

import toolkit as tk
from toolkit import layers
from toolkit.graph import tree


def total(output, _):
    return sum(y.sum() for y in tree.leaves_by_path(output).values())


@pytest.mark.parametrize("make", [layers.RNN, layers.GRU, layers.LSTM])
def test_padding_affects_nothing(make):
    layer, x, lengths = make(3, 5, 2, bidirectional=True), normal(3, 6, 3), [4, 0, 6]
    expected = layer.forward(x[:1, :4])
    x[0, 4:] = x[1] = np.nan
    _, (output, state) = layer.accumulate_gradients(
        {"x": x, "lengths": lengths}, None, total, return_output=True
    )
    assert_close(output[:1, :4], expected[0])
    assert_close(np.array(state)[..., :1, :], np.array(expected[1]))
    assert not output[0, 4:].any()
    assert not np.array(state)[..., 1, :].any()
    assert all(np.isfinite(grad).all() for grad in gradients(layer).values())


def test_a_sequence_can_be_fed_in_pieces_of_any_length_without_compiling():
    layer, x = layers.LSTM(3, 4), normal(2, 300, 3)
    state, pieces = (np.zeros((1, 2, 4)),) * 2, []
    for piece in np.split(x, [2, 50], axis=1):
        output, state = layer.forward(piece, state)
        pieces.append(output)
    assert layer.cache_info().compiles == 1
    assert_close(np.concatenate(pieces, axis=1), layer.forward(x)[0])


def test_dropout_acts_between_recurrent_layers_only():
    x = normal(2, 3, 4)
    single, stacked = layers.GRU(4, 4, dropout=1), layers.GRU(4, 4, 2, dropout=1)
    assert_close(single.forward(x)[0], single.eval().forward(x)[0])
    assert_same(stacked.forward(x)[0], stacked.forward(2 * x)[0])


class Forgetful(tk.Module):
    hidden_size = 40

    def __init__(self):
        super().__init__()
        self.dropout, self.gain = layers.Dropout(), tk.Parameter(np.ones(40))

    def symb_forward(self, x, state):
        return self.dropout(x * self.gain) + 0 * state / np.sqrt(2)


def test_dropout_in_a_cell_is_fresh_at_every_step_and_the_same_backwards(backend):
    layer, x = layers.Recurrent(Forgetful()), np.ones((2, 5, 40))
    _, (first, _) = layer.accumulate_gradients(
        x, None, lambda out, _: out[0].sum(), return_output=True
    )
    assert first.dtype == "float32"
    assert_same(layer.cell.gain.grad.get_value(), first.sum((0, 1)))
    _, (second, _) = layer.accumulate_gradients(
        x, None, lambda out, _: out[0].sum(), return_output=True
    )
    assert len(np.unique(np.reshape([first, second], (20, 40)), axis=0)) == 20


def test_a_cells_mistakes_are_named():
    tk.set_backend("python")
    with pytest.raises(
        ValueError, match=r"Recurrent\.cell \(GRUCell\): .*\(batch, 3\), got \(2, 4\)"
    ):
        layers.Recurrent(layers.GRUCell(3, 5)).forward(normal(2, 6, 4))
    with pytest.raises(TypeError, match="Recurrent: cannot tell the first state"):
        layers.Recurrent(Apply(pt.add)).forward(normal(2, 6, 4))
    with pytest.raises(ValueError, match=r"keep the state's shape \(2, 4\), got \(2,\)"):
        layers.Recurrent(Apply(lambda x, h: x.sum(1))).forward(normal(2, 6, 4), normal(2, 4))


@pytest.mark.parametrize("index", [5, -1, 0.5])
def test_a_bad_embedding_index_is_named_and_changes_nothing(index, backend):
    layer = layers.Embedding(5, 3)
    before = everything(layer)
    with pytest.raises(
        ValueError, match=f"Embedding: expected whole indices from 0 to 4, got {index}"
    ):
        layer.accumulate_gradients([1, index], None, total)
    assert_same(everything(layer), before)


def test_a_query_with_every_key_masked_gives_zeros(backend):
    layer, padding = layers.MultiheadAttention(4, 2), np.array([[True] * 3, [False, False, True]])
    inputs = {"query": normal(2, 3, 4), "key_padding_mask": padding}
    _, (output, weights) = layer.accumulate_gradients(inputs, None, total, return_output=True)
    assert not output[0].any()
    assert_close(weights.sum(-1), [[0] * 3, [1] * 3])
    assert all(np.isfinite(grad).all() for grad in gradients(layer).values())


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("attn_mask", int), ("key_padding_mask", "uint8"), ("key_padding_mask", float)],
)
def test_masks_of_ones_and_zeros_are_refused(name, dtype):
    with pytest.raises((TypeError, ValueError), match=r"MultiheadAttention: .*booleans"):
        layers.MultiheadAttention(4, 2).forward(normal(3, 3, 4), **{name: np.ones((3, 3), dtype)})


def test_positions_stay_exact_far_into_a_sequence():
    output = layers.SinusoidalPositions(4, 7).forward(np.zeros((2, 4)), offset=10**7)
    assert_close(output[:, 2], np.sin((10**7 + np.arange(2)) / np.sqrt(7)), 1e-6)
