"""The Numba and C backends: the kernels, and PyTensor for whatever has none."""

from collections.abc import Sequence
from importlib import import_module

import pytensor

from toolkit.backends.base import Executable, Runner, arrays_of
from toolkit.backends.definitions import DefinitionExecutable
from toolkit.backends.linking import link, require_numba, warn_once
from toolkit.backends.native.schedule import Schedule, passes_through_stages
from toolkit.backends.native.stage import Stage
from toolkit.backends.packing import MOST_OUTPUTS, Packing
from toolkit.compiler.folding import fold_scales
from toolkit.compiler.options import Options
from toolkit.compiler.program import Program
from toolkit.graph.nodes import Symbol, leaves_of, nodes_of
from toolkit.graph.storage import version_of
from toolkit.kernels import runtime


def _linker(backend: str, results: Sequence[Symbol]) -> str:
    """C starts sooner on a lone stage, and Numba on other ops, for which C builds a module each."""
    if backend != "numba" and [type(node.op) for node in nodes_of(results)] == [Stage]:
        return "c|py"
    if backend == "c":
        if pytensor.config.cxx:
            return "c"
        warn_once(
            "the C backend needs a C++ compiler and PyTensor has none, so Numba is used; "
            "install g++"
        )
    require_numba()
    import_module("toolkit.backends.native.numba_binding")  # Numba is slow to import
    return "numba"


class KernelExecutable:
    """Runs on the kernels, which also write the updates."""

    def __init__(self, program: Program, options: Options) -> None:
        outputs = fold_scales(program.outputs, program.steady)
        is_packed = len(outputs) > MOST_OUTPUTS and all(map(passes_through_stages, outputs))
        self._packing = Packing(outputs) if is_packed else None
        outputs = self._packing.outputs if self._packing else outputs
        self._schedule = schedule = Schedule(
            program.data,
            program.state,
            outputs,
            program.updates,
            options.meter,
            steady=program.steady,
            precision=options.precision,
        )
        read = set(leaves_of(schedule.results))
        self._exposed = [i for i, x in enumerate(program.state) if x in read]
        inputs = [
            schedule.frame,
            *program.data,
            *program.objects,
            *(x for x in program.state if x in read),
        ]
        linker = _linker(options.backend, schedule.results)
        self._function, self._constants = link(inputs, schedule.results, linker)

    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner:
        state = arrays_of(variables)
        frame = self._schedule.bind(state, threads, [*map(version_of, variables)])
        after = (*(state[i] for i in self._exposed), *self._constants)
        linked, packing = self._function, self._packing
        function = (lambda *inputs: packing.unpack(linked(*inputs))) if packing else linked
        return Runner(function, (frame.address,), after, frame.abandon, state)


def compile(program: Program, options: Options) -> Executable:  # noqa: A001
    if problem := runtime.build_problem():
        warn_once(
            "toolkit runs without its kernels, so it compiles and steps much more slowly: "
            f"{problem}"
        )
        return DefinitionExecutable(program, "numba")
    return KernelExecutable(program, options)
