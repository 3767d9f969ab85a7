"""Telling the user's code from that of libraries, on the stack."""

import sys
from functools import lru_cache
from types import FrameType

LIBRARIES = frozenset({"toolkit", "pytensor", "numpy", *sys.stdlib_module_names})

Line = tuple[str, int]  # a file, and a line in it


@lru_cache(maxsize=4096)
def is_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__", ""))


def users_line(frame: FrameType | None, within: str) -> Line | None:
    """The innermost line of the user's on the stack, short of a frame of the module `within`."""
    while frame and (module := frame.f_globals.get("__name__", "")) != within:
        if not is_library(module):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None
