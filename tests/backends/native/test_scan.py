"""Scans on the kernels, against PyTensor's own loop."""

import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, everything, gradients, normal

import toolkit as tk
from toolkit import layers
from toolkit.backends.native import schedule
from toolkit.graph.nodes import nodes_of


def scan(*args, **named):
    return pytensor.scan(*args, **named, return_updates=False)


def taps(x, w):
    def step(before, now, h3, h1):
        return pt.tanh(h3 @ w + before * now - h1)

    return scan(step, {"input": x, "taps": [-1, 0]}, {"initial": x[:3], "taps": [-3, -1]})


def swapping(x, w):
    a, b, c = scan(
        lambda row, a, b: (b, a @ w + row, a * row), x, [x[0], x[1], None], go_backwards=True
    )
    return a[-1] + b + c


def nested(x, w):
    def outer(block, total):
        return scan(lambda row, h: pt.tanh(h @ w + row), block, total)[-1]

    return scan(outer, x, w[0])


CASES = {
    "last only": lambda x, w: scan(lambda h: pt.tanh(h @ w), outputs_info=x[0], n_steps=7)[-1],
    "no state": lambda x, w: scan(lambda row: row @ w, x),
    "truncated": lambda x, w: scan(
        lambda row, h: pt.tanh(h @ w + row), x, x[0], truncate_gradient=2
    ),
    "taps": taps,
    "swapping": swapping,
    "nested": nested,
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name, monkeypatch):
    seen, bind = [], schedule.Schedule.bind
    monkeypatch.setattr(
        schedule.Schedule, "bind", lambda self, *args: seen.append(self) or bind(self, *args)
    )
    model, results = Apply(lambda _, x, w: CASES[name](x, w), normal(6, 2, 3), normal(3, 3)), []
    for backend in ("python", "numba", "c"):
        tk.set_backend(backend)
        model.zero_grad_parameters()
        _, y = model.accumulate_gradients(
            None, None, lambda y, _: pt.sin(y).sum(), return_output=True
        )
        results.append(gradients(model) | {"output": y})
    assert_close(results[1], results[0])
    assert_close(results[2], results[0])
    assert [str(node.op) for node in nodes_of(seen[0].results)] == ["Stage"]


@pytest.mark.parametrize(("rows", "target"), [(2, None), (1, 1.0)])
def test_a_check_that_fails_at_a_late_step_changes_nothing(backend, rows, target):
    class Cell(tk.Module):
        hidden_size = 2

        def __init__(self):
            self.table = layers.Embedding(3, 2)

        def symb_forward(self, token, h):
            return h + self.table(token)

    model = layers.Recurrent(Cell())
    step = tk.TrainStep(model, lambda y, t: y[1].sum() if t is None else y[1] * t, tk.optim.SGD(1))
    step([[0, 1, 2]] * rows, target)
    before = everything(model)
    with pytest.raises(ValueError, match="expected whole indices from 0 to 2"):
        step([[0, 1, 3]] * rows, target)
    assert_same(everything(model), before)


def test_a_body_without_kernels_is_left_to_the_backend():
    model, x = Apply(lambda x: scan(lambda row, h: h + pt.cumsum(row), x, x[0])), normal(3, 4)
    assert_close(model.forward(x), x[0] + x.cumsum(0).cumsum(1))


def test_a_sequence_that_is_too_short_is_refused():
    model = Apply(lambda x: scan(lambda row: row * 2, x, n_steps=4))
    assert model.forward(normal(4, 2)).shape == (4, 2)
    with pytest.raises(ValueError, match=r"too short|required number of steps"):
        model.forward(normal(3, 2))
