"""A program as one jitted function, whose state stays on JAX's device."""

from collections.abc import Sequence
from itertools import chain, starmap
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from toolkit.backends.base import Executable, Runner, store_all
from toolkit.backends.index_checks import check_indices
from toolkit.backends.jax import forms, precision, primitives  # noqa: F401  (they register forms)
from toolkit.backends.jax.staging import Staging
from toolkit.compiler.lowering import lower
from toolkit.compiler.options import Options
from toolkit.compiler.program import Program
from toolkit.graph import internals
from toolkit.graph.loops import in_loops_too
from toolkit.graph.nodes import Symbol, rebuild
from toolkit.state.variables import State


def _precision() -> str:
    chosen: str | None = jax.config.jax_default_matmul_precision
    return chosen or "highest"


class JaxExecutable:
    """JAX compiles it anew for each set of shapes. The old state's memory is donated to the new."""

    def __init__(self, program: Program, options: Options) -> None:
        self._program, self._precision = program, options.precision
        roots = [*program.outputs, *program.updates.values()]
        self._roots = lower(rebuild(roots, in_loops_too(check_indices)))
        self._read = [x for x in program.state if x not in program.updates]
        self._jitted = jax.jit(self._function, donate_argnums=0)
        self._have_run: set[tuple[tuple[int, ...], ...]] = set()  # the shapes of data

    def _function(self, written: Any, read: Any, data: Any, keys: Any) -> list[Any]:
        """The new state, whether all checks held, and the outputs."""
        program, staging = self._program, Staging()
        symbols = [*program.updates, *self._read, *program.data, *program.objects]
        values = [*written, *read, *data, *({"jax_state": key} for key in keys)]
        token = precision.chosen.set(self._precision)
        try:
            results = staging.run(self._roots, dict(zip(symbols, values, strict=True)))
        finally:
            precision.chosen.reset(token)
        outputs, updates = results[: len(program.outputs)], results[len(program.outputs) :]
        state = []
        for old, new in zip(written, updates, strict=True):
            if np.shape(new) != old.shape:
                raise ValueError(f"cannot store shape {np.shape(new)} in shape {old.shape}")
            state.append(jnp.where(staging.is_valid, new, old))
        return [*state, staging.is_valid, *outputs]

    def bind(self, variables: Sequence[Symbol], threads: int) -> Runner:
        program, owners = self._program, dict(zip(self._program.state, variables, strict=True))
        written, read = (
            [internals.storage_of(owners[x]) for x in group]
            for group in (program.updates, self._read)
        )
        cells = [*written, *read]
        # Stock shared variables know nothing of devices, so they keep their arrays.
        on_host = [internals.storage_of(x) for x in variables if not isinstance(x, State)]
        results: list[list[Any]] = [[None] for _ in range(1 + len(program.outputs))]
        targets, count = [*written, *results], len(program.data)

        def run(*inputs: Any) -> Sequence[Any]:
            keys = [
                generator.integers(2**32, size=2, dtype="uint32") for generator in inputs[count:]
            ]
            # On recent GPUs, JAX would otherwise round the operands of products to TF32.
            with jax.enable_x64(True), jax.default_matmul_precision(_precision()):
                try:
                    for cell in cells:
                        if isinstance(cell[0], np.ndarray | np.generic):
                            cell[0] = jnp.array(cell[0])
                    call = (
                        [cell[0] for cell in written],
                        [cell[0] for cell in read],
                        inputs[:count],
                        keys,
                    )
                    if (shapes := tuple(map(np.shape, inputs[:count]))) in self._have_run:
                        # Lazily, so that no interrupt comes between the donation and the storing.
                        store_all(targets, 0, chain.from_iterable(starmap(self._jitted, [call])))
                    else:  # New code may fail on the device, which loses what was donated.
                        new = self._jitted([*map(jnp.copy, call[0])], *call[1:])
                        store_all(targets, 0, jax.block_until_ready(new))
                        self._have_run.add(shapes)
                finally:
                    for cell in on_host:
                        cell[0] = np.array(cell[0])
            is_valid, *outputs = [np.array(cell[0]) for cell in results]
            if not is_valid:
                raise ValueError("a check on the values failed")
            return outputs

        return Runner(run, (), (), lambda: None, ())


def compile(program: Program, options: Options) -> Executable:  # noqa: A001
    return JaxExecutable(program, options)
