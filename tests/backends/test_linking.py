"""What is left to PyTensor's backends is computed as written, and checked."""

import operator

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor import ifelse
from pytensor.graph import Apply as Node
from pytensor.graph import Op
from pytensor.scan import until
from support import Apply, assert_close, normal

import toolkit as tk
from toolkit.backends.linking import link


@pytest.fixture(params=["numba", pytest.param("c", marks=pytest.mark.slow), "python"])
def linker(request):
    return request.param


def linked(function, linker, *arrays, in_scan=False):
    inputs = [pt.tensor(dtype=x.dtype, shape=(None,) * x.ndim) for x in arrays]
    if in_scan:
        y = pytensor.scan(function, non_sequences=inputs, n_steps=2, return_updates=False)[-1]
    else:
        y = function(*inputs)
    compiled, constants = link(inputs, [y], linker)
    return lambda *values: compiled(*values, *constants)[0]


@pytest.mark.parametrize("in_scan", [False, True])
def test_no_terms_are_regrouped_cancelled_or_fused(linker, in_scan):
    def function(x, y, product, xp=pt):
        return xp.stack([1 - y + np.float32(1e-8), x + y - x, x * y - product, y / x * x])

    x, y = np.append(normal(40) * 1e8, np.float32([0, 1])), np.append(normal(41), np.float32(1))
    with np.errstate(all="ignore"):
        actual = linked(function, linker, x, y, x, in_scan=in_scan)(x, y, x * y)
        np.testing.assert_array_equal(actual, function(x, y, x * y, np))
    assert pytensor.config.numba__fastmath


INDEXINGS = {
    "constant": lambda x: x[4],
    "constant write": lambda x: x[4].inc(1),
    "constant array": lambda x: x[[0, -5]],
    "scatter": lambda x: x[[0, 4]].inc(1),
    "mask": lambda x: x[np.arange(5) > 3],
}


@pytest.mark.parametrize("name", INDEXINGS)
def test_numba_follows_no_index_unchecked(name):
    compiled = linked(INDEXINGS[name], "numba", normal(5), in_scan=True)
    compiled(normal(5))
    with pytest.raises((IndexError, ValueError), match=r"(?i)index|mask"):
        compiled(normal(4))


def test_linear_algebra_is_linked(linker, recwarn):
    a = normal(2, 3, 3, dtype="float64")
    a = a @ a.swapaxes(1, 2) + np.eye(3)

    def function(a, xp=pt):
        return xp.linalg.solve(a, xp.linalg.cholesky(a)) * xp.linalg.det(a[0])

    assert_close(linked(function, linker, a)(a), function(a, np))
    assert linker == "c" or [str(warning.message) for warning in recwarn] == []


class Halve(Op):
    __props__ = ()

    def make_node(self, x):
        return Node(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] / 2


@pytest.mark.parametrize("backend", ["numba", pytest.param("c", marks=pytest.mark.slow)])
def test_an_op_that_runs_in_python_is_named(backend):
    tk.set_backend(backend)
    model = tk.layers.Sequential(tk.layers.Tanh(), Apply(lambda x: Halve()(x) + 1))
    with pytest.warns(UserWarning, match="Halve"):
        profile = tk.profile(model, normal(3), seconds=0)
    assert profile.outside == (("Sequential.1 (Apply)", "Halve"),)
    assert "Halve in Sequential.1 (Apply)" in str(profile)


def each_row(function, rows, *others):
    """In a scan with a condition, which is left to PyTensor's backend."""

    def step(row):
        return function(row, *others), until(row.sum() > 1000)

    return pytensor.scan(step, [rows], return_updates=False)


@pytest.mark.parametrize("linker", ["numba", "c"])
def test_the_backends_extremes_keep_a_nan(linker):
    tk.set_backend(linker)
    x = np.where(np.eye(4, 3), np.nan, np.arange(3))
    extremes = tk.function(lambda x: each_row(lambda row: pt.stack([row.max(), pt.min(row)]), x))
    np.testing.assert_array_equal(extremes(x), [[np.nan, np.nan]] * 3 + [[2, 0]])
    with pytest.raises(ValueError, match="cannot take shapes"):
        extremes(x[:, :0])


@pytest.mark.filterwarnings("ignore:.*neither a kernel nor C code")
@pytest.mark.parametrize("linker", ["numba", "c"])
def test_the_backend_leaves_out_the_branch_that_is_not_taken(linker):
    def guarded(row, i):
        inner = ifelse(i < 2 * row.size, row[i[None] - row.size].sum() * 2, row.sum())
        return ifelse(i < row.size, row[i[None]].sum(), inner)

    tk.set_backend(linker)
    x = np.array([[1.0, 2, 3], [4, 5, 6]])
    total = tk.value_and_grad(lambda x, i: each_row(guarded, x, i).sum())
    for i, value, slopes in [(1, 7, [0, 1, 0]), (5, 18, [0, 0, 2]), (10**9, 21, [1, 1, 1])]:
        found = total(x, np.array(i))
        assert found[0] == value
        np.testing.assert_array_equal(found[1], [slopes] * 2)


@pytest.mark.parametrize("divide", [operator.mod, operator.floordiv])
def test_an_integer_over_zero_is_zero_as_on_the_kernels(divide, linker):
    a, b = np.array([7, -7, 7]), np.array([0, 2, -2], "int32")
    np.testing.assert_array_equal(linked(divide, linker, a, b)(a, b), [0, *divide(a[1:], b[1:])])


@pytest.mark.filterwarnings("ignore:.*neither a kernel nor C code")
@pytest.mark.parametrize("kind", ["quicksort", "stable"])
def test_ties_are_sorted_in_their_order(kind, linker):
    x = np.round(normal(100))
    order = linked(lambda x: pt.argsort(x, kind=kind), linker, x)(x)
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
