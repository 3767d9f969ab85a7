"""Gathers and scatters against NumPy, on seeded random indices, shapes and layouts."""

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import Natively, assert_equal, natively, strided
from support import normal

DTYPES = ["float32", "float32", "float64", "int64", "uint8"]


def random_indexing(rng):
    """An array, some arrays of indices, and a function that arranges those among slices."""
    shape = rng.choice([1, 2, 3, 4, 8, 19], rng.integers(1, 5))
    x = strided(rng, (9 * rng.standard_normal(shape)).astype(int).astype(rng.choice(DTYPES)))
    picked = rng.choice([0, 1, 2, 5, 23], rng.integers(3), p=[0.04, *[0.24] * 4])
    entries, arrays = [], []
    count = rng.integers(1, x.ndim + 1)
    for axis, length in enumerate(shape[:count]):
        if rng.random() < 0.5 or (axis == count - 1 and not arrays):
            own = [n if rng.random() < 0.8 else 1 for n in picked[rng.choice([0, 0, 1]) :]]
            index = np.asarray(rng.integers(-length, length, own), rng.choice(["int64", "int8"]))
            arrays.append(strided(rng, index))
            entries.append(None)
        else:
            entries.append(
                [slice(None), slice(1, None), slice(None, None, -2), -1][rng.integers(4)]
            )

    def arranged(indices):
        given = iter(indices)
        return tuple(next(given) if entry is None else entry for entry in entries)

    return x, arrays, arranged


@pytest.mark.parametrize("seed", range(60))
def test_reads_and_writes(seed, threads):
    rng = np.random.default_rng(seed)
    x, arrays, arranged = random_indexing(rng)
    where = arranged(arrays)
    shape = [n if rng.random() < 0.8 else 1 for n in x[where].shape]
    part = strided(rng, np.asarray(rng.integers(9, size=shape), x.dtype))

    def function(x, part, *indices):
        view = x[arranged(indices)]
        return view, view.set(part), view.inc(part), view.inc(part, ignore_duplicates=True)

    assigned, added, added_once = x.copy(), x.copy(), x.copy()
    places = np.arange(x.size).reshape(x.shape)[where]
    for place, value in zip(places.flat, np.broadcast_to(part, places.shape).flat, strict=True):
        assigned.flat[place] = value
        added_once.flat[place] = np.add(x.flat[place], value)
    np.add.at(added, where, part)
    results = natively(function, x, part, *arrays, threads=threads)
    for actual, expected in zip(results, (x[where], assigned, added, added_once), strict=True):
        assert_equal(actual, expected)


@pytest.mark.parametrize("width", [1, 40])
def test_duplicates_add_up_in_their_order(width, threads):
    rows, indices = normal(500, width) * 1e4, np.random.default_rng(0).integers(7, size=500)
    expected = np.zeros((7, width), "float32")
    np.add.at(expected, indices, rows)

    def function(rows, indices):
        return pt.zeros((7, width), "float32")[indices].inc(rows)

    assert_equal(natively(function, rows, indices, threads=threads), expected)


@pytest.mark.parametrize("bad", [5, -6, 10**9, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize(
    "function",
    [lambda x, i: x[i], lambda x, i: x[i].inc(1), lambda x, i: x[i[2]], lambda x, i: x[:0, i]],
)
def test_an_index_out_of_range_fails_the_call(function, bad, threads):
    x = normal(5, 5)
    compiled = Natively(function, x, np.arange(3), threads=threads)
    compiled(x, np.array([4, 0, -5]))
    with pytest.raises(ValueError, match="check on the values"):
        compiled(x, np.array([4, 0, bad]))


def test_nothing_can_be_picked_from_an_empty_axis():
    with pytest.raises(ValueError, match="check on the values"):
        natively(lambda x, i: x[i], normal(0, 3), np.zeros(2, "int64"))


@pytest.mark.parametrize("axis", range(3))
def test_take_along_axis(axis):
    x = normal(4, 5, 6)
    indices = np.argsort(x, axis)
    assert_equal(natively(lambda *a: pt.take_along_axis(*a, axis), x, indices), np.sort(x, axis))


def test_mixed_dtypes():
    def function(x, n, xp=pt):
        return xp.concatenate([x, n]), xp.stack([x[0, 0], n[1, 1]]), x @ n

    x, n = normal(2, 2), np.array([[1, 2], [4, 8]], "int8")
    for actual, expected in zip(natively(function, x, n), function(x, n, np), strict=True):
        assert_equal(actual, expected)
    assert_equal(natively(lambda x, n: x[[1, 0]].inc(n), x, n), x + n[::-1])


@pytest.mark.parametrize("offset", [-9, -1, 0, 2, 9])
def test_diagonals(offset):
    x = normal(4, 3, 5)
    assert_equal(natively(lambda x: x.diagonal(offset, 2, 0), x), x.diagonal(offset, 2, 0))
