"""Batches, micro-batches and masks give what the whole set gives at once."""

import numpy as np
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, gradients, mlp, normal

import toolkit as tk
from toolkit import layers, losses, optim

ROWS, STEPS, CLASSES = 23, 5, 3
SEEDS = [*range(12), *(pytest.param(i, marks=pytest.mark.slow) for i in range(12, 60))]


def basic(rng):
    """A loss on an output ``(rows, steps, classes)``, and a target for it."""
    how = {"reduction": rng.choice(["mean", "mean", "sum"])}
    labels = rng.integers(CLASSES, size=(ROWS, STEPS))
    chances = rng.dirichlet(np.ones(CLASSES), (ROWS, STEPS))
    choices = [
        (losses.CrossEntropy([1, 9, 0.1], axis=-1, **how), labels),
        (losses.CrossEntropy(axis=-1, ignore_index=1, label_smoothing=0.1, **how), labels),
        (losses.CrossEntropy(axis=-1, **how), chances),
        (losses.Hinge(axis=-1, **how), labels),
        (losses.KLDiv("batchmean"), chances),
        (losses.BCEWithLogits(pos_weight=[1, 2, 3], **how), chances),
        (losses.MSE(**how), chances),
        (lambda output, target: abs(output - target), chances),
    ]
    return choices[rng.integers(len(choices))]


def drawn(rng, model, depth):
    if not depth:
        return basic(rng)
    loss, target = drawn(rng, model, depth - 1)
    shape = (ROWS, STEPS)[: rng.integers(1, 3)]
    match rng.choice(["mask", "weights", "heads", "penalty"]):
        case "mask":
            return losses.Masked(loss), (target, rng.random(shape) < rng.choice([0.1, 0.7]))
        case "weights":
            return losses.Weighted(loss), (target, rng.exponential(size=shape))
        case "heads":
            other, its_target = drawn(rng, model, depth - 1)
            both = losses.WeightedSum({"a": loss, "b": other}, {"a": 0.5, "b": tk.Buffer(3)})
            return both, {"a": target, "b": its_target}
    return 0.1 * losses.L2Penalty(model) + loss, target


@pytest.mark.parametrize("seed", SEEDS)
def test_evaluate_gives_the_loss_of_the_whole_set(seed):
    tk.set_backend("python" if seed % 4 else "auto")
    rng, model, x = np.random.default_rng(seed), mlp(), normal(ROWS, STEPS, 4)
    loss, target = drawn(rng, model, rng.integers(1, 4))
    expected = float(loss.forward(model.forward(x), target))
    for size in (ROWS, rng.integers(2, ROWS), 1):
        found = tk.evaluate(model, x, target, loss=loss, batch_size=size)
        assert found["loss"] == pytest.approx(expected, rel=1e-5)


def test_losses_that_are_joined_by_operators_or_added_by_a_module_still_describe_themselves():
    class Net(tk.Module):
        def symb_forward(self, x):
            self.add_loss(x**2)
            return x

    def loss(output, target):
        mean = losses.CrossEntropy([1, 9, 0.1])(output, target)
        return mean / 2 - 0.1 * losses.CrossEntropy(reduction="sum")(output, target)

    x, y = normal(ROWS, 3), np.arange(ROWS) % 3
    expected = pytest.approx(float(tk.function(loss)(x, y) + (x**2).mean()))
    assert tk.evaluate(Net(), x, y, loss=loss, batch_size=4)["loss"] == expected
    model = layers.Sequential(Net(), Apply(pt.add, np.zeros(3)))
    step = tk.TrainStep.from_objective(lambda x, y: loss(model(x), y), optim.SGD(0), model)
    assert tk.fit(step, x, y, validation=(x, y), batch_size=4, progress=False)["val_loss"] == [
        expected
    ]


@pytest.mark.parametrize("in_three_calls", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda model: (
            losses.CrossEntropy([1, 9, 0.1], ignore_index=1) + 0.1 * losses.L2Penalty(model)
        ),
        lambda model: lambda output, target: (output[:, 0] - target) ** 2,
    ],
)
def test_uneven_micro_batches_give_the_step_of_the_whole_batch(make, in_three_calls):
    x, y, results = normal(ROWS, 4), np.array([1, 1, 1, *np.arange(ROWS - 3) % 3]), []
    for cuts in ([], [3, 5, 16]):
        tk.seed(0)
        model, opt = mlp(), optim.apply_every(len(cuts) + 1, optim.SGD(1, 0.5), mean=True)
        step = tk.TrainStep(model, make(model), opt)
        for part in [*zip(np.split(x, cuts), np.split(y, cuts), strict=True)] * 2:
            if in_three_calls:
                model.zero_grad_parameters()
                model.accumulate_gradients(*part, step.loss)
                opt.update_parameters(model)
            else:
                step(*part)
        results.append(model.state_dict())
    assert_close(*results)


def test_a_mask_defuses_every_array_of_a_target_that_follows_it(backend):
    def loss(output, target):
        return (output - target["value"] * target["more"][0]) ** 2 * target["gains"][:, 0]

    model, x, mask = mlp(), normal(6, STEPS, 4), normal(6, STEPS) > 0
    clean, results = normal(6, STEPS, 3), []
    for value in (clean, np.where(mask[..., None], clean, np.nan)):
        target = {"value": value, "more": (value,), "gains": np.ones((3, 2))}
        model.zero_grad_parameters()
        model.accumulate_gradients(x, (target, mask), losses.Masked(loss))
        results.append(gradients(model))
    assert_close(*results)
    assert all(np.isfinite(grad).all() and grad.any() for grad in results[1].values())


def test_a_mask_around_a_sum_is_the_sum_of_masked_losses():
    output, mask = normal(6, STEPS, 3), normal(6, STEPS) > 0
    labels, values = np.where(mask, 1, -7), np.where(mask[..., None], 1, np.nan) * np.ones(3)
    parts, penalty = [losses.CrossEntropy(axis=-1), losses.MSE("sum")], losses.L1Penalty(mlp())
    whole = losses.Masked(losses.WeightedSum(parts, [2, 1]) + penalty)
    first, second = (losses.Masked(loss) for loss in parts)
    expected = 2 * first.forward(output, (labels, mask)) + second.forward(output, (values, mask))
    assert_close(whole.forward(output, ((labels, values), mask)), expected + penalty.forward())


def test_a_subclass_that_rescales_its_parents_values_keeps_the_divisor():
    tk.set_backend("python")

    class Twice(losses.CrossEntropy):
        def symb_forward(self, output, target):
            return 2 * super().symb_forward(output, target)

    class Outside(tk.Loss):
        def symb_forward(self, output, target):
            return 2 * losses.CrossEntropy(reduction="none")(output, target)

    x, labels = np.zeros((4, 2)), np.array([0, 1, -100, -100])
    for loss in (Twice(), Twice(weight=[1, 9])):
        assert loss.forward(x, labels) == pytest.approx(2 * np.log(2))
    assert Outside().forward(x, labels) == pytest.approx(np.log(2))
