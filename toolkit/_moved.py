"""Lets old pickles open. A pickle names each class and function by the module that held it."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from toolkit.support import habits

# Under `toolkit`: a released module, names in it, and the module that holds those now.
MOVED = (
    ("cache", "CacheInfo FunctionCache", "tracing.cache"),
    ("compiling", "Function function", "func.function"),
    ("diagnosis", "LocatedTypeError LocatedValueError NonFiniteLossError", "compiler.diagnosis"),
    ("export.model", "export_onnx", "onnx.model"),
    ("functional", "_Differentiated", "func.grad"),
    ("looping", "minimize", "func.loops"),
    ("loss", "Loss Terms", "modules.loss"),
    ("mcmc.kernels", "_Hamiltonian _MetropolisHastings _RandomWalk", "mcmc.samplers"),
    ("mcmc.kernels", "hmc mala metropolis metropolis_hastings random_walk", "mcmc.samplers"),
    ("module", "Module", "modules.module"),
    ("nests", "Tree tree_map", "func.module_trees"),
    ("objective", "Reduction", "modules.terms"),
    ("ops.graph", "Promotion", "graph.nodes"),
    ("profiling", "Profile profile", "inspection.profile"),
    ("scaling", "DynamicLossScale LossScale", "optim.loss_scale"),
    ("settings", "get_backend get_num_threads set_backend set_num_threads", "backends.settings"),
    ("step", "TrainStep _Group", "training.step"),
    ("storage.checkpoint", "load save", "training.checkpoint"),
    ("summaries", "Layer Summary summary", "inspection.summary"),
    ("variables", "Buffer GradientBuffer Lineage Parameter _restore", "state.variables"),
    ("weights", "LoadResult", "state.state_dict"),
)


def _find(module: str, refuse: Callable[[str], Any] | None, name: str) -> Any:
    for old, names, new in MOVED:
        if module == f"toolkit.{old}" and name in names.split():
            return getattr(import_module(f"toolkit.{new}"), name)
    return (refuse or habits.missing_names(module, (), {}))(name)


def install() -> None:
    """Stands in for the modules that are gone. Those that remain must have been imported."""
    for old, _, _ in MOVED:
        for name in (f"toolkit.{old.partition('.')[0]}", f"toolkit.{old}"):
            module = sys.modules.setdefault(name, ModuleType(name))
        vars(module)["__getattr__"] = partial(_find, name, vars(module).get("__getattr__"))
