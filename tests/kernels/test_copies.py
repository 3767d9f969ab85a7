import numpy as np
import pytest
from natively import assert_equal, natively, strided

from toolkit.kernels import plan


@pytest.mark.parametrize("seed", range(12))
def test_a_transposing_copy_moves_every_element(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(plan, "FEWEST_TRANSPOSED", 1)
    monkeypatch.setattr(plan, "ELEMENTS_PER_TASK", 1)
    shape = rng.choice([3, 6, 9, 16, 17, 35], rng.integers(2, 5))
    x = rng.standard_normal(shape).astype(("float32", "float64")[seed % 2])
    x, order = strided(rng, x), np.roll(np.arange(x.ndim), 1).tolist()
    found = natively(lambda x: x.transpose(order).ravel(), x, threads=1 + seed % 3)
    assert_equal(found, x.transpose(order).ravel())
