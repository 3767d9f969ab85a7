"""Lengths and choices that depend on values stay on the kernels."""

import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from natively import Natively, assert_equal, natively, strided
from pytensor import ifelse
from support import Apply, assert_close, assert_same, everything, gradients, normal

import toolkit as tk


def written(x, where, part, adds=False):
    if not isinstance(x, np.ndarray):
        return x[where].inc(part) if adds else x[where].set(part)
    x = x.copy()
    x[where] = x[where] + part if adds else part
    return x


MASKED = {
    "nonzero": lambda x, xp: xp.stack(xp.nonzero(x > 0)),
    "all axes": lambda x, xp: x[x > 0] * x[x > 0].sum(),
    "first axes": lambda x, xp: x[x[..., 0] > 0],
    "last axis": lambda x, xp: x[1:, :, x[0, 0] > 0],
    "with an index": lambda x, xp: x[x[:, 0, 0] > 0, :, 2],
    "constant": lambda x, xp: x[np.array([True, False, True])],
    "set": lambda x, xp: written(x, x > 0, -x[x > 0]),
    "inc": lambda x, xp: written(x, (slice(None), x[0] > 0), x[0][x[0] > 0], adds=True),
    "repeat": lambda x, xp: xp.repeat(x, abs(x[0, :, 0]).astype("int64"), 1),
    "known repeats": lambda x, xp: xp.repeat(x, [2, 0, 1, 3], 1),
    "one repeat": lambda x, xp: xp.repeat(x, (x[0, 0] > 0).sum(), 2),
    "head": lambda x, xp: x.ravel()[: (x > 0).sum()],
    "reshape": lambda x, xp: x.reshape((1 + (x[0, 0, 0] > 0).astype("int64"), -1)),
    "count": lambda x, xp: xp.arange((x > 0).sum()),
    "range": lambda x, xp: xp.arange(x[0, 0, 0], x[0, 0, 1], 0.25, dtype="float32"),
}


@pytest.mark.parametrize("name", MASKED)
def test_lengths(name, threads):
    rng = np.random.default_rng(0)
    compiled = Natively(lambda x: MASKED[name](x, pt), normal(3, 4, 5), threads=threads)
    cases = [rng.integers(-3, 4, (3, 4, 5)).astype("float32") for _ in range(8)]
    for x in [*cases, 0 * cases[0], abs(cases[0]) + 1, *cases]:
        assert_equal(compiled(strided(rng, x)), MASKED[name](x, np))


def test_slices_follow_python():
    def function(x, a, b, step):
        where = (slice(a, b, step), slice(None), -1, slice(b, None))
        return x[a:b:step], x[:, a::step], x[where], written(x, where, x[where], adds=True)

    x = normal(4, 2, 3, 3)
    compiled = Natively(function, x, 0, 0, 0)
    for bounds in itertools.product([-9, -4, -1, 0, 2, 4, 9], [-9, -2, 0, 3, 9], [-2, -1, 1, 3]):
        for pair in zip(compiled(x, *bounds), function(x, *bounds), strict=True):
            assert_equal(*pair)
    with pytest.raises(ValueError, match="check on the values"):
        compiled(x, 0, 1, 0)


def test_a_window_that_moves_is_planned_once(plans):
    x = normal(9, 9)
    compiled = Natively(lambda x, i, j: x[i : i + 2, j : j + 3], x, 0, 0)
    compiled(x, 0, 0)
    plans.clear()
    for i, j in [(1, 5), (7, 6), (-4, 2)]:
        assert_equal(compiled(x, i, j), x[i : i + 2, j : j + 3])
    assert not plans


def test_bad_masks_and_counts_are_refused():
    with pytest.raises(ValueError, match=r"mask of shape \(3,\) does not fit shape \(4,\)"):
        natively(lambda x, mask: x[mask], normal(4), np.ones(3, bool))
    with pytest.raises(ValueError, match="a count for each entry"):
        natively(pt.repeat, normal(4), np.ones(3, int))
    with pytest.raises(ValueError, match="check on the values"):
        natively(pt.repeat, normal(2), np.array([3, -1]))


