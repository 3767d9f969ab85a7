"""What the readers of the data sets share. No pickle is run, and no archive is unpacked."""

import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from toolkit.compat import unpickling


@contextmanager
def expecting(path: str, what: str) -> Iterator[None]:
    """Names the file in the errors that other content causes."""
    try:
        yield
    except (KeyError, TypeError, ValueError, EOFError, tarfile.TarError, zlib.error) as error:
        raise ValueError(f"{path} does not hold {what}: {error!r}") from error


def members(path: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file in a tar archive, in one pass."""
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file.read()


def pickles(path: str, folder: str, names: list[str]) -> list[Any]:
    """The contents of some pickles in a folder of a tar archive."""
    wanted, found = [f"{folder}/{name}" for name in names], {}
    with TemporaryDirectory() as scratch:
        for name, content in members(path):
            if name in wanted:
                (copy := Path(scratch, Path(name).name)).write_bytes(content)
                found[name] = unpickling.read(copy)
    return [found[name] for name in wanted]


def matlab(path: str) -> Any:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return loadmat(path)
    except (MatReadError, IndexError) as error:
        raise ValueError(error) from None


def unit_range(pixels: Any) -> np.ndarray:
    result = np.array(pixels, "float32")
    result /= 255
    return result


def encoder(names: Any) -> Any:
    """A fitted `LabelEncoder` or, without scikit-learn, an array of the names."""
    try:
        from sklearn.preprocessing import LabelEncoder
    except ImportError:
        return np.array(names)
    fitted = LabelEncoder()
    fitted.classes_ = np.array(names)
    return fitted
