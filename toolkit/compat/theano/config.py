"""``theano.config``, from ``.theanorc`` and ``THEANO_FLAGS``."""

import configparser
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytensor

from toolkit.support import arguments

# The flags that shape a graph. They are PyTensor's own, which its constructors read.
SHARED = ("floatX", "cast_policy", "on_unused_input", "warn_float64")

# The others can be read and set, and do nothing.
DEFAULTS = {
    "allow_gc": True,
    "base_compiledir": str(pytensor.config.base_compiledir),
    "compiledir": str(pytensor.config.base_compiledir),
    "compute_test_value": "off",
    "cxx": "",
    "device": "cpu",
    "exception_verbosity": "low",
    "force_device": False,
    "int_division": "int",
    "linker": "cvm",
    "mode": "Mode",
    "openmp": False,
    "optimizer": "fast_run",
    "optimizer_excluding": "",
    "optimizer_including": "",
    "profile": False,
}
SECTIONS = (
    *("blas", "cmodule", "cuda", "dnn", "experimental", "gcc", "gpuarray", "lib", "nvcc"),
    *("profiling", "scan", "tensor", "traceback", "warn", "NanGuardMode", "DebugMode"),
)


class Section:
    """Flags that steered Theano's compiler. One that nobody has set is empty."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return ""


class Config:
    def __init__(self) -> None:
        vars(self).update(DEFAULTS, **{name: Section() for name in SECTIONS})

    def __getattr__(self, name: str) -> Any:
        if name not in SHARED:
            raise AttributeError(f"theano.config.{name} is not provided by the toolkit")
        return getattr(pytensor.config, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SHARED:
            setattr(pytensor.config, name, value)
        elif name == "device" and value != "cpu":
            arguments.warn(f"theano: device={value} is ignored; the program runs on the CPU")
        else:
            vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        """For `mock.patch`, which sets the old value once it has deleted its own."""
        if name not in SHARED:
            del vars(self)[name]

    def __str__(self) -> str:
        return "\n".join(f"{name}: {getattr(self, name)}" for name in (*SHARED, *DEFAULTS))


config: Any = Config()


def _place(flag: str) -> tuple[Any, str]:
    section, dot, name = flag.partition(".")
    return (vars(config).setdefault(section, Section()), name) if dot else (config, flag)


@contextmanager
def change_flags(flags: Any = (), **more: Any) -> Iterator[None]:
    given = {_place(flag): value for flag, value in dict(flags, **more).items()}
    before = {place: getattr(*place) for place in given}
    try:
        for place, value in given.items():
            setattr(*place, value)
        yield
    finally:
        for place, value in before.items():
            setattr(*place, value)


def read_flags() -> None:
    parser = configparser.RawConfigParser()
    parser.optionxform = str  # type: ignore[assignment]
    paths = os.environ.get("THEANORC", "~/.theanorc").split(os.pathsep)
    parser.read(map(os.path.expanduser, paths), "utf-8-sig")
    flags = {
        name if section == "global" else f"{section}.{name}": value
        for section in parser.sections()
        for name, value in parser[section].items()
    }
    words = shlex.shlex(os.environ.get("THEANO_FLAGS", ""), posix=True)
    words.whitespace, words.whitespace_split = ",", True
    for word in filter(str.strip, words):
        name, is_set, value = word.partition("=")
        if not is_set:
            raise ValueError(f"THEANO_FLAGS: expected name=value, got {word!r}")
        flags[name.strip()] = value.strip()
    for flag, value in flags.items():
        setattr(*_place(flag), {"True": True, "False": False}.get(value, value))
