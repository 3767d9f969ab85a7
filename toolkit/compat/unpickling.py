"""Reads pickles of arrays without running them.

Not even NumPy's own classes are handed to a pickle, since those can be given a dtype that turns
bytes into pointers. It fills in stand-ins, and the arrays are made afterwards from checked parts.
"""

import gzip
import math
import pickle
import re
from collections import OrderedDict
from typing import IO, Any

import numpy as np

from toolkit.data import arrays
from toolkit.support.files import PathLike


def _bytes(data: Any, encoding: str = "latin1") -> bytes:
    """Python 2's strings arrive as text, and so do Python 3's bytes in old protocols."""
    if encoding != "latin1" or not isinstance(data, str | bytes | bytearray):
        raise ValueError("an array's data is not a string of bytes")
    return data.encode("latin1") if isinstance(data, str) else bytes(data)


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code, self.order = code, "="

    def __setstate__(self, state: Any) -> None:
        self.order = state[1]

    def real(self) -> np.dtype[Any]:
        if not re.fullmatch(r"[<>=|][fiubSUO]\d*", name := f"{self.order}{self.code}"):
            raise ValueError(f"it holds an array of the unsupported dtype {self.code}")
        return np.dtype("O" if "O" in name else name)


class _Array:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.shape, self.dtype, self.is_fortran, self.data = state[-4:]


def _from_buffer(data: Any, dtype: _Dtype, shape: Any = (), order: str = "C") -> _Array:
    (array := _Array()).__setstate__((shape, dtype, order == "F", data))
    return array


_ADMITTED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _from_buffer(data, dtype),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): _bytes,
    **{(module, "bytes"): lambda: b"" for module in ("builtins", "__builtin__")},
    **{(module, "list"): list for module in ("builtins", "__builtin__")},
}


class _Source:
    """A file that allocates no more than it holds, whatever length a damaged pickle asks for."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.readline = file, file.readline

    def read(self, size: int) -> bytes:
        if size <= arrays.PIECE:
            return self.file.read(size)
        return bytes(arrays.read_up_to(self.file, size))


def _load_bytearray(unpickler: Any) -> None:
    """Python's own handler allocates first, and reads then."""
    unpickler.append(unpickler.read(int.from_bytes(unpickler.read(8), "little")))


class _Unpickler(pickle._Unpickler):  # the one in C allocates whatever a damaged file asks for
    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: _load_bytearray}

    def find_class(self, module: str, name: str) -> Any:
        admitted = _ADMITTED.get((module.replace("numpy._core", "numpy.core"), name))
        if admitted is None:
            raise ValueError(
                f"it names {module}.{name}, and only arrays, numbers and plain containers are "
                "admitted; nothing in it was run"
            )
        return lambda *parts: admitted(*parts)  # a fresh object, so that none of ours is altered


def _built(value: Any, done: dict[int, Any]) -> Any:
    """Real arrays for the stand-ins. An array of objects becomes nested lists."""
    if id(value) in done:
        return done[id(value)]
    result = value
    if isinstance(value, dict):
        result = {key: _built(item, done) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        result = [_built(item, done) for item in value]
    elif isinstance(value, _Array) and value.dtype.real().hasobject:
        if len(value.data) != math.prod(value.shape):
            raise ValueError(f"an array's data does not match its shape {value.shape}")
        items = np.fromiter(_built(value.data, done), object, len(value.data))
        result = items.reshape(value.shape).tolist() if items.size else []
    elif isinstance(value, _Array):
        flat = np.frombuffer(_bytes(value.data), value.dtype.real())
        result = flat.reshape(value.shape, order="F" if value.is_fortran else "C")
    done[id(value)] = result
    return result


def _unpickle(file: Any) -> Any:
    try:
        return _built(_Unpickler(_Source(file), encoding="latin1").load(), {})
    except (OSError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"it is damaged, or no file of weights ({cause:.300})") from None


def _npy(file: IO[bytes]) -> Any:
    if (header := arrays.npy_header(file)).dtype.hasobject:
        return _unpickle(file)
    arrays.check_claim(header.nbytes, arrays.MAX_BYTES)
    return arrays.read_body(file, header)


def read(path: PathLike) -> Any:
    """What `np.save` or `pickle` (gzipped or not) wrote; or of `np.savez`, a dict."""
    with open(path, "rb") as file, arrays.reading(path):
        start = file.peek(6)
        if start.startswith(b"PK"):
            return {name: _npy(member) for name, member, _ in arrays.npz_members(path)}
        if start.startswith(b"\x93NUMPY"):
            return _npy(file)
        return _unpickle(gzip.open(file) if start.startswith(b"\x1f\x8b") else file)
