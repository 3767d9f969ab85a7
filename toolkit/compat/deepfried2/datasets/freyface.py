"""The Frey faces, from frey_rawface.mat."""

import numpy as np

from toolkit.compat.deepfried2.datasets import _reading
from toolkit.compat.deepfried2.zoo.download import download


def data() -> np.ndarray:
    """Images of 28 by 20 pixels."""
    path = download("http://www.cs.nyu.edu/~roweis/data/frey_rawface.mat")
    with _reading.expecting(path, "the Frey faces"):
        return _reading.unit_range(_reading.matlab(path)["ff"].T).reshape(-1, 28, 20)
