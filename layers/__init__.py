"""The built-in layers. Names, arguments and state-dict keys follow PyTorch."""

from toolkit.layers.activation import ReLU, Sigmoid, Tanh
from toolkit.layers.conv import Conv2d
from toolkit.layers.dropout import Dropout
from toolkit.layers.linear import Linear
from toolkit.layers.normalization import BatchNorm
from toolkit.layers.pooling import AvgPool2d, MaxPool2d
from toolkit.layers.structure import Flatten, Identity, Sequential

__all__ = [
    "AvgPool2d",
    "BatchNorm",
    "Conv2d",
    "Dropout",
    "Flatten",
    "Identity",
    "Linear",
    "MaxPool2d",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
]
