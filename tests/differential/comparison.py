"""Runs one program on the reference and on the toolkit, and says where they differ."""

import re
import traceback
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

import toolkit as tk

from . import bounds, reference, tape
from .cases import AXES, INDICES
from .programs import MOST_ENTRIES, as_arrays, draw_program
from .tape import RefusedError, UndecidedError
from .vocabulary import PRELUDE

PARTS = ["shape", "value", "gradient", "second derivative"]
NOISE = [0, 0, 32, 256]  # in units of eps: what may be left where a derivative's terms cancel
NARROW = 1e-3  # a number counts as compared if its range is at most this wide, absolute or relative

# The cost is the sum of the results times these, so that each entry has a gradient of its own.
WEIGHTS = np.random.default_rng(0).choice([-2, -1.25, -0.5, 0.75, 1, 1.5], 8 * MOST_ENTRIES)


class Failure(NamedTuple):
    kind: str
    detail: str
    case: str = ""
    entry: str = ""


class Outcome(NamedTuple):
    failures: list
    counts: Counter


def _define(source, names):
    names = dict(names)
    exec(source, names)
    return names["program"]


def _flat(library, arrays, dtype):
    return library.concatenate([x.astype(dtype).ravel() for x in arrays])


def expected(program, case):
    """The bounds of the results' shapes, of their values and of each derivative, all flat."""
    arrays = as_arrays(case)
    with bounds.computing(limits=np.finfo(program.dtype)):
        results = _define(program.source("reference"), reference.NAMES)(**arrays)
        shapes = tape.lift([length for y in results for length in (y.ndim, *y.shape)])
        parts = [shapes, _flat(reference, results, program.dtype)]
        for _ in range(program.order if program.wrt else 0):
            cost = (parts[-1] * WEIGHTS[: parts[-1].size]).sum()
            found = tape.gradients(cost, [arrays[name] for name in program.wrt])
            parts.append(_flat(reference, found, program.dtype))
    parts = [part.bounds for part in parts]
    if len(parts) == len(PARTS):  # at far-out values, even PyTorch's are spoilt by cancellation
        is_finite = np.isfinite(parts[-2].magnitude).all()
        parts[-1] = parts[-1].vague_where(case.name == "far out" or not is_finite)
    return parts


def _symbolic(program):
    return _define(f"{PRELUDE}\n{program.source()}", {})


def _unit_axes(program):
    shapes = {name: array.shape for name, array in program.cases[0].arrays.items()}
    return {name: [length == 1 for length in shape] for name, shape in shapes.items()}


def is_valid(program):
    """Whether PyTensor itself builds the graph. It refuses some mixes of static lengths."""
    arrays = program.cases[0].arrays
    symbols = {
        name: pt.tensor(dtype=arrays[name].dtype, shape=[1 if unit else None for unit in units])
        for name, units in _unit_axes(program).items()
    }
    try:
        _symbolic(program)(**symbols)
    except (TypeError, ValueError, IndexError, NotImplementedError):
        return False
    return True


def compiled(program):
    """A function from a case to all that `expected` gives, in one vector.

    Linking a new signature takes seconds, so all programs have the same. Each reads all arguments
    in one order, and an axis of length 1 is passed doubled and cut inside.
    """
    symbolic, units, dtype = _symbolic(program), _unit_axes(program), program.dtype

    def whole(weights, *arguments):
        given = {}
        for name, x in zip(AXES, arguments, strict=True):
            cuts = [key for unit in units[name] for key in ((0, None) if unit else (np.s_[:],))]
            given[name] = x[tuple(cuts)] if any(units[name]) else x

        def parts(order, *varied):
            if order == 0:
                results = symbolic(**given | dict(zip(program.wrt, varied, strict=True)))
                shapes = pt.stack([length for y in results for length in (y.ndim, *y.shape)])
                return [shapes.astype(dtype), _flat(pt, results, dtype)]

            def cost(*inputs):
                lower = parts(order - 1, *inputs)
                return (lower[-1] * weights[: lower[-1].size]).sum(), lower

            (_, lower), *found = tk.value_and_grad(cost, *range(len(varied)), has_aux=True)(*varied)
            return [*lower, _flat(pt, found, dtype)]

        found = parts(program.order if program.wrt else 0, *(given[name] for name in program.wrt))
        lengths = pt.stack([x.shape[0] for x in (weights, *arguments)]).astype(dtype)
        return pt.concatenate([lengths, *found])

    function = tk.function(whole, dtype=dtype)

    def run(case):
        arguments = [np.tile(x, np.add(units[name], 1)) for name, x in case.arrays.items()]
        return function(WEIGHTS, *arguments)[1 + len(arguments) :]

    return run


