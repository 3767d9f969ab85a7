"""Compiles C sources for this machine's CPU, and keeps the libraries on disk."""

import atexit
import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from pytensor import config

SOURCES = Path(__file__).parent / "c"
REAL_DTYPES = ("float32", "float64")
C_TYPES = {
    "bool": "uint8_t",
    "float32": "float",
    "float64": "double",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}

# No flag here lets the compiler assume that NaN is absent, or reorder sums.
_FLAGS = (
    *("-std=gnu11", "-O3", "-shared", "-fPIC", "-pthread", "-fwrapv", "-fno-strict-aliasing"),
    *("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast"),
    *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()),  # for interpreter.h
)
_DIGEST_BYTES = 32

# In a source with this line, every product is rounded before it is added. GCC needs a flag for it.
UNFUSED = "#pragma STDC FP_CONTRACT OFF"


_NO_COMPILER = (
    "To get the speed you need a C compiler: install one (`apt install build-essential`, "
    "`xcode-select --install`, `conda install cxx-compiler`) or name it in $CC."
)


class BuildError(RuntimeError):
    """There is no C compiler, it failed, or what it made cannot be run."""


@cache
def _command() -> tuple[str, ...]:
    """The compiler, after any launcher such as ccache, and its flags. Those in ``$CC`` win."""
    chosen = shlex.split(os.environ.get("CC", ""))
    words = list(takewhile(lambda word: not word.startswith("-"), chosen))
    names = words[:1] or ["cc", "gcc", "clang"]
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        raise BuildError(f"no C compiler was found (looked for {', '.join(names)}). {_NO_COMPILER}")
    intel = platform.machine().lower() in ("x86_64", "amd64")
    target = ("-march=native", "-mprefer-vector-width=512") if intel else ("-mcpu=native",)
    return (program, *words[1:], *_FLAGS, *target, *chosen[len(words) :])


def _cpu() -> str:
    """What tells this CPU from others that share the home directory, as a cluster's nodes do."""
    try:
        with open("/proc/cpuinfo") as info:
            first = info.read(1 << 13).split("\n\n")[0].splitlines()
    except OSError:
        return platform.node() + platform.machine()
    return "".join(line for line in first if line.startswith(("flags", "Features", "CPU part")))


@cache
def _environment() -> bytes:
    """All that shapes a library besides its own source."""
    headers = [path.read_text() for path in sorted(SOURCES.glob("*.h"))]
    programs = map(
        os.stat, filter(None, map(shutil.which, _command()[: _command().index(_FLAGS[0])]))
    )
    facts = (_command(), [(x.st_size, x.st_mtime) for x in programs], _cpu(), headers)
    return hashlib.sha256(repr(facts).encode()).digest()


def _directory() -> Path:
    return Path(config.base_compiledir) / "toolkit"


def _may_run_from(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return not os.statvfs(existing).f_flag & getattr(os, "ST_NOEXEC", 0)


@cache
def writable_directory() -> Path:
    """The cache directory, or a temporary one where that is read-only or mounted noexec."""
    with suppress(OSError):
        _directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_directory()).close()
        if _may_run_from(_directory()):
            return _directory()
    path, owner = tempfile.mkdtemp(prefix="toolkit-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(path, True) if os.getpid() == owner else None)
    return Path(path)


def _is_whole(path: Path) -> bool:
    """Whether a library ends in its own checksum. Loading a truncated one can kill the process."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _compile(source: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        built = Path(scratch) / path.name
        command = [*_command(), f"-I{SOURCES}", "-x", "c", "-", "-o", str(built), "-lm"]
        command += ["-ffp-contract=off"] * (UNFUSED in source)
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        if result.returncode or not built.exists():
            raise BuildError(
                f"{command[0]} failed: {result.stderr.strip()[-2000:]}\n{_NO_COMPILER}"
            )
        content = built.read_bytes()
        built.write_bytes(content + hashlib.sha256(content).digest())
        built.replace(path)  # atomic, so that concurrent builders need no lock


def _ensure_built(source: str) -> Path:
    name = hashlib.sha256(_environment() + source.encode()).hexdigest()[:32] + ".so"
    if _is_whole(_directory() / name) and _may_run_from(_directory()):
        return _directory() / name
    path = writable_directory() / name
    if not _may_run_from(path.parent):
        raise BuildError(
            f"{_directory()} is read-only or mounted noexec, and {path.parent.parent} is mounted "
            "noexec. Name a folder whose files may be run, with PYTENSOR_FLAGS=base_compiledir=..."
        )
    if not _is_whole(path):
        _compile(source, path)
    return path


_loaded: dict[str, ctypes.PyDLL] = {}
_expected: dict[str, int] = {}  # sources, and how many compilers may run at once for each


def expect(sources: Iterable[str], jobs: int) -> None:
    """Has the next `load` of a new source build these as well, side by side."""
    _expected.update((source, jobs) for source in sources if source not in _loaded)


def load(source: str) -> ctypes.PyDLL:
    """The library for a C source, built if the cache lacks it. Calls to it hold the GIL."""
    if source not in _loaded:
        jobs = max(_expected.values(), default=1)
        sources = sorted({source, *_expected}, key=len, reverse=True)  # the slow ones first
        _expected.clear()
        writable_directory()  # chosen once, before the threads ask
        with ThreadPoolExecutor(jobs) as builders:
            paths = list((builders.map if sources[1:] else map)(_ensure_built, sources))
        _loaded.update(zip(sources, map(ctypes.PyDLL, map(str, paths)), strict=True))
    return _loaded[source]


@cache
def source_of(file: str, dtype: str = "float32", **macros: str) -> str:
    """A bundled C file, in which ``item`` stands for `dtype`, as does ``real`` for floats."""
    macros |= {"ITEM": C_TYPES[dtype], "REAL_BYTES": "8" if dtype == "float64" else "4"}
    definitions = "".join(f"#define {name} {text}\n" for name, text in macros.items())
    return definitions + (SOURCES / f"{file}.c").read_text()


def address(source: str, symbol: str) -> int:
    """Where a function of a C source lies in memory."""
    return ctypes.cast(getattr(load(source), symbol), ctypes.c_void_p).value or 0
