"""The inputs that a program is run on: two ordinary sets, and several awkward ones."""

from typing import NamedTuple

import numpy as np

# Each argument's axes. Those with the same letter have the same length.
FLOATS = {"x": "nm", "y": "nm", "w": "mk", "v": "m", "t": "knm"}
INDICES = {"i": "k", "j": "n"}
AXES = FLOATS | INDICES

ORDINARY = 2  # how many of the cases come first, and must work

ROUND = [-2, -1, -0.5, 0, 0, 0.5, 1, 1, 2, 3]
FAR = {
    "float32": [12, 30, 100, 1e4, 1e20, 1e30, 1e-8, 1e-25],
    "float64": [12, 40, 100, 800, 1e20, 1e300, 1e-8, 1e-200],
}


class Case(NamedTuple):
    name: str
    arrays: dict


def _normal(rng, shape, dtype):
    return rng.standard_normal(shape).round(3) + 0.0004


def _ties(rng, shape, dtype):
    """Round numbers, with a row of equal values or of zeros, and such a column."""
    values = rng.choice(ROUND, shape)
    if len(shape) > 1:
        for line in (values[..., 0, :], values[..., -1]):
            if rng.random() < 0.6:
                line[...] = rng.choice([0, 0, 1, -0.5])
    return values


def _unit(rng, shape, dtype):
    return _sprinkled(rng, rng.uniform(0.05, 1, shape).round(3), [0, 1, 1], 0.1)


def _far(rng, shape, dtype):
    far = np.outer([1, -1], FAR[dtype]).ravel()
    return _sprinkled(rng, _normal(rng, shape, dtype), far, 0.2)


def _not_finite(rng, shape, dtype):
    return _sprinkled(rng, rng.choice(ROUND, shape), [np.nan, np.inf, -np.inf], 0.08)


def _sprinkled(rng, values, others, rate):
    return np.where(rng.random(values.shape) < rate, rng.choice(others, values.shape), values)


def draw_cases(rng, dtype, unit_axis, longest):
    """The axis with the letter `unit_axis`, if there is one, always has length 1."""

    def case(name, fill, **given):
        lengths = dict(zip("nmk", rng.permutation([2, 3, 4, 5, 6]).tolist(), strict=False)) | given
        valid = min(length for length in lengths.values() if length) if not unit_axis else 1
        lengths[unit_axis] = 1
        shapes = {key: [lengths[letter] for letter in axes] for key, axes in AXES.items()}
        arrays = {key: fill(rng, shapes[key], dtype).astype(dtype) for key in FLOATS}
        arrays |= {key: rng.integers(-valid, valid, shapes[key]) for key in INDICES}
        return Case(name, arrays)

    def one_axis(length):
        return {str(rng.choice([letter for letter in "nmk" if letter != unit_axis])): length}

    bad = case("bad indices", _normal)
    for key in INDICES:
        lengths = rng.choice(bad.arrays["t"].shape)
        wrong = rng.choice([lengths, -lengths - 1, 10**9, -(10**9)])
        bad.arrays[key][rng.integers(len(bad.arrays[key]))] = wrong
    return [
        case("ordinary", _normal, **dict(zip("nmk", rng.permutation([4, 5, 7]), strict=True))),
        case("long", _normal, **{"n": 3, "m": 4, "k": 5} | one_axis(rng.integers(8, longest + 1))),
        case("ties", _ties),
        case("from 0 to 1", _unit),
        case("far out", _far),
        case("not finite", _not_finite),
        case("empty", _normal, **one_axis(0)),
        bad,
    ]
