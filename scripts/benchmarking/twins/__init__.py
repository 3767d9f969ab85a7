"""The models in PyTorch, with its own layers and fused functions where it has them.

Each that trains has a `loss`, which takes a batch.
"""

from benchmarking.twins.models import (
    Contrastive,
    CRFTagger,
    Decoder,
    Diffusion,
    Flow,
    GraphAttentionNetwork,
    GraphNetwork,
    MixtureOfExperts,
    Recommender,
    Transformer,
)
from benchmarking.twins.stack import Burgers, Stack

__all__ = [
    "Burgers",
    "CRFTagger",
    "Contrastive",
    "Decoder",
    "Diffusion",
    "Flow",
    "GraphAttentionNetwork",
    "GraphNetwork",
    "MixtureOfExperts",
    "Recommender",
    "Stack",
    "Transformer",
]
