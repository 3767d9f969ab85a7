"""The key/value cache, LoRA, and CTC's other forms."""

import numpy as np
import pytest
from support import assert_close, assert_same, normal

import toolkit as tk
from toolkit import layers, losses, optim


def gpt(**named):
    layer = layers.TransformerEncoderLayer(8, 2, 16, 0.0, rotary=layers.RotaryPositions(4), **named)
    return layers.TransformerEncoder(layer, 2, layers.LayerNorm(8))


@pytest.mark.parametrize("batch_first", [True, False])
def test_pieces_with_a_cache_equal_the_whole(batch_first, backend):
    model, x = gpt(batch_first=batch_first).eval(), normal(3, 9, 8)
    padding = np.arange(9) < np.array([[0], [2], [1]])  # on the left, as for a batch of prompts
    order = (0, 1, 2) if batch_first else (1, 0, 2)

    def run(start, stop, **named):
        piece = x[:, start:stop].transpose(order)
        return model.forward(piece, None, padding[:, :stop], is_causal=True, **named)

    whole, cache = run(0, 9).transpose(order), None
    for start, stop in ((0, 3), (3, 4), (4, 5), (5, 9)):
        y, cache = run(start, stop, cache=cache, use_cache=True)
        assert_close(y.transpose(order), whole[:, start:stop])


def test_a_decoder_caches_its_own_keys_and_compiles_nothing_as_they_grow():
    model = layers.TransformerDecoder(layers.TransformerDecoderLayer(8, 2, 16), 2).eval()
    x, memory, cache = normal(2, 12, 8), normal(2, 5, 8), None
    for i in range(12):
        y, cache = model.forward(x[:, i : i + 1], memory, cache=cache, use_cache=True)
    assert model.cache_info().compiles == 3  # no cache, one of length 1, and any other
    assert_close(y[:, 0], model.forward(x, memory, tgt_is_causal=True)[:, -1])


@pytest.mark.parametrize(
    ("cache", "message"),
    [
        ((normal(3, 2, 5, 4),) * 2, r"differs from \(2, 2, 2, 4\) only on axis 2, got shape \(3,"),
        ((normal(2, 5, 8),) * 2, "only on axis 2"),
        ((normal(2, 2, 5, 4), normal(2, 2, 6, 4)), "keys and values of one shape"),
        (normal(2, 2, 5, 4), "a pair"),
    ],
)
def test_a_cache_that_does_not_fit(cache, message):
    with pytest.raises((TypeError, ValueError), match=message):
        layers.MultiheadAttention(8, 2).forward(normal(2, 2, 8), cache=cache)


def test_lora_starts_as_the_model_trains_only_its_factors_and_merges_back():
    model = layers.Sequential(layers.Embedding(7, 8), gpt())
    tokens, weights = np.arange(6).reshape(2, 3), model.state_dict()
    first = model.freeze().forward(tokens)
    names = layers.LoRA.wrap_all(model, "0", "*.self_attn", "*.out_proj", "*.linear?", rank=2)
    assert len(names) == 9
    assert_close(model.forward(tokens), first)
    step = tk.TrainStep(model, losses.MSE(), optim.Adam(0.03))
    assert [step(tokens, -first) for _ in range(20)][-1] < 0.5 * np.mean(4 * first**2)
    assert_same({name: model.state_dict()[name] for name in weights}, weights)
    adapted = model.forward(tokens)
    layers.LoRA.merge_all(model)
    assert model.state_dict().keys() == weights.keys()
    assert_close(model.forward(tokens), adapted)


def test_merging_gives_back_a_trainable_layer_and_leaves_the_wrapper():
    wrapper = layers.LoRA(layers.Linear(3, 2), 1, dropout=0.5)
    merged = wrapper.merge()
    assert (merged.weight.trainable, wrapper.layer.weight.trainable) == (True, False)


@pytest.mark.parametrize(
    ("pattern", "message"), [("x", r"matches none .*\(0\)"), ("1", "a weight to adapt")]
)
def test_a_failed_wrapping_changes_nothing(pattern, message):
    model = layers.Sequential(layers.Linear(3, 2), layers.ReLU())
    with pytest.raises(ValueError, match=message):
        layers.LoRA.wrap_all(model, pattern)
    assert (type(model[0]), model[0].weight.trainable) == (layers.Linear, True)


def test_ctc_at_length_with_joined_labels_and_spoilt_padding(torch):
    rng = np.random.default_rng(0)
    logits, ends, counts = (
        3 * normal(4, 300, 9),
        np.array([300, 250, 40, 7]),
        np.array([90, 3, 20, 7]),
    )
    labels = np.concatenate([rng.integers(1, 9, 113), np.arange(1, 8)])
    theirs = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    given = map(torch.tensor, (labels, ends, counts))
    (expected := torch.nn.CTCLoss()(theirs.log_softmax(-1).transpose(0, 1), *given)).backward()

    def cost(logits, spoilt, *target):
        return losses.CTC()(tk.functional.log_softmax(logits) + spoilt, target)

    spoilt = np.where(np.arange(300) >= ends[:, None], np.nan, 0)[..., None]
    value, gradient = tk.value_and_grad(cost)(logits, spoilt, labels, ends, counts)
    assert_close(value, expected.detach())
    assert_close(gradient, theirs.grad, 1e-4)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (([[1, 0]], [3], [2]), "other than the blank"),
        (([[1, 4]], [3], [2]), "labels from 0 to 3, got 4"),
        (([[1, 2]], [4], [2]), "input_lengths from 0 to 3, got 4"),
        (([[1, 2]], [3], [3]), "target_lengths from 0 to 2, got 3"),
        (([1, 2, 3], [3], [2]), "add up to"),
        (([[1], [2], [3]], [1, 1, 1], [1, 1, 1]), "for each sequence"),
    ],
)
def test_ctc_refuses_bad_targets(target, message):
    with pytest.raises(ValueError, match=message):
        losses.CTC().forward(normal(1, 3, 4), target)


def test_ctc_of_an_impossible_target_is_infinite():
    assert losses.CTC().forward(normal(1, 2, 4), [[1, 1]]) == np.inf


def test_wrapping_passes_over_containers_and_merging_a_tied_weight_warns():
    table, head = layers.Embedding(5, 3), layers.Linear(3, 5)
    head.weight = table.weight
    model = layers.Sequential(table, layers.Sequential(layers.LayerNorm(3), head))
    assert layers.LoRA.wrap_all(model, "1*", rank=2) == ["1.1"]
    with pytest.warns(UserWarning, match="untied 1.1.weight from 0.weight"):
        layers.LoRA.merge_all(model)
