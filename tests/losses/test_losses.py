import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special
from support import (
    Apply,
    assert_close,
    assert_same,
    batch,
    everything,
    gradients,
    mlp,
    normal,
    stateful_mlp,
)

import toolkit as tk
from toolkit import layers, losses, optim


@pytest.mark.parametrize("label", [3, -1, 2**40, 1.5, np.nan])
def test_a_bad_label_is_named_and_changes_nothing(label, backend):
    model, (x, y) = stateful_mlp(), batch()
    step = tk.TrainStep(model, losses.CrossEntropy(), optim.Adam())
    y = y.astype(type(label))
    step(x, y)
    before, y[5] = everything(model), label
    for call in (step, lambda x, y: model.accumulate_gradients(x, y, step.loss)):
        with pytest.raises(
            ValueError, match=f"CrossEntropy: expected whole labels from 0 to 2, got {label}"
        ):
            call(x, y)
    assert_same(everything(model), before)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
def test_labels_may_have_any_dtype(dtype):
    x, y = batch(classes=4)
    expected = -special.log_softmax(x, axis=1)[np.arange(8), y].mean()
    assert_close(losses.CrossEntropy().forward(x, y.astype(dtype)), expected)


def test_huge_logits_and_ignored_targets(backend):
    model = Apply(lambda _, logits: logits, [[1e4, -1e4], [-1e4, 1e4]])
    assert model.accumulate_gradients(None, [1, 1], losses.CrossEntropy()) == 1e4
    assert_same(model.weights[0].grad.get_value(), [[0.5, -0.5], [0, 0]])
    model.zero_grad_parameters()
    assert model.accumulate_gradients(None, [-100, -100], losses.CrossEntropy()) == 0
    assert not model.weights[0].grad.get_value().any()


def test_masked_logits_are_fine_where_their_probability_is_zero(backend):
    logits = [[0.0, 0.0, -np.inf]]
    assert_close(losses.CrossEntropy().forward(logits, [[0.5, 0.5, 0.0]]), np.log(2))
    assert_close(losses.CrossEntropy().forward(logits, [1]), np.log(2))


def test_the_class_axis_must_be_given_above_rank_two():
    x, y = normal(3, 3, 3), np.eye(3, dtype=int)
    with pytest.raises(ValueError, match=r"\(3, 3, 3\) holds the classes; pass axis="):
        losses.CrossEntropy().forward(x, y)
    expected = -np.take_along_axis(special.log_softmax(x, axis=-1), y[..., None], -1).mean()
    assert_close(losses.CrossEntropy(axis=-1).forward(x, y), expected)


def test_a_column_of_labels_is_not_taken_for_probabilities():
    with pytest.raises(ValueError, match=r"logits \(8, 4\) and target \(8, 1\)"):
        losses.CrossEntropy().forward(normal(8, 4), np.ones((8, 1), int))


class Absolute(tk.Loss):
    def symb_forward(self, output, target):
        return abs(output - target)


@pytest.mark.parametrize(
    "loss", [losses.MSE(), Absolute(), lambda out, target: ((out - target) ** 2).mean()]
)
def test_a_column_against_a_vector_is_never_broadcast(loss, backend):
    with pytest.raises(ValueError, match=r"\(8, 1\).*\(8,\)"):
        layers.Linear(4, 1).accumulate_gradients(normal(8, 4), normal(8), loss)


def test_a_loss_may_drop_the_column_itself():
    model, x, y = layers.Linear(4, 1), normal(8, 4), normal(8)
    cost = model.accumulate_gradients(x, y, lambda out, target: ((out[:, 0] - target) ** 2).mean())
    assert_close(cost, np.mean((model.forward(x)[:, 0] - y) ** 2))


@pytest.mark.parametrize("loss", [losses.MSE(), Absolute()])
@pytest.mark.parametrize(
    ("rows", "targets", "message"),
    [(8, 7, r"\(8, 3\).*\(7, 3\)"), (8, 1, r"\(8, 3\).*\(1, 3\)"), (0, 0, "empty")],
)
def test_batches_must_match_and_not_be_empty(loss, rows, targets, message, backend):
    model = mlp()
    with pytest.raises(ValueError, match=message):
        model.accumulate_gradients(normal(rows, 4), normal(targets, 3), loss)
    assert not any(grad.any() for grad in gradients(model).values())


