"""The kernels for rows of tables against their definitions, on a stream of random shapes."""

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import Natively, assert_equal, place_apart, strided

from toolkit.backends.linking import link
from toolkit.kernels import plan
from toolkit.ops.rows import LargestInBags, PutRows, Rows, TakeRows, distinct


def on_rows(table, indices, values):
    once = distinct(indices)
    return [
        *Rows(indices, values).merged(),
        TakeRows()(table, indices),
        PutRows()(table, once, values),
        PutRows(adds=True)(table, indices, values),
    ]


def in_bags(table, indices, values):
    return [LargestInBags()(pt.round(values), indices, table[:, 0])]  # with ties


@pytest.mark.parametrize(
    ("function", "rank", "dtype", "threads"),
    [
        (on_rows, 2, "float32", 1),
        (on_rows, 2, "float64", 5),
        (on_rows, 1, "float32", 2),
        (on_rows, 3, "float32", 3),
        (in_bags, 2, "float32", 1),
        (in_bags, 2, "float64", 3),
    ],
)
def test_kernels_match_definitions_bit_for_bit(function, rank, dtype, threads, monkeypatch):
    rng = np.random.default_rng([rank, threads])
    monkeypatch.setattr(plan, "ELEMENTS_PER_TASK", 1)
    likes = np.empty((2,) * rank, dtype), np.empty(2, "int64"), np.empty((2,) * rank, dtype)
    kernels = Natively(function, *likes, threads=threads)
    definition, constants = link(kernels.inputs, function(*kernels.inputs), "python")
    for turn in range(40):
        length, count = rng.choice([1, 2, 9, 300]), rng.choice([0, 1, 2, 7, 40, 500])
        row = rng.choice([1, 3, 8, 16, 17, 37], rank - 1)
        table, values = (rng.normal(size=(n, *row)).astype(dtype) for n in (length, count))
        values[rng.random(values.shape) < 0.02] = np.nan
        values[rng.random(values.shape) < 0.1] = -np.inf
        arrays = [strided(rng, x) for x in (table, rng.integers(-1, length, count), values)]
        with monkeypatch.context() as patch, np.errstate(all="ignore"):
            if turn % 4 == 0:
                patch.setattr(plan.Plan, "_place", place_apart)
            run = Natively(function, *likes, threads=threads) if turn % 4 == 0 else kernels
            for pair in zip(run(*arrays), definition(*arrays, *constants), strict=True):
                assert_equal(*pair)
