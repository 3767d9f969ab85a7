"""Theano's modules, each made of our own names and, behind those, of modules of PyTensor's."""

import sys
from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.executor import Function
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import equal_computations
from pytensor.scan.utils import until
from pytensor.tensor import linalg

from toolkit.compat.theano import (
    compiling,
    convolution,
    gpu,
    gradient,
    graphs,
    nnet,
    patches,
    pooling,
    streams,
    tensor,
)
from toolkit.compat.theano.config import change_flags, config, read_flags

VERSION = "1.0.5"
_RENAMED = {"SparseType": "SparseTensorType"}


def _named(*things: Any) -> dict[str, Any]:
    return {thing.__name__: thing for thing in things}


_GRAPH = _named(graphs.inputs, graphs.ancestors, graphs.is_same_graph)
_MODES = dict.fromkeys(("Mode", "get_mode", "get_default_mode"), compiling.any_mode)
_COMPILE = _named(compiling.function, compiling.shared, compiling.In, compiling.Param)
_COMPILE |= _named(SharedVariable, compiling.OpFromGraph, Function) | _MODES
_SCAN = compiling.LOOPS | _named(until, graphs.clone, equal_computations)
_CONV = _named(*convolution.FUNCTIONS)
_CONFIG = {"config": config, "change_flags": change_flags}
_REWRITES = dict.fromkeys(
    (
        "local_optimizer",
        "OpRemove",
        *(f"register_{x}" for x in ("canonicalize", "specialize", "stabilize")),
    ),
    compiling.unused_rewrite,
)
_MATRICES = {
    "diag": pytensor.tensor.diag,
    "extract_diag": pytensor.tensor.diag,
    "alloc_diag": pytensor.tensor.diag,
}
_MATRICES |= {
    f"solve_{side}_triangular": partial(linalg.solve_triangular, lower=side == "lower")
    for side in ("lower", "upper")
}
_TOP = {
    "sparse_grad": lambda rows: rows,
    "__version__": VERSION,
    "_asarray": lambda a, dtype, order=None: np.asarray(a, dtype, order),
    **_named(compiling.OrderedUpdates, graphs.clone, gradient.grad),
    **_COMPILE | _CONFIG | compiling.LOOPS,
    **{name: getattr(pytensor.graph, name) for name in ("Variable", "Apply", "Constant", "Op")},
    "dot": pytensor.tensor.dot,
    "pp": pytensor.printing.pprint,
    "pprint": pytensor.printing.pprint,
}
_GRADIENT = _named(gradient.grad, gradient.grad_clip, gradient.grad_scale)
_SAME = (
    *("scalar", "scalar.basic", "printing", "tensor.extra_ops", "tensor.xlogx"),
    *("tensor.elemwise", "tensor.subtensor", "tensor.sharedvar", "tensor.type", "tensor.fft"),
    *("compile.ops", "compile.sharedvalue"),
)

