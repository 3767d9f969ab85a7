"""The backend without kernels: PyTensor runs each op's definition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from toolkit.backends.base import Executable, Runner, arrays_of, store_all
from toolkit.backends.linking import link
from toolkit.compiler.options import Options
from toolkit.compiler.program import Program
from toolkit.graph.nodes import Symbol, is_tensor
from toolkit.graph.storage import changing


class DefinitionExecutable:
    """Runs the ops' definitions, and copies the new state in once all of it is known."""

    def __init__(self, program: Program, linker: str) -> None:
        positions = {x: i for i, x in enumerate(program.state)}
        self._written = [positions[x] for x in program.updates]
        self._returned = len(program.outputs)
        self._are_arrays = [is_tensor(y) for y in program.outputs]
        inputs = [*program.data, *program.objects, *program.state]
        self._function, self._constants = link(
            inputs, [*program.outputs, *program.updates.values()], linker
        )

    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner:
        state = arrays_of(variables)
        targets: list[Any] = [state[i] for i in self._written]
        written = [variables[i] for i in self._written]

        def run(*inputs: Any) -> Sequence[Any]:
            with np.errstate(all="ignore"):
                results = self._function(*inputs) or ()
            values = results[self._returned :]
            for target, value in zip(targets, values, strict=True):
                if target.shape != np.shape(value):
                    raise ValueError(
                        f"cannot store shape {np.shape(value)} in shape {target.shape}"
                    )
            with changing(*written):
                store_all(targets, ..., values)
            pairs = zip(results, self._are_arrays, strict=False)
            return [np.array(y, order="C") if is_array else y for y, is_array in pairs]

        return Runner(run, (), (*state, *self._constants), lambda: None, state)


def compile(program: Program, options: Options) -> Executable:  # noqa: A001
    return DefinitionExecutable(program, "python")
