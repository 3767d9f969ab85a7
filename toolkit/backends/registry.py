"""The backends by name. Each is imported when it is first needed."""

from importlib import import_module

from toolkit.backends.base import Backend

BACKENDS = {
    "auto": "toolkit.backends.native.executable",
    "numba": "toolkit.backends.native.executable",
    "c": "toolkit.backends.native.executable",
    "python": "toolkit.backends.definitions",
    "jax": "toolkit.backends.jax.executable",
}


def backend(name: str) -> Backend:
    return import_module(BACKENDS[name])
