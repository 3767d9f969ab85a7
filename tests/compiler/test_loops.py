"""What holds outside a scan holds inside it."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan import until
from scipy import special
from support import assert_close, normal

import toolkit as tk
from toolkit.graph.nodes import nodes_of


def scan(*arguments, **named):
    return pytensor.scan(*arguments, **named, return_updates=False)


def unrolled(step, sequences, outputs_info):
    """`scan` for one state, spelt out for 4 steps."""
    states = [outputs_info]
    for t in range(4):
        states.append(step(*(x[t] for x in sequences), states[-1]))
    return pt.stack(states[1:])


def recurrent(loop, p, x):
    def step(x, ids, h):
        gate = pt.sigmoid(x @ p["w"][:, :3] + h @ p["u"] + p["b"])
        picked = p["table"][ids] + p["table"][h.argmax(1)]
        return gate * h + (1 - gate) * pt.tanh((gate * h) @ p["u"].T + picked + x @ p["w"][:, 3:])

    return loop(step, [x, x.argmax(2)], pt.zeros((x.shape[1], 3), x.dtype) + p["b"])


def attending(loop, p, x):
    keys = pt.tanh(x @ p["w"])

    def step(t, h):
        scores = pt.einsum("tbd,bd->tb", keys[..., :3], h)
        return (
            pt.einsum("tb,tbd->bd", pt.special.softmax(scores, axis=0), keys[..., 3:])
            + keys[t, :, :3]
        )

    return loop(step, [pt.arange(4)], keys[0, :, :3])


def nested(loop, p, x):
    def step(row, h):
        return loop(lambda item, g: pt.tanh(g @ p["u"] + item[:3] * row.sum()), [row], h)[-1]

    return loop(step, [x[:, :4]], p["b"])


def growing(loop, p, x):
    return loop(
        lambda t, h: pt.tanh((x[: t + 1, 0] @ p["w"]).sum(0)[:3] + h), [pt.arange(4)], p["b"]
    )


@pytest.mark.parametrize(
    "model", [recurrent, attending, nested, pytest.param(growing, marks=pytest.mark.slow)]
)
def test_a_scan_has_the_derivatives_of_its_unrolled_form(model):
    shapes = {"w": (5, 6), "u": (3, 3), "b": (3,), "table": (5, 3), "x": (4, 4, 5)}
    arrays = {name: normal(*shape) / 2 for name, shape in shapes.items()}

    def derivatives(loop, p):
        def cost(p):
            p = {name: pt.specify_shape(p[name], shapes[name]) for name in p}
            return pt.sin(model(loop, p, p["x"])).sum()

        def penalty(p):
            grads = pt.concatenate([g.ravel() for g in tk.grad(cost)(p).values()])
            return (grads**2).sum(), grads

        second, first = tk.grad(penalty, has_aux=True)(p)
        return {"first": first, "second": pt.concatenate([g.ravel() for g in second.values()])}

    function = tk.function(derivatives)
    assert_close(function(scan, arrays), function(unrolled, arrays), 1e-4)


def test_several_taps(backend):
    def fibonacci(start, w):
        first = {"initial": start, "taps": [-3, -1]}
        return scan(lambda a, b: w * a + b, outputs_info=first, n_steps=4)[-2:].sum()

    # The terms are a + c, wb + (wa + c)..., so the sum is 2wa + 2wb + 2wc + 2c + w(wa + c).
    value, dstart, dw = tk.value_and_grad(fibonacci, 0, 1)([1.0, 2.0, 3.0], 2.0)
    assert (value, dstart.tolist(), dw) == (40, [8, 4, 8], 19)


@pytest.mark.parametrize("backend", ["numba", "python"])
def test_a_scan_that_stops_early(backend):
    def squares(x):
        def step(item, total):
            return total + item**2, until(total + item**2 > 10)

        return scan(step, x, pt.zeros((), x.dtype))[-1]

    tk.set_backend(backend)
    value, grad = tk.value_and_grad(squares)(np.arange(1.0, 6))
    assert (value, grad.tolist()) == (14, [2, 4, 6, 0, 0])


def test_logsumexp_does_not_overflow_in_a_scan(backend):
    def partition(scores, moves):
        def step(score, alpha):
            return pt.logsumexp(alpha[:, None] + moves, axis=0) + score

        return pt.logsumexp(scan(step, scores[1:], scores[0])[-1])

    scores, moves = 5 + normal(40, 3), normal(3, 3)
    alpha = scores[0].astype(float)
    for score in scores[1:]:
        alpha = special.logsumexp(alpha[:, None] + moves, axis=0) + score
    value, marginals = tk.value_and_grad(partition)(scores, moves)
    assert_close(value, special.logsumexp(alpha))
    assert_close(marginals.sum(1), np.ones(40))


@pytest.mark.parametrize("bad", [5, -6, 10**9])
@pytest.mark.parametrize(
    "pick",
    [
        lambda table, ids, h: table[ids].sum(1) + h,
        lambda table, ids, h: (table + h.sum())[ids, pt.arange(2)],
        lambda table, ids, h: (table + h.sum())[ids[1], :2],
    ],
)
def test_indices_are_checked_in_a_scan(pick, bad, backend):
    def looked_up(table, ids):
        return scan(lambda ids, h: pick(table, ids, h), ids, table[0, :2]).sum()

    function = tk.value_and_grad(looked_up)
    function(normal(5, 3), [[0, 4], [-5, 1]])
    with pytest.raises(ValueError, match=f"index {bad} is out of"):
        function(normal(5, 3), [[0, 4], [1, bad]])


def test_a_scan_from_float64_zeros_is_narrowed(backend, programs):
    def smoothed(x):
        return scan(lambda item, h: 0.9 * h + item / np.sqrt(2), x, pt.zeros(x.shape[1]))

    y = tk.function(smoothed)(np.ones((2, 3)))
    assert y.dtype == "float32"
    assert_close(y[:, 0], np.array([1, 1.9]) / np.sqrt(2))
    (loop,) = (node for node in nodes_of(programs[0].outputs) if hasattr(node.op, "info"))
    assert {x.dtype for x in (*loop.op.inner_inputs, *loop.op.inner_outputs)} == {"float32"}


def test_a_scan_stays_wide_on_purpose(backend):
    def total(x):
        return scan(lambda item, h: h + item.astype("float64"), x, pt.zeros(()))[-1]

    assert tk.function(total)([1e8, 1.0]) == 1e8 + 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda i, h, table: h + table[i], r"Subtensor cannot take shapes \(5, 3\): index 9"),
        (lambda i, h, table: h + table[:, 0], r"Add cannot take shapes \(3,\) and \(5,\)"),
        (lambda i, h, table: h[1:], r"one shape in all steps .* got \(3,\) and then \(2,\)"),
    ],
)
def test_an_error_in_a_scan_names_the_operation_in_its_body(step, message, backend):
    def last(ids, table):
        return pytensor.scan(step, ids, table[0], table, return_updates=False)[-1]

    with pytest.raises(ValueError, match=message):
        tk.function(last)([1, 2, 9], np.ones((5, 3)))


@pytest.mark.parametrize("reach", [1, 2, 4, 5, 9])
def test_a_truncated_gradient_reaches_only_the_last_steps(reach):
    def step(row, older, newer, w):
        return pt.tanh(newer @ w + row) + 0.5 * older

    def scanned(x, first, w):
        taps = {"initial": first, "taps": [-2, -1]}
        states = pytensor.scan(step, x, [taps], w, truncate_gradient=reach, return_updates=False)
        return pt.sin(states).sum()

    def unrolled(x, first, w):
        states = [first[0], first[1]]
        for i in range(5):
            new = step(x[i], *states[-2:], w)
            states.append(new if i >= 5 - reach else pytensor.gradient.disconnected_grad(new))
        return pt.sin(pt.stack(states[2:])).sum()

    inputs = normal(5, 3), normal(2, 3), normal(3, 3)
    got, want = (tk.grad(f, 0, 1, 2)(*inputs) for f in (scanned, unrolled))
    for ours, theirs in zip(got, want, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("use", [lambda row, w: row * w[0], lambda row, w: row @ w])
def test_a_weights_gradient_is_clipped_in_each_step(use, backend):
    def total(w, rows):
        def step(row):
            return use(row, pytensor.gradient.grad_clip(pt.specify_shape(w, (1, 1)), -1, 1))

        return pytensor.scan(step, [rows], return_updates=False).sum()

    assert_close(tk.grad(total)(normal(1, 1), np.array([[2], [3], [-0.5]], "f")), [[1.5]])