# By its name under `theano`: a module's own names, and those of the modules behind it.
MODULES: dict[str, tuple[Any, ...]] = {
    "": (_TOP, "pytensor"),
    "version": ({"version": VERSION, "short_version": VERSION, "full_version": VERSION},),
    **dict.fromkeys(("configparser", "configdefaults"), (_CONFIG,)),
    "compile": (_COMPILE, "pytensor.compile"),
    **dict.fromkeys(("compile.builders", "compile.function_module"), (_COMPILE,)),
    "compat": (_named(OrderedDict, defaultdict) | {"izip": zip, "imap": map, "PY3": True},),
    "compile.mode": (_MODES,),
    "compile.nanguardmode": ({"NanGuardMode": compiling.any_mode},),
    "updates": (_named(compiling.OrderedUpdates),),
    "gof": (_REWRITES, "pytensor.graph", "pytensor.graph.utils"),
    "gof.opt": (_REWRITES,),
    "gof.graph": (_GRAPH, "pytensor.graph.basic", "pytensor.graph.traversal"),
    "gof.fg": ({}, "pytensor.graph.fg", "pytensor.graph.utils"),
    "gof.op": ({"get_debug_values": lambda *_: []}, "pytensor.graph.op"),
    "gradient": (
        _GRADIENT | {"consider_constant": pytensor.gradient.zero_grad},
        "pytensor.gradient",
    ),
    "ifelse": ({"ifelse": pytensor.ifelse},),
    **dict.fromkeys(("scan_module", "scan_module.scan_utils"), (_SCAN,)),
    **{name: ({}, f"pytensor.{name}") for name in _SAME},
    "tensor": (tensor.NAMES | {"config": config, "_shared": compiling.shared}, "pytensor.tensor"),
    "tensor.basic": (tensor.NAMES, "pytensor.tensor", "pytensor.tensor.basic"),
    "tensor.var": ({}, "pytensor.tensor.variable"),
    **dict.fromkeys(
        ("tensor.nlinalg", "tensor.slinalg", "sandbox.linalg"),
        (_MATRICES, "pytensor.tensor.linalg"),
    ),
    **dict.fromkeys(("sparse", "sparse.basic"), ({}, "pytensor.sparse", "pytensor.sparse.basic")),
    "scan_module.scan_op": ({}, "pytensor.scan.op"),
    **dict.fromkeys(
        ("tensor.nnet.neighbours", "sandbox.neighbours"), (_named(pooling.images2neibs),)
    ),
    "tensor.opt": (_REWRITES, "pytensor.raise_op"),
    "tensor.shared_randomstreams": (_named(streams.RandomStreams),),
    **dict.fromkeys(("tensor.nnet", "tensor.nnet.nnet", "tensor.nnet.sigm"), (nnet.NAMES | _CONV,)),
    "tensor.nnet.bn": (_named(*nnet.NORMS),),
    "tensor.nnet.conv": (_named(convolution.conv2d),),
    "tensor.nnet.conv3d2d": ({"conv3d": convolution.conv3d2d},),
    "tensor.nnet.abstract_conv": (convolution.NAMES,),
    "tensor.signal": ({},),
    "tensor.signal.conv": ({"conv2d": convolution.signal_conv2d},),
    **dict.fromkeys(("tensor.signal.pool", "tensor.signal.downsample"), (pooling.NAMES,)),
    "sandbox": ({},),
    "sandbox.rng_mrg": ({"MRG_RandomStreams": streams.MRGStreams},),
    "sandbox.softsign": (_named(nnet.softsign),),
    **{
        f"{backend}{part}": (names,)
        for backend in ("sandbox.cuda", "sandbox.gpuarray", "gpuarray")
        for part, names in gpu.PARTS.items()
    },
}


def _behind(module: str, bases: tuple[str, ...], name: str) -> Any:
    """A module's ``__getattr__``. A name that is private in PyTensor is none of Theano's."""
    own = vars(sys.modules[module])
    if name == "__all__":
        others = (x for base in bases for x in dir(import_module(base)))
        return [x for x in (*own, *others) if not x.startswith("_")]
    for base in () if name.startswith("_") else bases:
        with suppress(AttributeError):
            return own.setdefault(name, getattr(import_module(base), _RENAMED.get(name, name)))
    raise AttributeError(f"{module}.{name} is not provided by the toolkit's Theano")


def _module(name: str, own: Mapping[str, Any], *bases: str) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(own, __getattr__=partial(_behind, name, bases), __path__=[])
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    return module


@cache
def load() -> dict[str, ModuleType]:
    """All the modules by their names. The first call reads the flags, and patches the process."""
    read_flags()
    patches.apply()
    made = {f"theano.{name}".rstrip("."): parts for name, parts in MODULES.items()}
    modules = {name: _module(name, *parts) for name, parts in made.items()}
    for name, module in modules.items():
        parent, _, own = name.rpartition(".")
        if parent and (name != "theano.tensor.var"):  # which is also the function
            setattr(modules[parent], own, module)
    return modules
