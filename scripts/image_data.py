"""The data sets of train.py, as ``(images, labels)`` pairs for training and testing."""

import gzip
import hashlib
import urllib.request
import zlib
from pathlib import Path

import numpy as np

import toolkit as tk

Split = tuple[np.ndarray, np.ndarray]

# Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research, MIT licence).
FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
FASHION_SHA256 = {  # of the unzipped files, since mirrors compress them differently
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
DOWNLOAD_FOLDER = Path.home() / ".cache" / "pytensor-toolkit" / "fashion-mnist"


class DataError(Exception):
    """The data is missing or damaged."""


def digits() -> tuple[Split, Split]:
    """Alpaydin and Kaynak's 8x8 digits, as scikit-learn ships them; every fifth is held out."""
    from sklearn.datasets import load_digits

    data = load_digits()
    images, is_test = data.images[:, None], np.arange(len(data.target)) % 5 == 0
    return (images[~is_test], data.target[~is_test]), (images[is_test], data.target[is_test])


def _read(path: Path) -> np.ndarray:
    try:
        return tk.data.read_idx(path)
    except (OSError, ValueError) as error:
        raise DataError(str(error)) from None


def _find(folder: Path, name: str) -> Path | None:
    return next(filter(Path.is_file, (folder / f"{name}.gz", folder / name)), None)


def download(folder: Path, url: str = FASHION_URL) -> None:
    """Fetches the files that `folder` lacks. One is kept only if its checksum is right."""
    for name, checksum in FASHION_SHA256.items():
        if _find(folder, name):
            continue
        try:
            with urllib.request.urlopen(f"{url}/{name}.gz", timeout=60) as response:
                content = response.read()
            if hashlib.sha256(gzip.decompress(content)).hexdigest() != checksum:
                raise DataError(f"{url}/{name}.gz has the wrong checksum, and was not kept")
            folder.mkdir(parents=True, exist_ok=True)
            partial = folder / f"{name}.partial"
            partial.write_bytes(content)
            partial.replace(folder / f"{name}.gz")
        except (OSError, EOFError, zlib.error) as error:
            raise DataError(f"cannot download {url}/{name}.gz to {folder}: {error}") from None


def fashion_mnist(folder: Path | None, may_download: bool) -> tuple[Split, Split]:
    candidates = [folder] if folder else [DEBIAN_FOLDER, DOWNLOAD_FOLDER]
    found = next((f for f in candidates if all(_find(f, name) for name in FASHION_SHA256)), None)
    if not found and not may_download:
        raise DataError(
            f"Fashion-MNIST ({', '.join(FASHION_SHA256)}, gzipped or not) is not in "
            f"{' or '.join(map(str, candidates))}. Give its folder with --data-dir, run "
            "`apt install dataset-fashion-mnist`, or allow a download with --download."
        )
    if not found:
        download(found := candidates[-1])
    paths = [_find(found, name) or found / name for name in FASHION_SHA256]
    return _split(*paths[:2]), _split(*paths[2:])


def _split(images_path: Path, labels_path: Path) -> Split:
    images, labels = _read(images_path), _read(labels_path)
    if images.shape[1:] != (28, 28) or labels.shape != images.shape[:1] or len(labels) < 2:
        raise DataError(
            f"expected 28x28 images in {images_path} and a label for each in {labels_path}, "
            f"got shapes {images.shape} and {labels.shape}"
        )
    return images[:, None], labels
