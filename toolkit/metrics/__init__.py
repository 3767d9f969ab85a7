"""Metrics for `fit` and `evaluate`. Each is that of the whole set, whatever the batch size."""

from toolkit.metrics.classification import (
    AUC,
    F1,
    Accuracy,
    Perplexity,
    Precision,
    Recall,
    TopKAccuracy,
)
from toolkit.metrics.regression import MAE, MSE, R2, RMSE

__all__ = [
    "AUC",
    "F1",
    "MAE",
    "MSE",
    "R2",
    "RMSE",
    "Accuracy",
    "Perplexity",
    "Precision",
    "Recall",
    "TopKAccuracy",
]
