"""The built-in losses."""

from toolkit.losses.binary import BCE, BCEWithLogits
from toolkit.losses.classification import NLL, CrossEntropy, Hinge
from toolkit.losses.combined import Masked, Weighted, WeightedSum
from toolkit.losses.ctc import CTC
from toolkit.losses.likelihood import GaussianNLL, KLDiv, PoissonNLL
from toolkit.losses.metric import CosineEmbedding, MarginRanking, TripletMargin
from toolkit.losses.penalty import L1Penalty, L2Penalty
from toolkit.losses.regression import L1, MSE, Huber, SmoothL1
from toolkit.modules.meaning import Meaning
from toolkit.support import habits

__all__ = [
    "BCE",
    "CTC",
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
    "MarginRanking",
    "Masked",
    "Meaning",
    "PoissonNLL",
    "SmoothL1",
    "TripletMargin",
    "Weighted",
    "WeightedSum",
]

__getattr__ = habits.missing_names(
    __name__,
    __all__,
    {f"{name}Loss": f"write {name}" for name in __all__} | {"MultiMarginLoss": "write Hinge"},
)
