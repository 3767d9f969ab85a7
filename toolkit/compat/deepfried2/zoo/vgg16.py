"""VGG-16."""

from toolkit.compat.deepfried2.containers import Sequential
from toolkit.compat.deepfried2.zoo import vgg
from toolkit.support.files import PathLike


def model(fully_conv: bool = True) -> Sequential:
    return vgg.network(False, fully_conv)


def params(fully_conv: bool = True, fname: PathLike | None = None) -> vgg.Weights:
    return vgg.params(False, fully_conv, fname)


def pretrained(fully_conv: bool = True, fname: PathLike | None = None) -> vgg.Pretrained:
    """The model with ImageNet's weights, the mean colour, and the classes' names."""
    return vgg.pretrained(False, fully_conv, fname)
