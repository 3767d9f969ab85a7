"""Kernels as Python sees them: an address, and the C struct in which they take their arguments."""

import ctypes
import re
import struct
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from toolkit.kernels import build

Arguments = Mapping[str, Any]  # by field: a number, a list of words, or an inner struct's own
Structs = Mapping[str, Mapping[str, str]]  # by name, each struct's fields and their C types


class Kernel(NamedTuple):
    address: int
    arguments: str  # the name of its struct
    size: int  # of that, in words, as the C compiler has it
    structs: Structs

    def encode(self, arguments: Arguments) -> list[int]:
        """The words of the struct, less the array of open length that it may end in."""
        words = self._words(self.arguments, arguments)
        if len(words) != self.size:
            raise TypeError(f"{self.arguments} has {self.size} words, got {len(words)}")
        return words

    def _words(self, name: str, arguments: Arguments) -> list[int]:
        fields, words = self.structs[name], list[int]()
        if arguments.keys() != fields.keys():
            raise TypeError(f"{name} has the fields {[*fields]}, got {[*arguments]}")
        for field, c_type in fields.items():
            value = arguments[field]
            if c_type == "double":
                words += struct.unpack("q", struct.pack("d", value))
            elif isinstance(value, dict):
                words += self._words(c_type, value)
            else:
                words += value if isinstance(value, (list, tuple)) else [value]
        return words


def _structs(source: str) -> Structs:
    """Reads declarations of the form ``typedef struct { i64 a, b[3]; double c; } name;``."""
    found: dict[str, dict[str, str]] = {}
    code = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    for body, name in re.findall(r"typedef struct {([^{}]*)} (\w+);", code):
        found[name] = {}
        for c_type, fields in re.findall(r"(\w+) ([^;]*);", body):
            sized = [field for field in fields.split(",") if not field.endswith("[]")]
            found[name] |= {field.partition("[")[0].strip(): c_type for field in sized}
    return found


def kernel_in(source: str, name: str) -> Kernel:
    library = build.load(source)
    arguments = ctypes.c_char_p.in_dll(library, f"{name}_arguments").value or b""
    size = ctypes.c_int64.in_dll(library, f"{name}_words").value
    return Kernel(build.address(source, name), arguments.decode(), size, _structs(source))


@cache
def kernel(file: str, name: str, dtype: str = "float32", **macros: str) -> Kernel:
    """One of the kernels in the folder c."""
    return kernel_in(build.source_of(file, dtype, **macros), name)
