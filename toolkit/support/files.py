"""Replacing a file so that a crash or a full disk leaves either the old one or the new."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


_REFUSALS = {errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EBADF}


@contextmanager
def _where_supported() -> Iterator[None]:
    """Around what some file systems refuse, as Windows shares do modes. A fault is still raised."""
    try:
        yield
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise


def _claim(partial: Path) -> BinaryIO:
    """Opens a file that no other writer has open. What a killed one left behind is reused."""
    while True:
        file = open(partial, "ab", buffering=0)  # noqa: SIM115
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), partial.stat()):
                return file
        file.close()  # another writer has moved it into place meanwhile


def _paths(path: PathLike) -> tuple[Path, Path]:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file; name a file to write")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target, target.with_name(f".{target.name}.partial")


def check_writable(path: PathLike) -> None:
    _, partial = _paths(path)
    with _claim(partial):
        partial.unlink()


def write(path: PathLike, content: bytes) -> None:
    """Writes and syncs a file, and makes its folder if need be."""
    target, partial = _paths(path)
    with _claim(partial) as file:
        try:
            file.truncate(0)
            left = memoryview(content)
            while left:
                left = left[file.write(left) :]
            with suppress(FileNotFoundError), _where_supported():
                shutil.copymode(target, partial)
            with _where_supported():
                os.fsync(file.fileno())
        except BaseException as error:
            partial.unlink()
            if isinstance(error, OSError):
                error.filename = str(path)
            raise
        partial.replace(target)
    with _where_supported():
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
