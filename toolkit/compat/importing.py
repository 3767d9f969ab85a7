"""Makes ``import theano`` and ``import DeepFried2`` find the toolkit's versions."""

import sys

from toolkit.compat import deepfried2, dropped_names
from toolkit.compat.deepfried2 import paths
from toolkit.compat.theano.importing import FINDER

NAME = "DeepFried2"


def install() -> None:
    """Makes ``import theano`` and ``import DeepFried2`` give the toolkit's versions of those.

    Call it before importing the old code. It also restores some names that such code uses, and that
    other libraries have since dropped.
    """
    dropped_names.install()
    sys.modules.update({f"{NAME}.{path}": module for path, module in paths.ALIASES.items()})
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)
    own = deepfried2.__name__
    for name, module in list(sys.modules.items()):
        if name == own or name.startswith(f"{own}."):
            sys.modules[NAME + name.removeprefix(own)] = module
