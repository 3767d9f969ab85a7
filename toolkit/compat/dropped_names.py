"""Gives back names that old programs use, and that Python and its libraries have since dropped.

Neither pandas nor scikit-learn is imported for that.
"""

import collections
import collections.abc
import importlib.metadata
import importlib.util
import inspect
import sys
import time
from collections import defaultdict
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

NUMPY = {
    **{kind.__name__: kind for kind in (float, int, complex, object, str)},
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
    **dict.fromkeys(("NaN", "NAN"), np.nan),
    "NINF": -np.inf,
    "float_": np.float64,
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "in1d": lambda a, b, **named: np.isin(a, b, **named).ravel(),
    "asscalar": lambda array: array.item(),
    "asfarray": lambda a, dtype=float: np.asarray(a, dtype),
}


class _Casts(defaultdict[Any, Any]):
    def __missing__(self, dtype: Any) -> Any:
        return lambda x: np.asarray(x).astype(dtype)


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def _restore(module: ModuleType, names: dict[str, Any]) -> None:
    vars(module).update({name: x for name, x in names.items() if name not in vars(module)})


def _complete_python_and_numpy() -> None:
    _restore(np, NUMPY | {"cast": _Casts()})
    _restore(collections, {name: vars(collections.abc)[name] for name in collections.abc.__all__})
    _restore(inspect, {"getargspec": lambda f: ArgSpec(*inspect.getfullargspec(f)[:4])})
    _restore(time, {"clock": time.process_time})


class _PkgResources(Loader):
    def exec_module(self, module: Any) -> None:
        module.get_distribution = importlib.metadata.distribution
        module.DistributionNotFound = importlib.metadata.PackageNotFoundError


def _as_matrix(self: Any, columns: Any = None) -> Any:
    return (self if columns is None else self[list(columns)]).to_numpy()


def _complete_pandas(pandas: Any) -> None:
    for kind in (pandas.DataFrame, pandas.Series):
        if not hasattr(kind, "as_matrix"):
            kind.as_matrix = _as_matrix


class _CrossValidation(Loader):
    def exec_module(self, module: ModuleType) -> None:
        # The splitters, such as KFold, took other arguments then, so they are left out.
        for name in ("train_test_split", "cross_val_score"):
            setattr(module, name, getattr(import_module("sklearn.model_selection"), name))


class _Pandas(Loader):
    def __init__(self, own: Loader) -> None:
        self.own = own

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.own
        self.own.exec_module(module)
        _complete_pandas(module)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "sklearn.cross_validation":
            return ModuleSpec(name, _CrossValidation())
        if name == "pkg_resources":
            return PathFinder.find_spec(name, path) or ModuleSpec(name, _PkgResources())
        spec = PathFinder.find_spec(name, path) if name == "pandas" else None
        if spec is None or spec.loader is None:
            return None
        spec.loader = _Pandas(spec.loader)
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        _complete_python_and_numpy()
    if pandas := sys.modules.get("pandas"):
        _complete_pandas(pandas)
