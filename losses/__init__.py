"""The built-in losses."""

from toolkit.losses.binary import BCE, BCEWithLogits
from toolkit.losses.classification import NLL, CrossEntropy, Hinge
from toolkit.losses.combined import Masked, Weighted, WeightedSum
from toolkit.losses.likelihood import GaussianNLL, KLDiv, PoissonNLL
from toolkit.losses.metric import CosineEmbedding, TripletMargin
from toolkit.losses.penalty import L1Penalty, L2Penalty
from toolkit.losses.regression import L1, MSE, Huber
from toolkit.modules.meaning import Meaning

__all__ = [
    "BCE",
    "L1",
    "MSE",
    "NLL",
    "BCEWithLogits",
    "CosineEmbedding",
    "CrossEntropy",
    "GaussianNLL",
    "Hinge",
    "Huber",
    "KLDiv",
    "L1Penalty",
    "L2Penalty",
    "Masked",
    "Meaning",
    "PoissonNLL",
    "TripletMargin",
    "Weighted",
    "WeightedSum",
]
