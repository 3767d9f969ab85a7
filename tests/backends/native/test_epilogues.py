"""A loop inside a product gives the very bits that it gives on its own."""

import numpy as np
import pytensor.tensor as pt
import pytest
from natively import Natively, assert_equal
from support import normal

import toolkit as tk
from toolkit.compiler.program import prepare
from toolkit.functional import conv2d
from toolkit.kernels import epilogues, winograd
from toolkit.tracing import current


def last(x):
    return pt.moveaxis(x, 1, -1)


def matrices(rows, depth, columns):
    return pt.dot, lambda n: [(n(*rows), n(*depth)), (None, n(*columns))]


def images(groups, each, side):
    return (
        lambda x, w: last(conv2d(x, w, padding=1, groups=groups)),
        lambda n: [(n(2, 4), groups * each, n(*side), n(*side)), (groups * each, each, 3, 3)],
    )


PRODUCTS = {
    "few rows": matrices((2, 4), (2, 90), (2, 200)),
    "deep": matrices((2, 30), (600, 1500), (2, 30)),
    "wide": matrices((5, 40), (2, 20), (520, 1200)),
    "tall": matrices((200, 900), (2, 20), (2, 70)),
    "depthwise": images(21, 1, (3, 30)),
    "grouped": images(3, 5, (3, 20)),
    "few squares": images(1, 19, (2, 12)),
    "many squares": images(1, 19, (25, 40)),
}
LOOPS = {
    "activation": lambda y, like, row: [pt.tanh(y)],
    "norm and residual": lambda y, like, row: [pt.maximum(y * row + row[::-1] + like, 0)],
    "the product is needed too": lambda y, like, row: [pt.sigmoid(y), y, y.sum()],
    "another dtype": lambda y, like, row: [y > row],
}


@pytest.fixture
def joins(monkeypatch):
    made, join = [], epilogues._joined
    monkeypatch.setattr(epilogues, "_joined", lambda *steps: made.append(steps) or join(*steps))
    return made


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("name", PRODUCTS)
def test_on_random_shapes(name, loop, threads, joins, monkeypatch):
    rng, (product, draw) = np.random.default_rng([*name.encode(), *loop.encode()]), PRODUCTS[name]
    monkeypatch.setattr(winograd, "pays", lambda *_: "squares" in name)
    stream = []
    for _ in range(4):
        a, b = draw(lambda low, high: int(rng.integers(low, high)))
        b = (b[0] or a[1], *b[1:])
        y = (a[0], *a[2:], b[0]) if len(a) == 4 else (a[0], b[1])
        stream.append([rng.standard_normal(shape, "float32") for shape in (a, b, y, y[-1:])])

    def function(a, b, like, row):
        b = pt.specify_shape(b, stream[0][1].shape) if b.ndim == 4 else b
        return prepare(LOOPS[loop](product(a, b), like, row), "float32", ())

    def results():
        compiled = Natively(function, *stream[0], threads=threads)
        return [y for arrays in stream for y in compiled(*arrays)]

    fused = results()
    assert joins
    monkeypatch.setattr(epilogues, "fuse", lambda steps, needed: steps)
    for pair in zip(fused, results(), strict=True):
        assert_equal(*pair)


def test_a_loop_that_reads_across_the_result_waits_for_all_of_it(threads):
    a = normal(150, 150)
    found = Natively(lambda a: prepare([(y := a @ a) - y.T], "float32", ()), a, threads=threads)(a)
    np.testing.assert_allclose(found[0], a @ a - (a @ a).T, atol=1e-4)


class Stepping(tk.Module):
    def __init__(self, rule):
        super().__init__()
        self.state, self.rule = tk.Buffer(normal(150, 150)), rule

    def symb_forward(self, x, index):
        current().update(self.state, self.rule(self.state, x))
        return x[index]


@pytest.mark.parametrize(
    "rule", [lambda w, x: w + x @ x, lambda w, x: w - w @ x, lambda w, x: abs(x @ w)]
)
def test_state_is_written_after_its_last_use_and_after_every_check(rule, threads):
    tk.set_num_threads(threads)
    model, x = Stepping(rule), normal(150, 150, seed=1)
    before = model.state.get_value()
    with pytest.raises(ValueError, match="150"):
        model.forward(x, 150)
    assert_equal(model.state.get_value(), before)
    model.forward(x, 0)
    np.testing.assert_allclose(model.state.get_value(), rule(before, x), atol=1e-4)
