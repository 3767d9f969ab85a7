"""Attention is found in its many spellings, and then gives what the formula as written gives."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.tensor.special import softmax
from support import Apply, assert_close, assert_same, gradients, inner_product, normal

import toolkit as tk
from toolkit import functional as F  # noqa: N812
from toolkit import layers
from toolkit.compiler import program
from toolkit.graph.nodes import nodes_of
from toolkit.ops.attention import Attention, Kind
from toolkit.ops.softmax import Softmax
from toolkit.tracing import cache

BIAS, TRUE, FALSE, LIMIT = Kind
BATCH, HEADS, STEPS, SIZE = 2, 4, 53, 6
IS_TOKEN = np.arange(STEPS) < np.array([[STEPS - 20], [STEPS]])
sdpa = F.scaled_dot_product_attention


def plain(edit):
    """Attention whose scores go through ``edit(scores, steps, is_token, bias)``."""

    def attend(is_token, q, k, v, bias):
        scores = q @ k.mT / pt.sqrt(q.shape[-1])
        return softmax(edit(scores, q.shape[2], is_token[:, None, None], bias), axis=-1) @ v

    return attend


def distances(n):
    return pt.arange(n)[:, None] - pt.arange(n)


def heads_last(is_token, q, k, v, bias):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    weights = softmax(pt.einsum("bqhd,bkhd->bkhq", q * 0.3, k), axis=1)
    return pt.einsum("bkhd,bkhq->bqhd", v, weights)


def exponentials(is_token, q, k, v, bias):
    scores = 0.5 * (q @ k.mT) + bias
    powers = pt.exp(scores - scores.max(-1, keepdims=True))
    return (powers / powers.sum(-1, keepdims=True)) @ v


def grouped(is_token, q, k, v, bias):
    groups = q.reshape((BATCH, 2, 2, STEPS, SIZE))
    weights = softmax(pt.einsum("bgrqd,bgkd->bgrqk", groups, k[:, :2]), axis=-1)
    return pt.einsum("bgrqk,bgkd->bgrqd", F.dropout(weights, 0.3), v[:, :2])


SPELLINGS = {
    "no mask": (plain(lambda s, n, keep, bias: s), []),
    "tril of booleans": (
        plain(lambda s, n, *_: pt.where(pt.tril(pt.ones((n, n), "bool")), s, -np.inf)),
        [LIMIT],
    ),
    "tril equal to 0": (
        plain(lambda s, n, *_: pt.where(pt.eq(pt.tril(pt.ones((n, n))), 0), -np.inf, s)),
        [LIMIT],
    ),
    "triu": (
        plain(lambda s, n, *_: pt.switch(pt.triu(pt.ones((n, n)), 1), -np.inf, s)),
        [LIMIT],
    ),
    "triu of infinities": (
        plain(lambda s, n, *_: s + pt.triu(pt.full((n, n), -np.inf), 1)),
        [LIMIT],
    ),
    "tri with a finite fill": (plain(lambda s, n, *_: pt.where(pt.tri(n), s, -1e9)), [LIMIT]),
    "a small fill": (plain(lambda s, n, keep, bias: pt.where(keep, s + bias, 0.5)), [BIAS, FALSE]),
    "a fill over hidden keys": (
        plain(lambda s, n, keep, _: pt.where(keep, pt.where(pt.tri(n), s, -np.inf), -1.0)),
        [LIMIT, FALSE],
    ),
    "causal and padded": (
        plain(lambda s, n, keep, _: pt.where(keep & pt.tri(n, dtype="bool"), s, -np.inf)),
        [FALSE, LIMIT],
    ),
    "a window": (plain(lambda s, n, *_: pt.where(abs(distances(n)) > 5, -np.inf, s)), [TRUE]),
    "a finite mask that is added": (plain(lambda s, n, keep, _: s + (1 - keep) * -1e4), [BIAS]),
    "a bias that is subtracted": (plain(lambda s, n, keep, bias: s - bias[:, :, :]), [BIAS]),
    "a bias for each query": (plain(lambda s, n, keep, bias: s + bias[:, :, 0, None]), [BIAS]),
    "scaled last": (
        plain(lambda s, n, keep, bias: pt.where(keep, bias + s, -3.0) / 2),
        [BIAS, FALSE],
    ),
    "a temperature for each head": (
        plain(lambda s, n, keep, bias: s * pt.exp(bias[:, 0, 0, None, None])),
        [],
    ),
    "heads last": (heads_last, []),
    "exponentials": (exponentials, [BIAS]),
    "grouped, with dropout": (grouped, []),
    "matrices": (lambda _, q, k, v, b: softmax(pt.dot(q[0, 0], k[0, 0].T), -1).dot(v[0, 0]), []),
    "shared queries": (lambda _, q, k, v, b: softmax(q[0] @ k.mT, -1) @ v, []),
    "one query": (lambda _, q, k, v, b: softmax(q[:, :, 0, None] @ k.mT, -1) @ v, []),
    "one head of keys": (lambda _, q, k, v, b: sdpa(q, k[:, 0, None], v[:, 0, None]), []),
    "function": (
        lambda keep, q, k, v, b: sdpa(
            q, k[:, :2], v[:, :2], keep[:, None, None], 0.2, True, 1, True
        ),
        [FALSE, LIMIT],
    ),
    "function with a bias": (lambda keep, q, k, v, b: sdpa(q, k, v, b), [BIAS]),
}


def results(attend, is_token=IS_TOKEN, **given):
    shape = BATCH, HEADS, STEPS, SIZE
    arrays = {name: normal(*shape, seed=i) for i, name in enumerate("qkv")} | given
    model = Apply(
        lambda *inputs: attend(*inputs).ravel(), *arrays.values(), normal(HEADS, STEPS, STEPS)
    )
    tk.seed(0)
    weigh = lambda y, _: inner_product(y, pt.cos(pt.arange(y.size)).astype(y.dtype))  # noqa: E731
    _, output = model.accumulate_gradients(is_token, 0.0, weigh, return_output=True)
    return gradients(model) | {"output": output}


def ops_in(compiled, kind):
    nodes = nodes_of([*compiled.outputs, *compiled.updates.values()])
    return [node.op for node in nodes if isinstance(node.op, kind)]


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_fused_and_keeps_its_value(name, programs, monkeypatch):
    attend, kinds = SPELLINGS[name]
    fused = results(attend)
    (op,) = ops_in(programs[-1], Attention)
    assert [mask.kind for mask in op.masks] == kinds
    assert not ops_in(programs[-1], Softmax)
    tk.set_backend("python")
    defined = results(attend)
    monkeypatch.setattr(program, "fuse_attention", lambda node, inputs: None)
    monkeypatch.setattr(cache, "_executables", {})
    written = results(attend)
    assert not ops_in(programs[-1], Attention)
    assert_close(fused, written)
    assert_close(defined, written)


@pytest.mark.parametrize("junk", [np.nan, np.inf])
@pytest.mark.parametrize(
    "edit",
    [
        lambda s, n, keep, _: pt.where(keep, s, -np.inf),
        lambda s, n, keep, _: s + pt.log(keep.astype("float32")),
    ],
)
def test_hidden_keys_may_hold_anything(edit, junk):
    is_token = np.random.default_rng(0).random((BATCH, STEPS)) < 0.7
    spoilt = {
        name: np.where(is_token[:, None, :, None], normal(BATCH, HEADS, STEPS, SIZE, seed=i), junk)
        for i, name in [(1, "k"), (2, "v")]
    }
    spoilt = {name: x.astype("float32") for name, x in spoilt.items()}
    assert_same(results(plain(edit), is_token, **spoilt), results(plain(edit), is_token))


@pytest.mark.parametrize("name", ["k", "v"])
def test_a_nan_reaches_the_queries_that_see_it_and_no_others(name):
    x = normal(BATCH, HEADS, STEPS, SIZE)
    x[1, 2, 30, 3] = np.nan
    found = results(lambda _, q, k, v, b: sdpa(q, k, v, is_causal=True), **{name: x})
    expected = np.zeros(x.shape, bool)
    expected[1, 2, 30:] = True
    np.testing.assert_array_equal(np.isnan(found["weights.0"]), expected)
    expected[..., [0, 1, 2, 4, 5]] &= name == "k"
    np.testing.assert_array_equal(np.isnan(found["output"]), expected.ravel())


def test_a_query_that_sees_nothing_gives_nan_as_written_and_zeros_in_the_function():
    is_token = IS_TOKEN & np.array([[True], [False]])
    written = results(plain(lambda s, n, keep, _: pt.where(keep, s, -np.inf)), is_token)
    assert np.isnan(written["output"]).reshape(2, -1).mean(axis=1).tolist() == [0, 1]
    found = results(lambda keep, q, k, v, b: sdpa(q, k, v, keep[:, None, None]), is_token)
    assert not any(found[name].reshape(2, -1)[1].any() for name in ("output", "weights.0"))
    assert all(np.isfinite(x).all() for x in found.values())


@pytest.mark.parametrize(
    "edit",
    [
        lambda s, n, keep, _: pt.where(pt.tri(n, n - 1), s, -np.inf),
        lambda s, n, keep, _: pt.where(pt.tri(n + 1, n), s, -np.inf),
        lambda s, n, keep, _: pt.where(keep[..., :1], s, -np.inf),
        lambda s, n, keep, bias: s + bias[1:],
    ],
)
def test_a_mask_of_another_shape_is_refused(edit):
    with pytest.raises(ValueError, match=r"shape|length"):
        results(plain(edit))


@pytest.mark.parametrize("uses_weights", [False, True])
def test_the_layer_computes_weights_only_for_who_uses_them(uses_weights, programs):
    layer = layers.MultiheadAttention(8, 2, 0.1, rotary=layers.RotaryPositions(4))

    def attend(x, is_padding):
        y, weights = layer(x, key_padding_mask=is_padding, is_causal=True)
        return y.sum() + weights.sum() if uses_weights else y.sum()

    tk.grad(attend)(normal(BATCH, STEPS, 8), ~IS_TOKEN)
    assert len(ops_in(programs[-1], Attention)) == 1
    assert len(ops_in(programs[-1], Softmax)) == uses_weights


def test_mapped_gradients_and_second_derivatives():
    q, k = normal(3, 30, 4, dtype="float64"), normal(30, 4, dtype="float64")
    gradient = tk.grad(lambda k, q: pt.square(sdpa(q, k, k, is_causal=True)).sum(), dtype="float64")
    each = tk.function(lambda k, q: tk.vmap(lambda x: gradient(k, x))(q), dtype="float64")(k, q)
    assert_close(each, np.stack([gradient(k, x) for x in q]), 1e-12)
    direction, step = normal(30, 4, seed=1, dtype="float64"), 1e-6
    curved = tk.grad(lambda k, q: (gradient(k, q) * direction).sum(), dtype="float64")(k, q[0])
    ahead, behind = (gradient(k + sign * step * direction, q[0]) for sign in (1, -1))
    assert_close(curved, (ahead - behind) / (2 * step), 1e-7)
