"""Each example of a way to write a step really learns."""

import cyclegan
import finetune
import hmc_network
import numpy as np
import pytest
import reinforce
import vae
import wgan_gp


def test_wgan_gp_covers_every_mode():
    distances = np.linalg.norm(wgan_gp.train(1500)[:, None] - wgan_gp.CENTRES, axis=-1)
    is_near = distances < 4 * wgan_gp.SPREAD
    assert is_near.any(axis=1).mean() > 0.6  # a uniform ring would give 0.51
    assert is_near.mean(axis=0).min() > 0.03


def test_wgan_gp_draws_a_picture(tmp_path):
    pytest.importorskip("matplotlib")
    wgan_gp.main([str(tmp_path / "ring.png"), "--steps", "2"])
    assert (tmp_path / "ring.png").read_bytes().startswith(b"\x89PNG")


def test_cyclegan_translates_both_ways():
    result = cyclegan.train()
    np.testing.assert_allclose(result["fake_a"].mean(axis=0), cyclegan.MEAN_A, atol=0.3)
    np.testing.assert_allclose(result["fake_b"].mean(axis=0), cyclegan.MEAN_B, atol=0.3)
    assert result["cycle"] < 0.2


def test_finetune():
    accuracy, scale = finetune.train()
    assert accuracy > 0.95
    assert scale == 2**22


def test_reinforce():
    first, *_, last = reinforce.train(60)
    assert last < 0.25 < 0.7 < first
    assert reinforce.surrogate.cache_info().compiles == reinforce.act.cache_info().compiles == 1


def test_vae_beats_independent_pixels():
    bound, independent = vae.train(1500)
    assert bound < independent - 3


def test_hmc_is_sure_only_where_there_is_data():
    curves, rate = hmc_network.sample(100)
    assert rate > 0.5
    np.testing.assert_allclose(curves.mean(axis=0)[3:6], np.sin([-2, 0, 2]), atol=0.15)
    assert curves.std(axis=0)[[0, -1]].min() > 4 * curves.std(axis=0)[3:6].max()
