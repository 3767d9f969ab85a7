"""Links programs with PyTensor's Numba, C or Python backend, and runs them on a model's arrays."""

import pickletools
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import repeat
from operator import setitem
from typing import Any, NamedTuple, Protocol

import numpy as np
import pytensor
from filelock import FileLock
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant

from toolkit.backends.native.schedule import Schedule
from toolkit.compiler.options import Options
from toolkit.compiler.program import Program
from toolkit.graph import internals
from toolkit.graph.nodes import Symbol, is_tensor, leaves_of, rebuild
from toolkit.kernels import build, runtime
from toolkit.ops.base import interpretable
from toolkit.support import arguments

# Larger constants become arguments: Numba would embed them, or else give up its disk cache.
LARGEST_EMBEDDED_BYTES = 4096

_GET_A_COMPILER = (
    "install one (`apt install build-essential`, `xcode-select --install`, "
    "`conda install cxx-compiler`) or name it in $CC"
)


@cache
def _warn_once(message: str) -> None:
    arguments.warn(message)


class Runner(NamedTuple):
    """A program tied to one model's arrays: ``function(*before, *data, *generators, *after)``."""

    function: Callable[..., Sequence[Any]]
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    abandon: Callable[[], BaseException | None]  # cleans up after a failure, and may know its cause
    arrays: Sequence[np.ndarray]  # of the state, if it is tied to them


def _arrays_of(state: Sequence[Symbol]) -> list[np.ndarray]:
    """The variables' own arrays, after making them fit for kernels to write."""
    cells = list(map(internals.storage_of, state))
    for cell in cells:
        cell[0] = np.require(cell[0], requirements=["C", "A", "W", "E"])
    return [cell[0] for cell in cells]


def _link(
    inputs: list[Symbol], outputs: list[Symbol], backend: str
) -> tuple[Callable[..., Any], list[Any]]:
    """A function of `inputs` and then some constants, and those constants."""
    large = [
        x
        for x in leaves_of(outputs)
        if isinstance(x, Constant) and is_tensor(x) and x.data.nbytes > LARGEST_EMBEDDED_BYTES
    ]
    given = {x: x.type() for x in large}
    mode = {
        "numba": Mode("numba", "fast_run"),
        "c": Mode("cvm", "fast_run").excluding("BlasOpt"),  # the kernels do the products
        "python": Mode("py", "fast_compile"),
    }[backend]

    def make() -> Any:
        results = rebuild(interpretable(outputs) if backend == "python" else outputs, given=given)
        return pytensor.function(
            [*inputs, *given.values()], results, mode, on_unused_input="ignore", trust_input=True
        )

    with internals.without_blas_advice():
        function = _compile_with_numba(make) if backend == "numba" else make()
    return function, [np.ascontiguousarray(x.data) for x in large]


def _compile_with_numba(make: Callable[[], Any]) -> Callable[..., Any]:
    import toolkit.backends.native.numba_binding  # noqa: F401  (Numba is slow to import)

    # Two processes writing one entry of Numba's cache can pair an index with the other's code.
    with FileLock(build.writable_directory() / "numba.lock"):
        try:
            return internals.numba_entry_point(make())
        except Exception as error:
            if not isinstance(error, OSError) and not _discard_damaged_cache_files():
                raise
        with suppress(Exception):
            return internals.numba_entry_point(make())
        with pytensor.config.change_flags(numba__cache=False):  # the cache is read-only
            return internals.numba_entry_point(make())


def _discard_damaged_cache_files() -> bool:
    """Whether Numba's cache held any truncated pickle. An index file is two pickles, data one."""
    found = False
    for path in internals.numba_cache_directory().glob("*.nb[ic]"):
        try:
            with path.open("rb") as file:
                for _ in range(2 if path.suffix == ".nbi" else 1):
                    deque(pickletools.genops(file), 0)
        except (ValueError, OSError):
            found = True
            with suppress(OSError):
                path.unlink()
    return found


class KernelExecutable:
    """Runs on the kernels, which also write the updates."""

    def __init__(self, program: Program, backend: str, meter: runtime.Meter | None) -> None:
        self._schedule = schedule = Schedule(
            program.data, program.state, program.outputs, program.updates, meter
        )
        read = set(leaves_of(schedule.results))
        self._exposed = [i for i, x in enumerate(program.state) if x in read]
        inputs = [
            schedule.frame,
            *program.data,
            *program.generators,
            *(x for x in program.state if x in read),
        ]
        self._function, self._constants = _link(inputs, schedule.results, backend)

    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner:
        state = _arrays_of(variables)
        frame = self._schedule.bind(state, threads)
        after = (*(state[i] for i in self._exposed), *self._constants)
        return Runner(self._function, (frame.address,), after, frame.abandon, state)


class DefinitionExecutable:
    """Runs the ops' definitions, and copies the new state in once all of it is known."""

    def __init__(self, program: Program, backend: str) -> None:
        positions = {x: i for i, x in enumerate(program.state)}
        self._written = [positions[x] for x in program.updates]
        self._returned = len(program.outputs)
        inputs = [*program.data, *program.generators, *program.state]
        self._function, self._constants = _link(
            inputs, [*program.outputs, *program.updates.values()], backend
        )

    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner:
        state = _arrays_of(variables)
        targets: list[Any] = [state[i] for i in self._written]

        def run(*inputs: Any) -> Sequence[Any]:
            with np.errstate(all="ignore"):
                results = self._function(*inputs) or ()
            values = results[self._returned :]
            for target, value in zip(targets, values, strict=True):
                if target.shape != np.shape(value):
                    raise ValueError(
                        f"cannot store shape {np.shape(value)} in shape {target.shape}"
                    )
            deque(map(setitem, targets, repeat(...), values), 0)  # all in C, so never interrupted
            return [np.array(result, order="C") for result in results[: self._returned]]

        return Runner(run, (), (*state, *self._constants), lambda: None, state)


class Executable(Protocol):
    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner: ...


def compile_program(program: Program, options: Options) -> Executable:
    backend = options.backend
    if backend == "python":
        return DefinitionExecutable(program, backend)
    if backend == "jax":
        from toolkit.backends.jax.executable import JaxExecutable  # JAX is optional

        return JaxExecutable(program)
    if problem := runtime.build_problem():
        _warn_once(
            "toolkit runs without its kernels, so it compiles and steps much more slowly: "
            f"{problem}. To get the speed you need a C compiler: {_GET_A_COMPILER}."
        )
        return DefinitionExecutable(program, "numba")
    if backend == "c" and not pytensor.config.cxx:
        _warn_once(
            "the C backend needs a C++ compiler and PyTensor has none, so Numba is used; "
            "install g++"
        )
        backend = "numba"
    return KernelExecutable(program, backend, options.meter)
