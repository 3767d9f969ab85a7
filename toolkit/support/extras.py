"""Optional dependencies, imported on use."""

import importlib
from typing import Any


def need(module: str, extra: str) -> Any:
    """A module, or else an error with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}; run `pip install 'pytensor-toolkit[{extra}]'`",
            name=error.name,
        ) from None
