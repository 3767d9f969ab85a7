import gc
from types import SimpleNamespace

import numpy as np
import pytest

import toolkit as tk
from toolkit.backends import registry
from toolkit.tracing import cache


@pytest.fixture(autouse=True)
def _same_start():
    threads = tk.get_num_threads()
    tk.seed(0)
    np.random.seed(0)  # which DeepFried2's layers draw from
    yield
    tk.set_backend("auto")
    tk.set_num_threads(threads)
    tk.set_matmul_precision("float32")


@pytest.fixture(params=["numba", pytest.param("c", marks=pytest.mark.slow), "python", "jax"])
def backend(request):
    if request.param == "jax":
        pytest.importorskip("jax")
    tk.set_backend(request.param)
    return request.param


@pytest.fixture
def programs(monkeypatch):
    """The programs that are compiled from now on, with no code shared from earlier tests."""
    seen, find = [], registry.backend

    def recording(name):
        return SimpleNamespace(
            compile=lambda p, options: seen.append(p) or find(name).compile(p, options)
        )

    monkeypatch.setattr(registry, "backend", recording)
    monkeypatch.setattr(cache, "_executables", {})
    return seen


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    return torch


def pytest_collection_modifyitems(items):
    """The slow tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)
    # Graphs are many small objects, and each collection would visit all the imported ones too.
    gc.freeze()
    gc.set_threshold(50_000)
