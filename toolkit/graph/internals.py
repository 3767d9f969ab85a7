"""Every use of PyTensor's private or version-dependent interface."""

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import sharedvalue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import DeepCopyOp
from pytensor.graph import Apply, Op
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import Container
from pytensor.link.c.op import COp
from pytensor.link.vm import VMLinker
from pytensor.scan.op import Scan, ScanInfo
from pytensor.tensor import special, subtensor
from pytensor.tensor.basic import AllocEmpty, Join
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.subtensor import unflatten_index_variables
from pytensor.tensor.type import TensorType

from toolkit.graph.nodes import (
    Symbol,
    is_tensor,
    line_of,
    nodes_of,
    origin_of,
    reapply,
    rebuild,
    typed_like,
)
from toolkit.graph.storage import CountingContainer

# The attributes that PyTensor itself puts on a shared variable.
SHARED_FIELDS = frozenset(vars(TensorSharedVariable(TensorType("int8", ()), 0, False)))

# PyTensor 3.0 has a second class of each, for one vector of indices.
ADVANCED_READS, ADVANCED_WRITES = (
    tuple(getattr(subtensor, name + end) for end in ("", "1") if name + end in vars(subtensor))
    for name in ("AdvancedSubtensor", "AdvancedIncSubtensor")
)

# PyTensor 3.0 has no ops for these, and spells them with exp and log.
LOG_SUM_EXP, LOG_ADD_EXP = (
    [getattr(special, name)] if hasattr(special, name) else []
    for name in ("LogSumExp", "LogAddExp")
)

# Its module differs between the versions.
IfElse: Any = type(pytensor.ifelse(pt.bscalar(), pt.scalar(), pt.scalar()).owner.op)

# From 3.4, a rewrite has Numba compute only the branch that an ifelse takes.
HAS_LAZY_NUMBA_BRANCHES = hasattr(import_module(IfElse.__module__), "LazyIfElse")

# How many inputs of a Join come before its arrays: in PyTensor 3.0, the axis does.
JOIN_SETTINGS = int("axis" in inspect.signature(Join.make_node).parameters)


def storage_of(shared: Any) -> list[Any]:
    """The one-element list that holds a shared variable's value. Its clones have the same list.

    Whoever writes into that value must count the change, as `storage.changing` does.
    """
    own = shared.container
    cell: list[Any] = own.cell if isinstance(own, CountingContainer) else own.storage
    return cell


def shared_value(shared: Any) -> Any:
    """The live value, not a copy, to read. That does not count as lending it."""
    if not isinstance(shared.container, CountingContainer):
        return shared.get_value(borrow=True)
    view = np.asarray(storage_of(shared)[0]).view()
    view.flags.writeable = False
    return view


def alias(shared: Any, name: str | None) -> Symbol:
    """A stock shared variable with the same storage."""
    stock: Any = TensorSharedVariable
    twin = stock(shared.type, None, None, container=shared.container, name=name)
    twin.tag = copy.copy(shared.tag)
    return twin


def shared_in(cell: list[Any], like: Symbol) -> Symbol:
    """A stock shared variable whose value is in that one-element list."""
    stock: Any = TensorSharedVariable
    return stock(like.type, None, None, container=Container(like.type, cell), name=like.name)


def without_copies(outputs: Sequence[Any]) -> list[Symbol]:
    """The outputs of a function's graph, less the copies by which PyTensor keeps arrays apart."""
    copied = (is_tensor(y) and y.owner and isinstance(y.owner.op, DeepCopyOp) for y in outputs)
    return [y.owner.inputs[0] if own else y for y, own in zip(outputs, copied, strict=True)]


def retype(shared: Any, value: np.ndarray) -> None:
    """Gives a shared variable a value of another dtype or shape."""
    shared.type = shared.container.type = TensorType(value.dtype.name, value.shape)
    storage_of(shared)[0] = value


def evaluator(node: Apply) -> Callable[..., list[Any]]:
    """A function that runs one node in Python."""
    if isinstance(node.op, AllocEmpty):  # whose old contents could pass for the first NaN
        return lambda *shape: [np.zeros(shape, node.op.dtype)]
    inputs = [x.type() for x in node.inputs]
    # A node of its own, because preparing one writes on it.
    is_scan = isinstance(node.op, Scan)
    op = _plain_scan(node.op, "python", _interpreted) if is_scan else node.op
    own = op.make_node(*inputs) if is_scan else reapply(node, inputs)[0].owner
    own.op.prepare_node(own, None, None, "py")

    def evaluate(*values: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in own.outputs]
        with np.errstate(all="ignore"):
            own.op.perform(own, list(values), cells)
        return [cell[0] for cell in cells]

    return evaluate