def test_a_branch_that_is_not_taken_has_no_effect(threads):
    def function(x, y, i):
        shared = x[i] * 2
        inner = ifelse(pt.eq(x.shape[0], y.shape[0]), x + y, x - shared)
        return ifelse(i < x.shape[0], inner * shared, y), ifelse(i < 2, shared + 1, x.sum())

    x, y = normal(3), normal(4)
    compiled = Natively(function, x, y, 0, threads=threads)
    for arguments, expected in [
        ((x, y, 7), (y, x.sum())),
        ((x, y, 2), ((x - x[2] * 2) * x[2] * 2, x.sum())),
        ((x, x, 1), (x * x[1] * 4, x[1] * 2 + 1)),
    ] * 2:
        for pair in zip(compiled(*arguments), expected, strict=True):
            assert_close(*pair)
    with pytest.raises(ValueError, match="check on the values"):
        compiled(x, y, -7)


def test_a_condition_may_be_any_number():
    compiled = Natively(lambda c, x: ifelse(c, x, -x), 0.0, 1.0)
    assert [compiled(c, 1.0) for c in (0.5, 0.0, np.nan)] == [1, -1, 1]


def test_a_scan_may_take_a_number_of_steps_from_the_data():
    def function(x, n):
        return pytensor.scan(
            lambda h: (h * 2, -h), None, [x, None], n_steps=n, return_updates=False
        )

    compiled = Natively(function, 1.0, 1)
    for n in (3, 1, 5):
        doubled, negated = compiled(1.0, n)
        assert_equal(doubled, 2 * 2.0 ** np.arange(n))
        assert_equal(negated, -doubled / 2)


def experts(x, gate, weights):
    choice, out = (x @ gate).argmax(1), pt.zeros_like(x)
    for e in range(3):
        rows = pt.nonzero(pt.eq(choice, e))[0]
        out = out[rows].inc(pt.tanh(x[rows] @ weights[e]))
    return out * (x @ gate).max(1, keepdims=True)


@pytest.mark.parametrize("backend", ["numba", pytest.param("c", marks=pytest.mark.slow)])
def test_a_mixture_of_experts_trains(backend):
    results = []
    for name in ("python", backend):
        tk.set_backend(name)
        model = Apply(experts, normal(4, 3), normal(3, 4, 4))
        step = tk.TrainStep(model, lambda y, _: pt.sin(y).sum(), tk.optim.SGD(0.1))
        for seed in range(4):
            step(normal(2 + 5 * seed, 4, seed=seed), None)
        results.append(model.state_dict() | gradients(model))
    assert_close(*results)
    assert not tk.profile(step, normal(5, 4), None, seconds=0).outside


def test_a_failure_after_a_decision_changes_nothing():
    model = Apply(lambda x, w: (x * w)[x > 0][1], normal(3))
    step = tk.TrainStep(model, lambda y, _: y, tk.optim.Adam())
    step([1, 2, 3], None)
    before = everything(model)
    with pytest.raises(ValueError, match="out of"):
        step([1, -2, -3], None)
    assert_same(everything(model), before)


@pytest.mark.parametrize("value", [-1, 1])
def test_a_mask_picks_from_a_batch_of_one(value):
    x = np.full((1, 3), value, "float32")
    assert_close(tk.function(lambda x: x[x.sum(1) > 0])(x), x[x.sum(1) > 0])


def test_a_finished_branch_claims_no_memory_after_later_decisions():
    def cost(w, t, i):
        return ifelse((abs(i) < w.shape[0]).all(), w[i].sum(0), w.sum(0)).sum() + t[t > 1].max()

    w, t, i = normal(7, 4), normal(4, 5, 7), np.array([-4, -2, 3, -4])
    value, for_w, for_t = tk.value_and_grad(cost, 0, 1)(w, t, i)
    assert_close(value, w[i].sum() + t.max())
    assert_close(for_w, np.bincount(i % 7, minlength=7)[:, None].repeat(4, 1))
    assert_close(for_t, t == t.max())
