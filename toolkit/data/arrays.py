"""Readers of array files, which believe no header before they have checked it."""

import errno
import gzip
import io
import lzma
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from toolkit.support.files import PathLike

MAX_BYTES = 1 << 32  # that a file may claim, unless it is mapped or the caller allows more
MOST_COMPRESSION = 1032  # that gzip can reach
PIECE = 1 << 24  # bytes read at a time

LONGEST_HEADER = 1 << 16  # bytes, of an NPY file

IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

# For each version of NPY, the format of its header's length and the header's encoding.
NPY_VERSIONS = {(1, 0): ("<H", "latin1"), (2, 0): ("<I", "latin1"), (3, 0): ("<I", "utf-8")}

_DAMAGE = (ValueError, EOFError, NotImplementedError, OverflowError, struct.error)
_BAD_COMPRESSION = (zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Names the file in every error about its content."""
    try:
        yield
    except (*_DAMAGE, *_BAD_COMPRESSION, OSError) as error:
        # gzip and bz2 raise an OSError with no number, and a damaged zip seeks before its start.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        is_ours = type(error) is ValueError
        cause = error if is_ours else f"it is damaged, or of another format ({error!r:.200})"
        raise ValueError(f"cannot read {path}: {cause}") from None
    except MemoryError:
        raise MemoryError(f"cannot read {path}: it needs more memory than is free") from None


def check_claim(claimed: int, available: int, max_bytes: float = MAX_BYTES) -> None:
    if not 0 <= claimed <= available:
        raise ValueError(f"its header claims {claimed} bytes, but it holds at most {available}")
    if claimed > max_bytes:
        raise ValueError(
            f"its header claims {claimed} bytes, above the limit of {max_bytes}; raise max_bytes, "
            "or pass mmap=True for an uncompressed file"
        )


def read_up_to(file: IO[bytes] | gzip.GzipFile, size: int) -> bytearray:
    """Like `file.read(size)`, but it takes memory only as far as there is data."""
    content = bytearray()
    while len(content) < size and (piece := file.read(min(PIECE, size - len(content)))):
        content += piece
    return content


def read_body(file: IO[bytes] | gzip.GzipFile, header: Header) -> np.ndarray:
    content = read_up_to(file, header.nbytes + 1)
    if len(content) != header.nbytes:
        raise ValueError(f"its length does not match the shape {header.shape} in its header")
    array = np.ndarray(header.shape, header.dtype, content, order=header.order)
    return array.astype(header.dtype.newbyteorder("="), copy=False)


def _body(file: IO[bytes], header: Header, mmap: bool, max_bytes: float) -> np.ndarray:
    left = os.fstat(file.fileno()).st_size - file.tell()
    check_claim(header.nbytes, left, math.inf if mmap else max_bytes)
    if mmap and header.nbytes == left > 0:
        return np.memmap(file, header.dtype, "r", file.tell(), header.shape, header.order)
    return read_body(file, header)


def _idx_header(file: IO[bytes] | gzip.GzipFile) -> Header:
    zero, code, rank = struct.unpack(">HBB", file.read(4).ljust(4, b"\xff"))
    if zero or code not in IDX_DTYPES:
        raise ValueError("it is not an IDX file")
    return Header(struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(IDX_DTYPES[code]))


def npy_header(file: IO[bytes]) -> Header:
    if (version := np.lib.format.read_magic(file)) not in NPY_VERSIONS:
        raise ValueError(f"it is in the unknown NPY version {version[0]}.{version[1]}")
    size, encoding = NPY_VERSIONS[version]
    (length,) = struct.unpack(size, file.read(struct.calcsize(size)))
    if length > LONGEST_HEADER:
        raise ValueError(f"its header has {length} bytes, above the limit of {LONGEST_HEADER}")
    # NumPy has no public reader for version 3, which is version 2 but for the encoding.
    text = file.read(length).decode(encoding).encode("ascii", "backslashreplace")
    try:
        second = io.BytesIO(struct.pack("<I", len(text)) + text)
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(second, len(text))
    except Exception as error:  # it is parsed as Python, which can fail in any way
        raise ValueError(f"its header is damaged ({error})") from None
    if any(isinstance(n, bool) or n < 0 for n in shape):
        raise ValueError(f"its header has the impossible shape {shape}")
    return Header(shape, dtype, "F" if is_fortran else "C")


def _plain_header(file: IO[bytes]) -> Header:
    if (header := npy_header(file)).dtype.hasobject:
        raise ValueError("it holds pickled Python objects; save plain arrays instead")
    return header


def read_idx(path: PathLike, *, mmap: bool = False, max_bytes: int = MAX_BYTES) -> np.ndarray:
    """Returns the array in an IDX file, the format of MNIST, which may be gzipped.

    With `mmap` the array stays on disk, which needs a file that is not compressed. Otherwise an
    array of more than `max_bytes` is refused.
    """
    with open(path, "rb") as file, reading(path):
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return _body(file, _idx_header(file), mmap, max_bytes)
        if mmap:
            raise ValueError("a compressed file cannot be mapped; unzip it first")
        with gzip.GzipFile(fileobj=file) as unzipped:
            header = _idx_header(unzipped)
            check_claim(header.nbytes, MOST_COMPRESSION * os.path.getsize(path), max_bytes)
            return read_body(unzipped, header)


def read_npy(path: PathLike, *, mmap: bool = False, max_bytes: int = MAX_BYTES) -> np.ndarray:
    """Returns the array in a file that `numpy.save` wrote. It never unpickles objects.

    With `mmap` the array stays on disk. Otherwise an array of more than `max_bytes` is refused.
    """
    with open(path, "rb") as file, reading(path):
        return _body(file, _plain_header(file), mmap, max_bytes)


def npz_members(path: PathLike, max_bytes: int = MAX_BYTES) -> Iterator[tuple[str, IO[bytes], int]]:
    """The name, the open file and the size of each array."""
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        claimed = sum(member.file_size for member in members)
        check_claim(claimed, MOST_COMPRESSION * os.path.getsize(path), max_bytes)
        for member in members:
            if member.flag_bits & 1:
                raise ValueError(f"its member {member.filename} is encrypted")
            with archive.open(member) as file:
                yield member.filename.removesuffix(".npy"), file, member.file_size


def read_npz(path: PathLike, *, max_bytes: int = MAX_BYTES) -> dict[str, np.ndarray]:
    """Returns a dict of the arrays in a file that `numpy.savez` wrote.

    It never unpickles objects, and refuses arrays of more than `max_bytes` in all.
    """
    arrays = {}
    with reading(path):
        for name, file, size in npz_members(path, max_bytes):
            header = _plain_header(file)
            check_claim(header.nbytes, size, max_bytes)
            arrays[name] = read_body(file, header)
    return arrays