def keep_sources(op: Scan, inputs: Sequence[Symbol], outputs: Sequence[Symbol]) -> Scan:
    """Notes which module and line made each node of a new scan's body, for `inner_graph`.

    PyTensor 3.4 drops the tags of a body, and shares its nodes among all bodies that are equal. So
    the op of a node is noted too: if that is a scan again, an equal one would have other sources.
    """
    pairs = zip(nodes_of(op.inner_outputs), nodes_of(outputs, set(inputs)), strict=True)
    op.sources = {
        kept: (given.op, origin_of(given.outputs[0]), line_of(given.outputs[0]))
        for kept, given in pairs
    }
    return op


def inner_graph(op: Any) -> tuple[list[Symbol], list[Symbol]]:
    """A copy of an op's inner graph, in ordinary nodes: PyTensor 3.4 freezes its own."""
    sources = getattr(op, "sources", {})

    def thawed(node: Apply, inputs: list[Symbol]) -> list[Symbol]:
        inner_op, origin, line = sources.get(node, (node.op, None, None))
        outputs = list(Apply(inner_op, inputs, [y.type() for y in node.outputs]).outputs)
        for y in outputs:
            y.tag.origin, y.tag.line = origin, line
        return outputs

    inputs = {x: x.type() for x in op.inner_inputs}
    return list(inputs.values()), rebuild(list(op.inner_outputs), thawed, inputs)


