"""Runs a graph on the kernels alone, with no backend to compile for."""

import ctypes

import numpy as np
import pytensor.tensor as pt

from toolkit.backends.native.schedule import Schedule
from toolkit.graph.nodes import nodes_of
from toolkit.kernels import build
from toolkit.kernels.array import ABSOLUTE


def place_apart(self, kept):
    """Gives each array memory of its own, full of NaN, where AddressSanitizer sees its ends."""
    for block in {x.block for step in self.steps for x in (*step.writes, *step.reads)}:
        if block.slot is None:
            self.constants.append(np.full(block.nbytes, 0xFF, "uint8"))
            block.slot, block.offset = ABSOLUTE, self.constants[-1].ctypes.data
    return 0


def strided(rng, array):
    """The same values, most often with permuted, stepped or reversed strides."""
    if rng.random() < 0.3 or not array.ndim:
        return array
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 1, 2, -1], array.ndim)
    stored = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
    view = stored.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


class Natively:
    """`function` of arrays like these. It must need nothing but one stage."""

    def __init__(self, function, *arrays, threads=1):
        shapes = [[1 if n == 1 else None for n in np.shape(x)] for x in arrays]
        self.inputs = [
            pt.tensor(dtype=np.asarray(x).dtype, shape=shape)
            for x, shape in zip(arrays, shapes, strict=True)
        ]
        results = function(*self.inputs)
        self.is_single = not isinstance(results, list | tuple)
        schedule = Schedule(self.inputs, {}, [results] if self.is_single else list(results), {})
        assert [str(node.op) for node in nodes_of(schedule.results)] == ["Stage"]
        self.results, self.frame = schedule.results, schedule.bind([], threads)

    def __call__(self, *arrays):
        given = dict(zip(self.inputs, map(np.asarray, arrays), strict=True))
        imports = [given[x] for x in self.results[0].owner.inputs[1:]]
        key = [n for x in imports for n in (*x.shape, *x.strides)]
        library, frame = build.load(build.source_of("runtime")), int(self.frame.address)
        word = ctypes.c_int64
        port = ctypes.POINTER(word).from_address(frame)
        for i, value in enumerate([x.ctypes.data for x in imports] + key):
            port[i] = value
        prepare = ctypes.PYFUNCTYPE(ctypes.POINTER(word), *[word] * 4)(("prepare", library))
        if not (shapes := prepare(frame, 1, len(imports), len(key))):
            raise self.frame.abandon()
        lengths = iter(shapes[: sum(y.ndim for y in self.results)])
        outputs = [np.empty([next(lengths) for _ in range(y.ndim)], y.dtype) for y in self.results]
        for i, output in enumerate(outputs):
            port[i] = output.ctypes.data
        if library.run(word(frame)):
            raise self.frame.abandon()
        return outputs[0] if self.is_single else outputs


def natively(function, *arrays, threads=1):
    return Natively(function, *arrays, threads=threads)(*arrays)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)
