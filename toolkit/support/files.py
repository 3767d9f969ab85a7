"""Replacing a file so that a crash or a full disk leaves either the old one or the new."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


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
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            os.fsync(file.fileno())
        except BaseException as error:
            partial.unlink()
            if isinstance(error, OSError):
                error.filename = str(path)
            raise
        partial.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
