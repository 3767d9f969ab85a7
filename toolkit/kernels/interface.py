"""Kernels as Python sees them: an address, and the C struct in which they take their arguments."""

import ctypes
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from toolkit.kernels import build

Arguments = Mapping[str, Any]  # by field: a number, some words, a Function, or an inner struct
Structs = Mapping[str, Mapping[str, str]]  # by name, each struct's fields and their C types


@dataclass(frozen=True)
class Function:
    """One in a C source, which is not built until the address is asked for."""

    source: str
    name: str

    @cached_property
    def address(self) -> int:
        return build.address(self.source, self.name)


class Kernel(Function):
    @cached_property
    def _struct(self) -> tuple[str, int]:
        """The name of that of its arguments, and its size in words as the C compiler has it."""
        library = build.load(self.source)
        name = ctypes.c_char_p.in_dll(library, f"{self.name}_arguments").value or b""
        return name.decode(), ctypes.c_int64.in_dll(library, f"{self.name}_words").value

    def encode(self, arguments: Arguments) -> list[int]:
        """The words of the struct, less the array of open length that it may end in."""
        name, size = self._struct
        words = self._words(name, arguments)
        if len(words) != size:
            raise TypeError(f"{name} has {size} words, got {len(words)}")
        return words

    def _words(self, name: str, arguments: Arguments) -> list[int]:
        fields, words = _structs(self.source)[name], list[int]()
        if arguments.keys() != fields.keys():
            raise TypeError(f"{name} has the fields {[*fields]}, got {[*arguments]}")
        for field, c_type in fields.items():
            value = arguments[field]
            if c_type == "double":
                words += struct.unpack("q", struct.pack("d", value))
            elif isinstance(value, dict):
                words += self._words(c_type, value)
            elif isinstance(value, Function):
                words.append(value.address)
            else:
                words += value if isinstance(value, (list, tuple)) else [value]
        return words


@cache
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


@cache
def kernel_in(source: str, name: str) -> Kernel:
    return Kernel(source, name)


@cache
def kernel(file: str, name: str, dtype: str = "float32", **macros: str) -> Kernel:
    """One of the kernels in the folder c."""
    return kernel_in(build.source_of(file, dtype, **macros), name)
