import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from support import Apply, assert_close, assert_same, batch, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim


def test_a_seed_fixes_a_run_bit_for_bit(backend):
    def run(seed):
        tk.seed(seed)
        model = stateful_mlp()
        step = tk.TrainStep(model, losses.CrossEntropy(), optim.Adam())
        return {"costs": [step(*batch(5000, seed=i)) for i in range(3)]} | model.state_dict()

    first = run(1)
    assert run(2)["costs"] != first["costs"]
    assert_same(run(1), first)


def test_draws_follow_their_distributions():
    size, probabilities = 40_000, np.array([0.1, 0.0, 0.6, 0.3])

    def draw(logits):
        return (
            tk.random.uniform((size,), -1, 3),
            tk.random.normal((size,), 2, 3),
            tk.random.bernoulli((size,), 0.2),
            tk.random.categorical(logits),
        )

    with np.errstate(divide="ignore"):
        uniform, gaussian, coins, classes = Apply(draw).forward(
            np.tile(np.log(probabilities), (size, 1))
        )
    assert stats.kstest(uniform, stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.kstest(gaussian, stats.norm(2, 3).cdf).pvalue > 1e-3
    assert abs(stats.pearsonr(uniform[1:], uniform[:-1]).statistic) < 0.02
    assert_close(coins.mean(), 0.2, 0.01)
    assert_close(np.bincount(classes) / size, probabilities, 0.01)
    assert 1 not in classes


@pytest.mark.filterwarnings("ignore:.*_rv.* runs in Python")
def test_pytensors_own_draws_are_fresh_and_seeded(backend):
    rng = pytensor.shared(np.random.default_rng(0))

    def draw(x):
        return [
            pt.random.normal(size=x.shape),
            *(pt.random.normal(size=x.shape, rng=rng) for _ in range(2)),
        ]

    model, x = Apply(draw), np.zeros(5)
    draws = np.array([model.forward(x), model.forward(x)])
    assert len(np.unique(draws)) == draws.size
    tk.seed(0)
    assert_same(np.array(model.forward(x)), draws[0])


@pytest.mark.parametrize(
    "noisy", [layers.Dropout(), lambda x: x + pt.random.normal(size=x.shape).astype("float32")]
)
def test_draws_inside_a_scan_are_refused(noisy):
    model = Apply(lambda x: pytensor.scan(lambda row: noisy(row), x, return_updates=False))
    with pytest.raises(ValueError, match=r"inside a scan.*pass them in as a sequence"):
        model.forward(normal(3, 4))


def test_active_dropout_is_refused_outside_compiled_calls():
    with pytest.raises(ValueError, match=r"Dropout: .*call eval\(\)"):
        layers.Dropout()(pt.fvector())


def test_a_draw_from_before_a_scan_is_the_same_at_every_step():
    def masked(x):
        mask = tk.random.uniform((3,))
        return pytensor.scan(lambda row: row * mask, x, return_updates=False)

    first, *others = Apply(masked).forward(np.ones((4, 3)))
    assert len(set(first)) == 3
    np.testing.assert_array_equal(others, [first] * 3)


def test_a_scan_in_a_recurrent_cell_cannot_draw():
    class Cell(tk.Module):
        def symb_forward(self, x, h):
            return pytensor.scan(
                lambda: tk.random.uniform(h.shape), n_steps=2, return_updates=False
            )[-1]

    with pytest.raises(ValueError, match="inside a scan"):
        layers.Recurrent(Cell()).forward(np.ones((2, 3, 2)), np.ones((2, 2)))
