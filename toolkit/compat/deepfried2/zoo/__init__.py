"""DeepFried2's ready-made networks, and the cache folder in which it looks for files."""

from toolkit.compat.deepfried2.zoo import resnet, vgg, vgg16, vgg19
from toolkit.compat.deepfried2.zoo.download import download

__all__ = ["download", "resnet", "vgg", "vgg16", "vgg19"]