def is_allowed(got, want, dtype, noise=0):
    eps, tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).tiny)
    with np.errstate(all="ignore"):
        low = want.low * (1 - 4 * eps * np.sign(want.low)) - noise * eps - tiny
        high = want.high * (1 + 4 * eps * np.sign(want.high)) + noise * eps + tiny
    got = np.asarray(got, "float64")
    return want.is_vague | np.where(want.is_nan, np.isnan(got), (low <= got) & (got <= high))


def is_narrow(want):
    with np.errstate(all="ignore"):
        width = want.high - want.low
    return want.is_point | (np.isfinite(width) & (width <= NARROW * np.maximum(want.magnitude, 1)))


def _difference(got, parts, dtype):
    """The first part that is wrong, as a kind of failure and its details."""
    pieces = np.split(got, np.cumsum([part.low.size for part in parts[:-1]]))
    for name, noise, piece, want in zip(PARTS, NOISE, pieces, parts, strict=False):
        if piece.shape != want.low.shape:
            return "wrong shape", f"{name}: expected {want.low.size} numbers, got {piece.size}"
        if (wrong := np.flatnonzero(~is_allowed(piece, want, dtype, noise))).size:
            lines = [
                f"{name} {i}: expected {want.low[i]:.17g} to {want.high[i]:.17g}, got {piece[i]!s}"
                for i in wrong[:4]
            ]
            kind = f"NaN as {name}" if np.isnan(piece[wrong]).all() else f"wrong {name}"
            return kind, "\n".join([f"{wrong.size} of {piece.size} numbers differ", *lines])
    return None


def _error(error):
    gist = re.sub(r"\(.*\)|\{.*\}|-?\d+", "_", str(error).strip().partition("\n")[0])
    trace = "".join(traceback.format_exception(error, limit=-3, chain=False))
    return f"{type(error).__name__}: {gist[:90]}", trace[:2000].rstrip()


def _verdict(run, case, want, dtype):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            got = run(case)
    except Exception as error:
        is_foreseen = isinstance(error, ValueError) and isinstance(want, Exception)
        # NumPy broadcasts any length of 1, and PyTensor only a static one. A slice may give either.
        is_foreseen |= case.name == "empty" and "length 1 only by chance" in str(error)
        return None if is_foreseen else _error(error)
    if isinstance(want, RefusedError):
        return "no error", "expected a ValueError, got a result"
    return None if isinstance(want, UndecidedError) else _difference(got, want, dtype)


def expectations(program):
    """Each case, with its bounds or with the reason why it has none."""
    for case in program.cases:
        if not case.name.startswith("indices") or any(map(program.mentions, INDICES)):
            try:
                yield case, expected(program, case)
            except (RefusedError, UndecidedError) as reason:
                yield case, reason


def tally(wanted):
    """How much of a program is compared."""
    counts = Counter(programs=1)
    for _, want in wanted:
        counts.update(["cases", type(want).__name__])
        if not isinstance(want, Exception):
            for name, part in zip(PARTS[1:], want[1:], strict=False):
                counts.update({name: part.low.size, f"narrow {name}": int(is_narrow(part).sum())})
    return counts


def first_failure(program, backend, wanted):
    tk.set_backend(backend)
    run = compiled(program)
    for case, want in wanted:
        if verdict := _verdict(run, case, want, program.dtype):
            return Failure(*verdict, case.name)
    return None


def _shrunk(program, backend, failure):
    """The first statement that fails with only what it needs."""
    cases = [program.cases[0], *(case for case in program.cases[1:] if case.name == failure.case)]
    for statement in program.statements:
        part = program.up_to(statement)._replace(cases=cases)
        is_all = part.statements == program.statements
        if found := failure if is_all else first_failure(part, backend, expectations(part)):
            return part, found._replace(entry=statement.entry)
    return program, failure


def listing(program, case_name=None):
    """A program as Python, with the arguments that it reads in one of its cases."""
    lines = [program.source()]
    for case in program.cases:
        for name in filter(program.mentions, AXES if case.name == case_name else ()):
            x = case.arrays[name]
            numbers = np.array2string(x, 92, separator=", ", formatter={"all": str}, threshold=200)
            numbers = f"array({numbers}, {x.dtype.name!r})" if x.size else f"zeros({x.shape})"
            lines.append(f"{name} = np.{numbers}")
    return "\n".join(lines)


def check(seed, backends=("numba", "c"), shrink=True):
    program = draw_program(seed)
    wanted, failures = list(expectations(program)), []
    for backend in backends:
        if failure := first_failure(program, backend, wanted):
            if not is_valid(program):
                return Outcome([], Counter(invalid=1))
            part, failure = _shrunk(program, backend, failure) if shrink else (program, failure)
            title = f"{backend}, {part.dtype}, order {part.order}, case {failure.case!r}"
            detail = "\n".join([title, listing(part, failure.case), failure.detail])
            failures.append(failure._replace(detail=detail))
            break  # the backends share most of their code, and so most of their faults
    return Outcome(failures, tally(wanted))
