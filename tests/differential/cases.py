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
    return (rng.standard_normal(shape).round(3) + 0.0004).round(4)  # short to print, and never 0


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


def _nan(rng, shape, dtype):
    return _sprinkled(rng, rng.choice(ROUND, shape), [np.nan], 0.02)


def _infinite(rng, shape, dtype):
    return _sprinkled(rng, rng.choice(ROUND, shape), [np.inf, -np.inf], 0.05)


def _sprinkled(rng, values, others, rate):
    """Replaces a share of the values, and at least one in a matrix."""
    lots = rng.random(values.shape)
    is_drawn = lots <= max(rate, lots.min() * (values.ndim > 1))
    return np.where(is_drawn, rng.choice(others, values.shape), values)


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

    def with_bad_indices(name, limit):
        arrays = case(name, _normal, n=3, m=3, k=3).arrays
        for key in INDICES:
            arrays[key][rng.integers(len(arrays[key]))] = rng.choice([limit, -limit - 1])
        return Case(name, arrays)

    return [
        case("ordinary", _normal, **dict(zip("nmk", rng.permutation([4, 5, 7]), strict=True))),
        case("long", _normal, **{"n": 3, "m": 4, "k": 5} | one_axis(rng.integers(8, longest + 1))),
        case("ties", _ties),
        case("from 0 to 1", _unit),
        case("far out", _far),
        case("NaN", _nan),
        case("infinite", _infinite),
        case("empty", _normal, **one_axis(0)),
        with_bad_indices("indices just outside", 3),
        with_bad_indices("indices far outside", 10**9),
    ]
