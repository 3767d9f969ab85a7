"""Makes ``import DeepFried2`` find the toolkit's version."""

import sys
from importlib.abc import MetaPathFinder
from typing import Any

from toolkit.compat import deepfried2

NAME = "DeepFried2"


class _Refusal(MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        package, _dot, part = name.rpartition(".")
        if package in (NAME, deepfried2.__name__) and part in deepfried2.GONE:
            raise ImportError(deepfried2.GONE[part])


def install() -> None:
    """Makes ``import DeepFried2``, and its submodules, give `toolkit.compat.deepfried2`."""
    if sys.modules.get(NAME) is not deepfried2:
        sys.meta_path.insert(0, _Refusal())
    own = deepfried2.__name__
    for name, module in list(sys.modules.items()):
        if name == own or name.startswith(f"{own}."):
            sys.modules[NAME + name.removeprefix(own)] = module
