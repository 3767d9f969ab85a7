"""Serves ``import theano``. Nothing is loaded or patched before that."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _modules() -> dict[str, ModuleType]:
    modules: dict[str, ModuleType] = import_module(f"{__package__}.modules").load()
    return modules


class TheanoFinder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name.startswith("theano."):  # all that exist come with their parent
            raise ImportError(f"{name} is not provided by the toolkit's Theano", name=name)
        return ModuleSpec(name, self, is_package=True) if name == "theano" else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _modules()[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        sys.modules.update(_modules())


FINDER = TheanoFinder()
