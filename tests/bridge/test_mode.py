"""`tk.mode` against PyTensor's own Python backend, and against formulas."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.tensor.signal import convolve1d, convolve2d
from scipy.special import expit, softmax
from support import assert_close, normal

import toolkit as tk

PLAIN = Mode("py", "minimum_compile")


def function(*arguments, **named):
    return pytensor.function(*arguments, mode=tk.mode(), **named)


def test_updates_and_givens_train_as_in_pytensor(backend):
    def trained(mode):
        data, w = pytensor.shared(normal(12, 3, dtype="float64")), pytensor.shared(np.ones(3))
        x, i, calls = pt.dmatrix(), pt.lscalar(), pytensor.shared(0)
        cost = pt.tanh(x @ w).var()
        updates = {w: w - 0.1 * pytensor.grad(cost, w), calls: calls + 1}
        step = pytensor.function([i], cost, mode, updates, {x: data[: data.shape[0] // 2] * i})
        costs = [step(1), step(2)]
        data.set_value(np.asfortranarray(normal(20, 3, dtype="float64")))
        w.set_value(w.get_value() * 2)
        return [*costs, step(3), *w.get_value(), calls.get_value()]

    assert_close(trained(tk.mode()), trained(PLAIN), 1e-12)


def test_a_shared_variable_may_change_its_shape_by_an_update_or_by_hand(backend):
    log, state, count = (pytensor.shared(np.zeros(1)) for _ in range(3))
    x = pt.dvector()
    updates = {log: pt.concatenate([log, x]), state: state + x.sum(), count: count + 1}
    step = function([x], log.sum(), updates=updates)
    assert [step([]), step([1, 2]), step([3])] == [0, 0, 3]
    state.set_value(np.zeros(2))
    step([4])
    assert [x.get_value().tolist() for x in (log, state, count)] == [[0, 1, 2, 3, 4], [4, 4], [4]]


def test_an_update_of_length_one_is_not_broadcast():
    state, x = pytensor.shared(np.zeros(3)), pt.dvector()
    function([x], updates={state: x})([5])
    assert state.get_value().tolist() == [5]


def test_a_failed_call_changes_nothing_and_names_the_cause():
    state, i = pytensor.shared(np.arange(3.0)), pt.lscalar()
    step = function([i], state[i], updates={state: state + 1})
    with pytest.raises(ValueError, match="index 7 is out of bounds"):
        step(7)
    assert (step(2), state.get_value().tolist()) == (2, [1, 2, 3])


def test_results_share_no_memory_and_keep_their_dtypes():
    a, b = pytensor.shared(np.ones(2)), pytensor.shared(np.zeros(2))
    x = pt.fvector()
    swap = function([x], [a, x, x, x * np.float64(1 / 3)], updates={a: b, b: a})
    old, first, second, third = swap(given := np.ones(2, "float32"))
    assert (old.tolist(), a.get_value().tolist(), b.get_value().tolist()) == (
        [1, 1],
        [0, 0],
        [1, 1],
    )
    assert not any(np.shares_memory(first, other) for other in (given, second))
    assert third.tolist() == [1 / 3] * 2


def test_gradients_at_ties_stay_pytensors():
    x = pt.dvector()
    grads = [pytensor.grad(y, x) for y in (x.max(), pt.maximum(x, 1).sum())]
    assert_close(function([x], grads)([1, 1, 0]), pytensor.function([x], grads, PLAIN)([1, 1, 0]))


def test_draws_are_pytensors_own_and_advance_by_their_updates():
    def drawn(mode):
        generator, mean = pytensor.shared(np.random.default_rng(0)), pytensor.shared(0.0)
        after, draws = pt.random.normal(mean, size=2, rng=generator).owner.outputs
        step = pytensor.function([], 2 * draws, mode, {generator: after, mean: mean + 10})
        return [step(), step()]

    assert_close(drawn(tk.mode()), drawn(PLAIN), 1e-12)


def test_complex_numbers_are_left_to_the_backend():
    z, total = pt.zvector(), pytensor.shared(np.zeros(2))
    step = function([z], z * total, updates={total: total + abs(z)})
    assert [step([3 + 4j, 1j]).tolist() for _ in range(2)] == [[0, 0], [15 + 20j, 1j]]


def test_a_scan_and_its_gradient(programs):
    xs, w = pt.dmatrix(), pt.dmatrix()
    hs = pytensor.scan(lambda x, h: pt.tanh(h @ w + x), xs, xs[0], return_updates=False)
    outputs = [hs, *pytensor.grad((hs**2).sum(), [xs, w])]
    ours, theirs = function([xs, w], outputs), pytensor.function([xs, w], outputs, PLAIN)
    for steps in (4, 7):
        given = normal(steps, 3, dtype="float64"), normal(3, 3, dtype="float64")
        for got, expected in zip(ours(*given), theirs(*given), strict=True):
            assert_close(got, expected, 1e-12)
    assert len(programs) == 1
    assert not tk.profile(ours, *given).outside


@pytest.mark.parametrize("mode", ["full", "valid", "same"])
@pytest.mark.parametrize(
    ("convolve", "shapes"),
    [
        (convolve1d, [(9,), (4,)]),
        (convolve1d, [(2, 3), (3, 1, 8)]),
        (convolve2d, [(3, 2, 7, 6), (1, 2, 2, 3)]),
    ],
)
def test_pytensors_convolutions_run_on_the_kernels(convolve, shapes, mode):
    inputs = [pt.tensor(shape=[1 if n == 1 else None for n in shape]) for shape in shapes]
    y = convolve(*inputs, mode=mode)
    outputs = [y, *pytensor.grad((y**2).sum(), inputs)]
    given = [normal(*shape, dtype="float64") for shape in shapes]
    with pytensor.config.change_flags(mode=PLAIN):  # or else Numba compiles the graph inside `pad`
        theirs = pytensor.function(inputs, outputs)(*given)
    ours = function(inputs, outputs)
    for got, expected in zip(ours(*given), theirs, strict=True):
        assert_close(got, expected, 1e-12)
    assert not tk.profile(ours, *given).outside


LOGITS = np.array([[200, -200, 0], [-200, 200, 1], [0.5, -1, 2]], "float32")
LABELS = np.array([1, 1, 2])
ONE_HOT = np.eye(3, dtype="float32")[LABELS]


def by_hand(x, is_shifted=True):
    powers = pt.exp(x - x.max(axis=1, keepdims=True) if is_shifted else x)
    return powers / powers.sum(axis=1, keepdims=True)


def binary(p, t):
    return -(t * pt.log(p) + (1 - t) * pt.log(1 - p)).sum()


OVER_CLASSES = {
    "picked from the logs": lambda x: (
        -pt.log(pt.special.softmax(x, axis=1))[range(3), LABELS].sum()
    ),
    "log of the picked": lambda x: -pt.log(pt.special.softmax(x, axis=1)[range(3), LABELS]).sum(),
    "one-hot": lambda x: -(ONE_HOT * pt.log(pt.special.softmax(x, axis=-1))).sum(),
    "first axis": lambda x: -(ONE_HOT.T * pt.log(pt.special.softmax(x.T, axis=0))).sum(),
    "reshaped": lambda x: -(ONE_HOT.ravel() * pt.log(pt.special.softmax(x, axis=1).ravel())).sum(),
    "by hand": lambda x: -(ONE_HOT * pt.log(by_hand(x))).sum(),
    "unshifted": lambda x: -(ONE_HOT * pt.log(by_hand(x, is_shifted=False))).sum(),
    "log of a sum": lambda x: pt.log(pt.exp(x).sum(axis=1)).sum() - (x * ONE_HOT).sum(),
}
YES_OR_NO = {
    "sigmoid": lambda x: binary(pt.sigmoid(x), ONE_HOT),
    "flattened": lambda x: binary(pt.sigmoid(x).flatten(), ONE_HOT.ravel()),
    "float64 targets": lambda x: binary(pt.sigmoid(x), ONE_HOT.astype(float)),
    "sigmoid by hand": lambda x: binary(1 / (1 + pt.exp(-x)), ONE_HOT),
    "softplus by hand": lambda x: (pt.log(1 + pt.exp(x)) - x * ONE_HOT).sum(),
}


@pytest.mark.parametrize("name", [*OVER_CLASSES, *YES_OR_NO])
def test_cross_entropy_that_pytensor_has_differentiated_stays_finite(name):
    tk.set_backend("python")
    x, wide = pt.fmatrix(), LOGITS.astype(float)
    cost = (OVER_CLASSES | YES_OR_NO)[name](x)
    value, gradient = function([x], [cost, pytensor.grad(cost, x)])(LOGITS)
    if name in OVER_CLASSES:
        totals, chances = np.logaddexp.reduce(wide, axis=1), softmax(wide, axis=1)
    else:
        totals, chances = np.logaddexp(wide, 0), expit(wide)
    assert_close(value, totals.sum() - (wide * ONE_HOT).sum())
    assert_close(gradient, chances - ONE_HOT)


def test_the_branch_that_a_switch_leaves_adds_nothing_to_a_gradient():
    x = pt.dvector()
    y = pt.switch(x > 0, pt.log(x) + pt.sqrt(x), pt.expm1(x))
    gradient = function([x], pytensor.grad(y.sum(), x))([0, -1, 4, 1e6])
    assert_close(gradient, [1, np.exp(-1), 0.5, 1e-6 + 5e-4], 1e-12)


def test_a_function_can_be_pickled_and_copied():
    total, other, x = pytensor.shared(1.0), pytensor.shared(10.0), pt.dscalar()
    step = function([x], total * x, updates={total: total + x})
    step(1)
    twin, swapped = pickle.loads(pickle.dumps(step)), step.copy(swap={total: other})
    assert [twin(1), twin(1), swapped(1), step(1), other.get_value()] == [2, 3, 10, 2, 11]