def inline_inner_graph(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild` that opens an OpFromGraph."""
    if not isinstance(node.op, OpFromGraph):
        return None
    inner_inputs, inner_outputs = inner_graph(node.op)
    results = rebuild(inner_outputs, given=dict(zip(inner_inputs, inputs, strict=True)))
    return list(map(typed_like, results, node.outputs))


def basic_indices(op: Any, values: Sequence[Any]) -> tuple[Any, ...]:
    """The ints and slices of a Subtensor or IncSubtensor."""
    return indices_in_place(op, [int(value) for value in values])


def indices_in_place(op: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """Whatever stands for an indexing op's index inputs, arranged in its slices and axes."""
    return tuple(unflatten_index_variables(indices, getattr(op, "idx_list", (0,))))


def axis_and_rest(op: Any, arguments: Sequence[Any]) -> tuple[int, Sequence[Any]]:
    """The axis of a Join or Split: an input in PyTensor 3.0, an attribute in later versions."""
    return (op.axis, arguments) if hasattr(op, "axis") else (int(arguments[0]), arguments[1:])


def register_numba(op_class: type, bind: Callable[..., tuple[Any, str | None]]) -> None:
    from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

    register_funcify_and_cache_key(op_class)(bind)


def numba_function(source: str, name: str, names: dict[str, Any]) -> Any:
    from pytensor.link.numba.cache import compile_numba_function_src
    from pytensor.link.numba.dispatch.basic import numba_njit

    return numba_njit(compile_numba_function_src(source, name, dict(names)))


def numba_calling_python(run: Callable[..., Any], number: int, node: Apply, owner: object) -> Any:
    """A Numba function for a node, which calls ``run(number, inputs)`` and keeps `owner` alive."""
    import numba
    from pytensor.link.numba.dispatch.basic import get_numba_type

    types = [get_numba_type(y.type, layout="C") for y in node.outputs]
    result = types[0] if len(types) == 1 else numba.types.Tuple(types)
    lines = ["def call(*inputs):", "with objmode(y=result):", f"    y = run({number}, inputs)"]
    names = {"objmode": numba.objmode, "run": run, "result": result, "owner": owner}
    return numba_function("\n    ".join([*lines, "return y"]), "call", names)


def numba_graph(op: OpFromGraph) -> tuple[Any, str | None]:
    """The op's graph as a Numba function that computes what is written, and its cache key."""
    from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

    function, key = numba_funcify_and_cache_key(op, mode=plain_mode("numba"))
    return function, key


def numba_entry_point(function: Any) -> Callable[..., Sequence[Any]]:
    """Compiles a Numba-linked function for C-ordered inputs, and returns the bare machine code.

    It converts and checks nothing: callers pass exactly the declared types.
    """
    from numba.core.types import StarArgTuple
    from pytensor.link.numba.dispatch.basic import get_numba_type

    dispatcher = function.vm.jit_fn
    signature = tuple(get_numba_type(x.type, layout="C") for x in function.maker.fgraph.inputs)
    is_packed = dispatcher.py_func.__code__.co_flags & inspect.CO_VARARGS  # as cached ones are
    if is_packed:
        signature = (StarArgTuple.from_types(signature),)
    entry_point: Callable[..., Sequence[Any]] = dispatcher.compile(signature)
    call = (lambda *inputs: entry_point(inputs)) if is_packed else partial(entry_point)
    vars(call)["owner"] = dispatcher  # of the machine code
    return call


def c_entry_point(function: Any) -> Callable[..., Sequence[Any]]:
    """Runs the thunk of a function that is one node, with nothing converted, checked or kept."""
    _, ins, outs, (thunk,), _ = function.maker.linker.make_all()
    given, made = ([container.storage for container in side] for side in (ins, outs))

    def call(*inputs: Any) -> Sequence[Any]:
        for i, cell in enumerate(given):
            cell[0] = inputs[i]
        thunk()
        results = []
        for cell in made:
            results.append(cell[0])
            cell[0] = None
        for cell in given:
            cell[0] = None
        return results

    return call


def numba_cache_directory() -> Path:
    from pytensor.link.numba.cache import NUMBA_CACHE_PATH

    return Path(NUMBA_CACHE_PATH)


@contextmanager
def guarding_numba_cache(guard: AbstractContextManager[Any]) -> Iterator[None]:
    """Has Numba read and write each entry of its cache, an index and a data file, under `guard`."""
    from numba.core.caching import IndexDataCacheFile as Entry

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            with guard:
                return method(*arguments)

        return call

    load, save = Entry.load, Entry.save
    Entry.load, Entry.save = guarded(load), guarded(save)
    try:
        yield
    finally:
        Entry.load, Entry.save = load, save


def import_jax_linker() -> None:
    """Undoes what importing it does to JAX's process-wide precision."""
    import jax

    before = jax.config.jax_enable_x64
    import pytensor.link.jax.dispatch  # noqa: F401

    jax.config.update("jax_enable_x64", before)


def jax_conversion(node: Apply) -> Any:
    """What PyTensor's JAX linker turns a node into."""
    from pytensor.link.jax.dispatch import jax_funcify

    return jax_funcify(node.op, node=node)


def current_scan() -> object:
    """What stands for the innermost `pytensor.scan` whose step function is running, or None.

    It is the list in which that scan collects the shared variables that its step makes.
    """
    return sharedvalue.__SHARED_CONTEXT__


class ScanLayout(NamedTuple):
    """A scan's inputs: its length, sequences, recurrent buffers, collected lengths, the rest."""

    sequences: int
    # The taps that each buffer is read at, and written at unless that is just the next step.
    recurrent: list[tuple[tuple[int, ...], tuple[int, ...] | None]]
    collected: int


def scan_layout(op: Any) -> ScanLayout:
    info = op.info
    recurrent: list[Any] = list(
        zip(map(tuple, info.mit_mot_in_slices), map(tuple, info.mit_mot_out_slices), strict=True)
    )
    recurrent += [
        (tuple(taps), None) for taps in (*info.mit_sot_in_slices, *info.sit_sot_in_slices)
    ]
    return ScanLayout(info.n_seqs, recurrent, info.n_nit_sot)


def is_plain_scan(node: Apply, is_known: Callable[[Symbol], bool]) -> bool:
    """Whether a node is a scan over arrays, whose length does not depend on their values."""
    op = node.op
    if not isinstance(op, Scan) or op.info.as_while or op.outer_untraced_sit_sot(node.inputs):
        return False
    lengths = [node.inputs[0], *op.outer_nitsot(node.inputs)]
    return all(map(is_known, lengths)) and all(map(is_tensor, node.inputs))


def plain_mode(linker: str) -> Mode:
    """A mode that computes what is written: it has only the rewrites that its linker needs."""
    wanted = ["merge", "local_useless_unbatched_blockwise", "inline_ofg_expansion"]
    optional = ["scan_reduce_trace_no_prealloc", "local_uint_constant_indices"]  # tagged "numba"
    optional += ["ifelse_simplify", "fuse_indexed_into_elemwise"]
    chosen = {"python": VMLinker(use_cloop=False, c_thunks=False), "c": "cvm"}.get(linker, linker)
    return Mode(chosen, RewriteDatabaseQuery(wanted, exclude=optional))


def _plain_scan(op: Any, linker: str, edit: Callable[[list[Symbol]], list[Symbol]]) -> Scan:
    arguments, results = inner_graph(op)
    return Scan(arguments, edit(results), op.info, plain_mode(linker), allow_gc=op.allow_gc)


def scan_with_body(op: Any, arguments: list[Symbol], results: list[Symbol]) -> Scan:
    new = Scan(arguments, results, op.info, op.mode, truncate_gradient=op.truncate_gradient)
    return keep_sources(new, arguments, results)


def linked_scan(
    node: Apply, inputs: list[Symbol], linker: str, edit: Callable[[list[Symbol]], list[Symbol]]
) -> list[Symbol]:
    """A scan in `plain_mode`, with its body's results edited. Left alone, it has its own mode."""
    op = _plain_scan(node.op, linker, edit)
    return list(map(typed_like, op.make_node(*inputs).outputs, node.outputs))


def interpret_scans(node: Apply, inputs: list[Symbol]) -> list[Symbol] | None:
    """A rule for `rebuild` that has scans run in Python."""
    is_scan = isinstance(node.op, Scan)
    return linked_scan(node, inputs, "python", _interpreted) if is_scan else None


_interpreted = partial(rebuild, rule=interpret_scans)

_USUAL_THUNKS = (Op.make_thunk, COp.make_thunk)  # an op that makes its own sees to its speed


def run_in_python(function: Any) -> Iterator[Apply]:
    """The nodes of a function on the C backend that have no C code, in its scans too."""
    for node, thunk in zip(function.vm.nodes, function.vm.thunks, strict=True):
        if isinstance(node.op, Scan):
            yield from run_in_python(node.op.fn)
        elif not hasattr(thunk, "cthunk") and type(node.op).make_thunk in _USUAL_THUNKS:
            yield node


@contextmanager
def without_blas_advice() -> Iterator[None]:
    """Hides warnings on the speed of products, which users can do nothing about here."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
        warnings.filterwarnings("ignore", ".*is faster on contiguous arrays")
        yield


def scan_op(inputs: list[Symbol], outputs: list[Symbol], truncation: int, **info: Any) -> Scan:
    """A scan over arrays alone. `info` has the other fields of PyTensor's ScanInfo."""
    layout = ScanInfo(n_untraced_sit_sot=0, **info)
    op = Scan(inputs, outputs, layout, truncate_gradient=truncation, allow_gc=False)
    return keep_sources(op, inputs, outputs)


def is_ifelse(op: Any) -> bool:
    return isinstance(op, IfElse)


def ifelse(condition: Symbol, yes: Sequence[Symbol], no: Sequence[Symbol]) -> list[Symbol]:
    return list(IfElse(len(yes)).make_node(condition, *yes, *no).outputs)


def lower_named_axes(inputs: list[Symbol], outputs: list[Symbol]) -> list[Symbol]:
    """A graph from arrays to arrays, without the ops of ``pytensor.xtensor`` between them."""
    from pytensor.xtensor.rewriting.utils import lower_xtensor_db

    graph = FunctionGraph(inputs, outputs, copy_inputs=False, copy_orphans=False)
    lower_xtensor_db.query(RewriteDatabaseQuery(["fast_run"])).rewrite(graph)
    return list(graph.outputs)


# The modules that call `infer_static_shape`, which rewrites all of the graph behind a length.
SHAPE_INFERRING_MODULES = [
    import_module(f"pytensor.tensor.{name}") for name in ("basic", "reshape", "random.op")
]

# Through these modules' `add_tag_trace` every new symbol passes, and through their
# `get_updates_and_outputs` and `collect_new_shareds` every step function of a scan.
GRAPH_UTILS, SCAN_BASIC = (
    import_module("pytensor.graph.utils"),
    import_module("pytensor.scan.basic"),
)
