"""Models made of the toolkit's layers. Each has a `criterion` for its output, or a `loss`."""

from benchmarking.built_in.models import (
    BagOfWords,
    Decoder,
    GraphNetwork,
    GRUClassifier,
    Perceptron,
    Recommender,
    Transformer,
)
from benchmarking.built_in.stack import Burgers, Stack

__all__ = [
    "BagOfWords",
    "Burgers",
    "Decoder",
    "GRUClassifier",
    "GraphNetwork",
    "Perceptron",
    "Recommender",
    "Stack",
    "Transformer",
]
