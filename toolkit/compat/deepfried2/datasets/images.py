"""Reading and resizing images of shape (height, width, channels), with Pillow."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from toolkit.support import arguments
from toolkit.support.extras import need


def imread(fname: Any, dtype: DTypeLike = np.float32) -> np.ndarray:
    with need("PIL.Image", "pretrained").open(fname) as image:
        return np.array(image, dtype)


def imresize(im: np.ndarray, h: int, w: int) -> np.ndarray:
    """Bilinear, and in floating point, so that the values may have any range."""
    if im.shape[:2] == (h, w):
        return im
    pillow = need("PIL.Image", "pretrained")
    planes = [
        pillow.fromarray(np.ascontiguousarray(plane, "float32")).resize((w, h), pillow.BILINEAR)
        for plane in np.moveaxis(np.atleast_3d(im), -1, 0)
    ]
    result = np.dstack(planes).reshape(h, w, *im.shape[2:])
    return (result if im.dtype.kind == "f" else result.round()).astype(im.dtype)


def imresizecrop(img: np.ndarray, size: int) -> np.ndarray:
    """Scales the shorter side to `size`, and trims both ends of the longer one alike. If the
    excess is odd, that side keeps one pixel more."""
    size, shorter = arguments.whole("imresizecrop", "size", size), min(img.shape[:2])
    h, w = (n * size // shorter for n in img.shape[:2])
    top, left = (h - size) // 2, (w - size) // 2
    return imresize(img, h, w)[top : h - top, left : w - left]
