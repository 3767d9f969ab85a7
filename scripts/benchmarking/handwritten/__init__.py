"""Models in plain PyTensor, with no built-in layer. Each is trained on its method `loss`."""

from benchmarking.handwritten.classifiers import BagOfWords, GRUClassifier, Perceptron
from benchmarking.handwritten.contrastive import Contrastive
from benchmarking.handwritten.crf import CRFTagger
from benchmarking.handwritten.diffusion import Diffusion
from benchmarking.handwritten.experts import MixtureOfExperts
from benchmarking.handwritten.flow import Flow
from benchmarking.handwritten.graph_attention import GraphAttentionNetwork
from benchmarking.handwritten.transformer import Transformer

__all__ = [
    "BagOfWords",
    "CRFTagger",
    "Contrastive",
    "Diffusion",
    "Flow",
    "GRUClassifier",
    "GraphAttentionNetwork",
    "MixtureOfExperts",
    "Perceptron",
    "Transformer",
]
