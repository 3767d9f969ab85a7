"""DeepFried2's submodules that have no file of their own here. It had one for nearly each class."""

from types import ModuleType

from toolkit.compat.deepfried2 import containers, criteria, init, layers, module, optimizers, param

_INITIALISERS = ("Concat", "Const", "Identity", "Normal", "Ortho", "PReLU", "Uniform", "Xavier")

# Each path under `DeepFried2`, and a module that holds its names.
ALIASES: dict[str, ModuleType] = {
    "Container": containers,
    "Criterion": criteria,
    "Module": module,
    "Optimizer": optimizers,
    "Param": param,
    "criteria.WeightDecay": criteria,
    **{f"init.{name}": init for name in _INITIALISERS},
    **{
        f"{package.__name__.rpartition('.')[2]}.{name}": package
        for package in (containers, criteria, layers, optimizers)
        for name in package.__all__
        if isinstance(getattr(package, name), type)
    },
}
