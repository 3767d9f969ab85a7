import numpy as np
import pytest
from support import Apply, assert_close, batch, mlp, normal

import toolkit as tk
from toolkit import layers, losses


def test_predict_joins_batches_in_eval_mode_and_restores_each_mode():
    model, (x, _) = mlp(layers.Dropout()), batch(23)
    model[0].eval()
    outputs = [tk.predict(model, given, batch_size=5) for given in (x, np.array_split(x, 3))]
    assert [module.training_mode for module in model] == [False, True, True, True]
    assert_close(outputs, [model.eval().forward(x)] * 2)
    assert tk.predict(model, x[:0]).shape == (0, 3)


def test_predict_takes_and_gives_nests():
    model = layers.Lambda(lambda a, b: {"sum": a + b})
    assert_close(tk.predict(model, (np.ones(5), np.arange(5)), batch_size=2), {"sum": range(1, 6)})
    with pytest.raises(ValueError, match=r"2 rows first, got shape \(\)"):
        tk.predict(Apply(lambda x: x.sum()), np.ones(5), batch_size=2)


@pytest.mark.parametrize(
    "loss",
    [
        losses.CrossEntropy(),
        losses.CrossEntropy([1, 9, 0.1], ignore_index=2),
        losses.CrossEntropy(reduction="sum"),
        2 * losses.CrossEntropy([1, 9, 0.1]),
        2 * losses.CrossEntropy(reduction="sum"),
    ],
)
def test_evaluate_does_not_depend_on_the_batch_size(loss):
    model, (x, y) = mlp(), batch(23)
    output = model.forward(x)
    is_right = (output.argmax(axis=1) == y)[y != getattr(loss, "ignore_index", None)]
    expected = {"loss": loss.forward(output, y), "accuracy": is_right.mean()}
    assert_close(tk.evaluate(model, x, y, loss=loss, metrics="accuracy", batch_size=5), expected)


@pytest.mark.parametrize(
    ("output", "target", "loss"),
    [
        ([[0.2], [0.7], [0.4]], [[0], [1], [1]], losses.BCE()),
        ([[0.2], [0.7], [0.4]], [[0], [1], [1]], losses.BCEWithLogits()),
        ([[1, 2, -1], [1, 1, -1]], [[1, 1, 0], [0, 0, 0]], None),
        ([[1, 0]] * 4, [0, 0, 1, 255], losses.CrossEntropy(ignore_index=255)),
        ([[[1, 1, 0], [0, 0, 1], [0, 0, 0]]], [[0, 0, 2]], losses.CrossEntropy(axis=1)),
    ],
)
def test_accuracy_knows_what_the_output_means(output, target, loss):
    found = tk.evaluate(layers.Identity(), output, target, loss=loss, metrics="accuracy")
    assert found["accuracy"] == pytest.approx(2 / 3)


def test_the_built_in_metrics():
    x, y = normal(9, 1), (normal(9, 1, seed=1) > 0).astype(float)
    found = tk.evaluate(layers.Identity(), x, y, metrics=["accuracy", "mae", "mse"], batch_size=4)
    means = [np.mean(values) for values in ((x > 0) == y, abs(x - y), (x - y) ** 2)]
    assert list(found.values()) == pytest.approx(means)
    with pytest.raises(ValueError, match=r"\(9, 1\) and target \(9,\)"):
        tk.evaluate(layers.Identity(), x, y.ravel(), metrics="mse")


def test_summary_compiles_nothing_and_changes_nothing():
    shared, cell = layers.Linear(4, 4), layers.GRUCell(4, 5)
    model = layers.Sequential(shared, layers.BatchNorm(4, axis=-1), shared, layers.Recurrent(cell))
    shared.bias.trainable = False
    summary = tk.summary(model, normal(1, 7, 4))
    assert summary.layers[:2] == [
        ("", "Sequential", [((1, 7, 5), (1, 5))], 20 + 8 + 165, 4),
        ("0", "Linear", [(1, 7, 4)] * 2, 20, 4),
    ]
    assert summary.layers[-1][:3] == ("3.cell", "GRUCell", [(1, 5)])
    assert "193 parameters, 189 trainable" in str(summary)
    assert (model.cache_info().compiles, model.training_mode) == (0, True)
    with pytest.raises(ValueError, match=r"Sequential.0 \(Linear\).*\(1, 7, 3\)"):
        tk.summary(model, normal(1, 7, 3))
