"""Gives back two names that old programs use to read their data, and that have since been dropped:
``sklearn.cross_validation`` and ``DataFrame.as_matrix``. Neither library is imported for that."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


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
        spec = PathFinder.find_spec(name, path) if name == "pandas" else None
        if spec is None or spec.loader is None:
            return None
        spec.loader = _Pandas(spec.loader)
        return spec


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    if pandas := sys.modules.get("pandas"):
        _complete_pandas(pandas)
