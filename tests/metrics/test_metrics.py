"""Every metric against scikit-learn, on the whole set, in every form that losses take."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics as reference
from support import normal

import toolkit as tk
from toolkit import layers, losses, metrics

ROWS = 61
RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(size=ROWS) * (RNG.random(ROWS) < 0.8)
SCORES = {"precision": metrics.Precision, "recall": metrics.Recall, "f1": metrics.F1}


@pytest.fixture(autouse=True)
def _interpreted():
    tk.set_backend("python")


def measured(output, target, loss, chosen):
    """What all batch sizes agree on."""
    model = layers.Identity().astype("float64")
    first, *others = (
        tk.evaluate(model, output, target, loss=loss, metrics=chosen, batch_size=size)
        for size in (ROWS, 7, 1)
    )
    for other in others:
        assert other == pytest.approx(first, nan_ok=True)
    return {name: value for name, value in first.items() if name != "loss"}


def weighted(loss, target, weights):
    return (loss, target) if weights is None else (losses.Weighted(loss), (target, weights))


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("average", [None, "macro", "micro", "weighted"])
def test_classes(average, classes, weights):
    logits, labels = normal(ROWS, classes).round(1), np.arange(ROWS) % classes
    guesses, chances = logits.argmax(axis=1), softmax(logits.astype(float), axis=1)
    how = {"average": average or ("binary" if classes == 2 else "macro"), "sample_weight": weights}
    expected = {
        name: getattr(reference, f"{name}_score")(labels, guesses, **how) for name in SCORES
    }
    expected["accuracy"] = reference.accuracy_score(labels, guesses, sample_weight=weights)
    expected["perplexity"] = np.exp(reference.log_loss(labels, chances, sample_weight=weights))
    chosen = [*(kind(average) for kind in SCORES.values()), "accuracy", "perplexity"]
    for output, target, loss in (
        (logits, labels, losses.CrossEntropy()),
        (logits, np.eye(classes)[labels], 3 * losses.CrossEntropy()),
        (log_softmax(logits.astype(float), axis=1), labels, losses.NLL()),
    ):
        loss, target = weighted(loss, target, weights)
        assert measured(output, target, loss, chosen) == pytest.approx(expected)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("average", [None, "macro", "micro", "weighted"])
def test_auc_and_top_k_of_classes(average, weights):
    logits, labels = normal(ROWS, 4, dtype="float64"), np.arange(ROWS) ** 2 % 7 % 4
    labels[:4] = range(4)
    loss, target = weighted(losses.CrossEntropy(), labels, weights)
    how = {"average": average or "macro", "multi_class": "ovr", "sample_weight": weights}
    assert measured(logits, target, loss, [metrics.AUC(average), "top2_accuracy"]) == pytest.approx(
        {
            "auc": reference.roc_auc_score(labels, softmax(logits, axis=1), **how),
            "top2_accuracy": reference.top_k_accuracy_score(labels, logits, sample_weight=weights),
        }
    )


def test_the_auc_of_two_classes_ranks_far_out_logits_and_many_batches():
    logits, labels = 100 * normal(300, 2), np.arange(300) % 2
    expected = reference.roc_auc_score(labels, logits[:, 1] - logits[:, 0])
    assert measured(logits, labels, losses.CrossEntropy(), "auc") == {
        "auc": pytest.approx(expected)
    }
    assert np.isnan(measured(logits, labels * 0, None, "auc")["auc"])


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("shape", "average"),
    [((), None), ((1,), None), *(((3,), x) for x in (None, "macro", "micro", "weighted"))],
)
def test_yes_or_no(shape, average, weights):
    logits, truth = normal(ROWS, *shape).round(1), normal(ROWS, *shape, seed=1) > 0.3
    how = {"average": (average or "micro") if shape == (3,) else "binary", "sample_weight": weights}
    expected = {
        name: getattr(reference, f"{name}_score")(truth, logits > 0, **how) for name in SCORES
    }
    expected["auc"] = reference.roc_auc_score(
        truth, logits, **how | {"average": average or "micro"}
    )
    chosen = [kind(average) for kind in (*SCORES.values(), metrics.AUC)]
    for output, target, loss in (
        (logits, truth * 1.0, losses.BCEWithLogits()),
        (expit(logits), truth * 1.0, losses.BCE() + losses.MSE()),
        (logits, truth * 2 - 1, losses.Hinge()),
    ):
        loss, target = weighted(loss, target, weights)
        assert measured(output, target, loss, chosen) == pytest.approx(expected)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_values(shape, weights):
    output, truth = (1e9 + normal(ROWS, *shape, seed=i, dtype="float64") for i in range(2))
    truth.reshape(ROWS, -1)[:, 2:] = 1e9
    functions = {
        "mae": reference.mean_absolute_error,
        "mse": reference.mean_squared_error,
        "r2": reference.r2_score,
    }
    shifted = truth - 1e9, output - 1e9
    expected = {name: f(*shifted, sample_weight=weights) for name, f in functions.items()}
    expected["rmse"] = expected["mse"] ** 0.5
    if weights is not None:
        truth[weights == 0] = np.nan
    loss, target = weighted(losses.MSE(), truth, weights)
    assert measured(output, target, loss, [*expected]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint64", "bool"])
def test_errors_of_integers_do_not_wrap(dtype):
    output, target = np.array([[0, 1], [100, 0]]).astype(dtype)
    assert measured(output, target, None, "mae") == {"mae": 1 if dtype == "bool" else 50.5}


def test_padding_is_left_out_however_it_is_marked():
    logits, labels = normal(ROWS, 6, 4), np.random.default_rng(0).integers(4, size=(ROWS, 6))
    counts, penalty = labels > 0, 1e-4 * losses.L2Penalty(layers.Linear(1, 1))
    expected = (logits.argmax(axis=-1) == labels)[counts].mean()
    plain, ignoring = (losses.CrossEntropy(axis=-1, ignore_index=i) for i in (-100, 0))
    for output, target, loss in (
        (logits, labels, ignoring + penalty),
        (logits, labels.astype("uint8"), penalty + 2 * ignoring),
        (logits.swapaxes(1, 2), labels, losses.CrossEntropy(axis=1, ignore_index=0) + penalty),
        (logits, np.eye(4)[labels] * counts[..., None], plain),
        (logits, np.eye(4)[labels] * counts[..., None], None),
        (logits, (np.where(counts, labels, 99), counts), losses.Masked(plain) + penalty),
        (logits, (labels, counts), losses.Masked(plain + penalty)),
        (logits, ((labels, counts), np.ones(ROWS)), losses.Weighted(losses.Masked(2 * plain))),
    ):
        assert measured(output, target, loss, "accuracy") == {"accuracy": pytest.approx(expected)}


@pytest.mark.parametrize("loss", [2 * losses.BCEWithLogits(), None, lambda y, t: (y - t) ** 2])
def test_no_batch_decides_the_threshold(loss):
    logits = np.linspace(0.05, 0.95, ROWS)
    logits[-1] = -1
    expected = {"accuracy": pytest.approx(1 - 1 / ROWS)}
    assert measured(logits, np.ones(ROWS), loss, "accuracy") == expected


def test_each_of_several_outputs_gets_the_metrics_that_suit_it():
    output = {"kind": normal(ROWS, 3), "size": normal(ROWS), "place": (normal(ROWS), np.ones(ROWS))}
    target = {"kind": np.arange(ROWS) % 3, "size": np.zeros(ROWS), "place": np.ones(ROWS)}
    parts = {"kind": losses.CrossEntropy(), "size": losses.L1(), "place": losses.GaussianNLL()}
    model, loss = layers.Lambda(lambda *_: _[0]), losses.WeightedSum(parts)
    found = tk.evaluate(model, output, target, loss=loss, metrics=["accuracy", "mae"], batch_size=9)
    assert found == pytest.approx(
        {
            "loss": float(loss.forward(output, target)),
            "kind_accuracy": np.mean(output["kind"].argmax(axis=1) == target["kind"]),
            "size_mae": abs(output["size"]).mean(),
            "place_mae": abs(output["place"][0] - 1).mean(),
        }
    )


def test_a_loss_of_ones_own_says_what_it_means():
    class Focal(tk.Loss):
        def meaning(self):
            return losses.Meaning("logits", exclusive=False)

        def symb_forward(self, output, target):
            return (output - target) ** 2

    assert measured(np.full(ROWS, 0.2), np.ones(ROWS), 2 * Focal(), "accuracy") == {"accuracy": 1}


@pytest.mark.parametrize(
    ("chosen", "target", "message"),
    [
        ("perplexity", np.ones(5), "perplexity: expected several classes"),
        ("mae", (np.ones(5), np.ones(5)), "mae: expected one array as the target"),
        (metrics.F1, np.ones(5), r"write F1\(\)"),
        ("top0_accuracy", np.ones(5), "k of at least 1"),
    ],
)
def test_mistakes_are_named(chosen, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tk.evaluate(layers.Identity(), np.ones(5), target, metrics=chosen)


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_one_logit_is_averaged_over_two_classes(average):
    logits, truth = normal(ROWS), normal(ROWS, seed=1) > 0.3
    expected = {
        name: getattr(reference, f"{name}_score")(truth, logits > 0, average=average)
        for name in SCORES
    }
    chosen = [kind(average) for kind in SCORES.values()]
    assert measured(logits, truth * 1.0, losses.BCEWithLogits(), chosen) == pytest.approx(expected)


def test_a_loss_of_ones_own_passes_on_what_it_gives_to_a_built_in_one():
    logits, labels = normal(ROWS, 5, 4), RNG.integers(4, size=(ROWS, 5))
    ce, chosen = losses.CrossEntropy(axis=-1, ignore_index=0), ["accuracy", "perplexity"]

    def shifted(y, t):
        return ce(y[:, :-1].reshape((-1, 4)), t[:, 1:].ravel()) + 1e-4 * (y**2).mean()

    class Wrapper(tk.Loss):
        def symb_forward(self, y, t):
            return shifted(y, t)

    expected = measured(logits[:, :-1], labels[:, 1:], ce, chosen)
    for loss in (shifted, Wrapper(), 2 * Wrapper() + (lambda y, t: y.mean())):
        assert measured(logits, labels, loss, chosen) == pytest.approx(expected)

    bce, small = losses.BCEWithLogits(reduction="none"), np.linspace(0.1, 0.4, ROWS)
    masked, target = losses.Masked(lambda y, t: bce(y, t)), (WEIGHTS > 0) * 1.0
    assert measured(small, (target, target), masked, "accuracy") == {"accuracy": 1}


def test_errors_are_those_of_the_prediction_itself():
    y, t = abs(normal(ROWS, dtype="float64")) + 1, RNG.integers(2, size=ROWS) * 1.0
    for loss, prediction in [
        (lambda y, t: losses.MSE()(2 * y, t), y),
        (losses.PoissonNLL(), np.exp(y)),
        (losses.BCEWithLogits(), expit(y)),
    ]:
        assert measured(y, t, loss, "mse")["mse"] == pytest.approx(((prediction - t) ** 2).mean())


def test_an_output_with_nan_is_no_guess():
    logits, labels = normal(ROWS, 3), np.arange(ROWS) % 3
    logits[3, 0] = np.nan
    chosen = ["accuracy", "top1_accuracy", "f1", "auc", "perplexity"]
    assert np.isnan([*measured(logits, labels, None, chosen).values()]).all()
    assert np.isnan([*measured(logits[:, 0], labels > 0, None, chosen[::2][:2]).values()]).all()