@pytest.mark.parametrize(
    ("reduction", "reduce"), [("mean", np.mean), ("sum", np.sum), ("none", np.array)]
)
def test_a_users_loss_is_reduced(reduction, reduce):
    a, b = normal(4, 3), normal(4, 3, seed=1)
    assert_close(Absolute(reduction)(a, b), reduce(abs(a - b)))
    assert Absolute(reduction)(pt.fmatrix(), pt.fmatrix()).ndim == np.ndim(reduce(a))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (losses.MSE, r"write MSE\(\)"),
        ("mse", "got str"),
        (losses.MSE("none"), "scalar cost"),
        (lambda out, target: None, "return missing"),
    ],
)
def test_unusable_losses(loss, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mlp().accumulate_gradients(normal(8, 4), normal(8, 3), loss)


@pytest.mark.parametrize(
    ("loss", "garbage"),
    [(losses.CrossEntropy(axis=-1), -1), (losses.MSE(), np.nan), (Absolute(), np.inf)],
)
def test_masked_targets_may_hold_anything(loss, garbage, backend):
    x, mask = normal(2, 3, 4), np.array([[1, 1, 0], [1, 0, 0]], bool)
    target = np.ones((2, 3), int) if garbage == -1 else normal(2, 3, 4, seed=1)
    target[~mask] = garbage
    model = Apply(lambda _, x: x, x)
    cost = model.accumulate_gradients(None, (target, mask), losses.Masked(loss))
    assert_close(cost, loss.forward(x[mask], target[mask]))
    assert_same(model.weights[0].grad.get_value()[~mask], np.zeros((3, 4)))
    assert losses.Masked(loss).forward(x, (target, 0 * mask)) == 0


def test_a_mask_leaves_out_the_class_axis_of_probabilities():
    x, p = normal(2, 4, 3), special.softmax(normal(2, 4, 3, seed=1), axis=1)
    mask = np.array([[1, 1, 0], [1, 0, 0]], bool)
    expected = -(p * special.log_softmax(x, axis=1)).sum(1)[mask].mean()
    assert_close(losses.Masked(losses.CrossEntropy(axis=1)).forward(x, (p, mask)), expected)


def test_saturated_binary_losses_stay_finite(backend):
    for loss, outputs, expected in [
        (losses.BCEWithLogits(), [1e4, -1e4], 5e3),
        (losses.BCE(), [1.0, 0.0], 50),
    ]:
        model = Apply(lambda _, x: x, outputs)
        assert model.accumulate_gradients(None, [1, 1], loss) == expected
        assert np.isfinite(model.weights[0].grad.get_value()).all()


def test_losses_add_up_with_weights_that_change_without_a_compile():
    model, weight = layers.Linear(1, 1, weight_init=3, bias_init=-1), tk.Buffer(1.0)
    penalty = losses.L1Penalty(model, weights_only=True)
    loss = sum([losses.MSE(), np.float64(0.5) * losses.L1(), penalty * weight])
    assert model.accumulate_gradients([[1.0]], [[0.0]], loss) == 4 + 1 + 3
    weight.set_value(2)
    assert model.accumulate_gradients([[1.0]], [[0.0]], loss) == 4 + 1 + 6
    assert model.cache_info().compiles == 1


def test_parameters_that_only_the_loss_holds_get_a_warning():
    loss = losses.MSE() * tk.Parameter(1.0)
    with pytest.warns(UserWarning, match="not trained; make the loss an attribute of the model"):
        layers.Identity().accumulate_gradients([1.0], [0.0], loss)


def test_a_variance_below_eps_counts_as_eps():
    cost = losses.GaussianNLL(eps=0.25).forward(([1.0], [0.0]), [0.0])
    assert cost == pytest.approx((np.log(0.25) + 1 / 0.25) / 2)
