"""Makes ``import DeepFried2`` find the toolkit's version."""

import sys

from toolkit.compat import deepfried2, dropped_names
from toolkit.compat.deepfried2 import paths

NAME = "DeepFried2"


def install() -> None:
    """Makes ``import DeepFried2``, and its submodules, give `toolkit.compat.deepfried2`."""
    dropped_names.install()
    sys.modules.update({f"{NAME}.{path}": module for path, module in paths.ALIASES.items()})
    own = deepfried2.__name__
    for name, module in list(sys.modules.items()):
        if name == own or name.startswith(f"{own}."):
            sys.modules[NAME + name.removeprefix(own)] = module
