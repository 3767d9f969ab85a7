"""The built-in losses."""

from toolkit.losses.classification import CrossEntropy
from toolkit.losses.regression import MSE

__all__ = ["MSE", "CrossEntropy"]
