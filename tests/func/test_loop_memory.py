import numpy as np
import pytensor.tensor as pt
import pytest

import toolkit as tk
from toolkit import mcmc, optim
from toolkit.kernels import arena


@pytest.mark.parametrize("loop", ["minimize", "sample_chain"])
def test_memory_does_not_grow_with_the_states_that_are_passed_over(loop, monkeypatch):
    sizes, place = [], arena.place
    monkeypatch.setattr(arena, "place", lambda *given: sizes.append(int(n := place(*given))) or n)
    start, mix, steps = np.zeros(1000, "float32"), np.full((3, 1000), 0.01, "float32"), 997

    def energy(x):
        return (pt.tanh(mix @ x) ** 2).sum() + ((x - 3) ** 2).sum() / 2

    if loop == "minimize":
        tk.minimize(energy, start, optim.Adam(0.01), steps)
    else:
        mcmc.sample_chain(mcmc.hmc(lambda x: -energy(x), 0.01, 2), start, 2, thin=steps)
    assert 0 < max(sizes) < start.nbytes * steps / 10
