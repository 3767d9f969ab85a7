"""What programs are made of. To test another operation, add a line here, and its reference.

An entry is source text, which runs both on PyTensor and on `reference.NAMES`. In a pair, the
second text is the reference's. ``{p;q}`` is a choice. A ``$word`` is drawn once for each statement:

    $a      any floating variable        $axis   an axis of $a
    $b      one of the same shape        $axes   None, an axis or several
    $c      one that broadcasts to it    $dtype  the program's
    $d      any other                    others  from `WORDS`

A draw is dropped if the reference cannot take its shapes, so entries need not state any.
"""

from textwrap import dedent
from typing import NamedTuple

WORDS = {
    "number": "{0;1;-1;2;0.5;-1.5;3.0;0.1}",
    "keep": "keepdims={False;False;True}",
    "spread": "{$axes;$axes;$axis, ddof=1}",  # PyTensor takes ddof from each of several lengths
    "mask": "({$a > 0;$a <= $c;$b >= 1;$b < $a;pt.eq($a, $c);pt.neq($b, 0);~pt.isnan($b);"
    "($a > -1) & ($b < 1);($a > 1) | pt.isinf($b);($a > 0) ^ ($c > 0)})",
    "rows": "{i;i;j;i % $a.shape[0];j.astype('int32');pt.argsort($a.flatten(2).sum(1))}",
    "labels": "{j;j;i;$b.argmax(-1);pt.arange($a.shape[0]) % $a.shape[-1]}",
    "slice": "{1:;:-1;::2;::-1;1::3;-2:;:3;2:1;-1:0:-2;:100}",
    "write": "{inc;set}",
    "widths": "{1;2;(0, 3);(2, 1)}",
    "centred": "($a - $a.mean($axis, keepdims=True))",
}

ELEMENTWISE = [
    "$a {+;-} $c",
    "$a * $c",
    "$c {+;-;*} $a * $b",
    "$a / {$c;(1 + $c**2);(abs($c) + 1e-6);3}",
    "{$number - $a;$a * $number;-$a;$a + $number;1 / $a;pt.reciprocal($a);pt.square($a)}",
    "pt.{exp;expm1;exp2}({$a;-abs($a)})",
    "pt.{log;log1p;log2;log10}({$a;abs($a);$a**2 + 0.5})",
    "pt.{sigmoid;softplus;tanh}($a)",
    "pt.{sigmoid;softplus;tanh}($a * $b + $c)",
    "pt.{erf;erfc}($a)",
    "pt.{sin;cos;tan;sinh;cosh;arctan;arcsinh}($a)",
    "pt.{arcsin;arccos;arctanh}({$a / 4;pt.sin($a) / 2})",
    "pt.sqrt({$a;abs($a);abs($a) + 1})",
    "$a ** {0;1;2;3;4;5;-1;-2}",
    "abs($a) ** {0.5;-0.5;1.5;0.0;2.0}",
    "{abs($a) ** $c;$a ** pt.round($c);2.0 ** $a}",
    "$a {%;//} {2;0.75;-1.5;0.1;$c}",
    "pt.{floor;ceil;trunc;round;sign}($a) {+;*} $b",
    "{abs($a);pt.abs($a - $c)}",
    "pt.clip($a, {-1, 1;0, 2;0.5, 3.0;0, np.inf})",
    "pt.{maximum;minimum}($a, {$c;0;$number})",
    "pt.maximum($a, {0;$a * 0.25})",
    "pt.{switch;where}($mask, $a, {$c;$number;-np.inf})",
    "pt.switch($a > 0, $a, pt.expm1($a))",
    "pt.log(pt.switch($a > 0, $a, 1))",
    "pt.switch(pt.{log;sqrt}(abs($a)) > 0.25, $a, $c)",
    "{$mask * $a;$mask.astype($dtype) + $c}",
    "$a.astype({'int32';'int64';'bool';'float32';'float64'}).astype($dtype) + $b",
    "(pt.clip($a * 4, -99, 99).astype('int64') {//;%;*} {3;-4}).astype($dtype) * $b",
    "pt.logaddexp($a, $c)",
    "$a[..., None] {-;*} $d.ravel()[:4]",
    "0.5 * $a * (1 + pt.erf($a / np.sqrt(2)))",
]

# A compiler is tempted to simplify these, and may not.
AS_WRITTEN = [
    "pt.log(1 - {pt.clip($a, 0, 1);pt.sigmoid($a)} + 1e-8)",
    "pt.log({pt.sigmoid($a);pt.special.softmax($a, axis=$axis);abs($a);pt.exp($a)} + 1e-8)",
    "pt.exp(($a - $a.min()) / ($a.max() - $a.min() + 1e-8))",
    "pt.log1p(abs(pt.switch({pt.eq($a, $a);~pt.isnan($a)}, $a, 0)))",
    "pt.exp(-abs({$a - $a;$a * 0;$a / $a;($a + $b) - $b;$a * $b / $b}))",
    "pt.log(pt.erfc($a))",
    "pt.exp(pt.log({$a;abs($a)}))",
    "pt.sqrt($a) ** 2",
    "{pt.log(1 + abs($a));pt.exp($a) - 1;pt.log(pt.exp($a));pt.log(1 - pt.exp(-abs($a)))}",
    "{1 / (1 + pt.exp(-$a));pt.exp($a) / (1 + pt.exp($a));pt.log(1 / (1 + pt.exp(-$a)))}",
]

# These must be right where the formula as written overflows.
STABLE = [
    ("pt.log(pt.sigmoid($a))", "-pt.softplus(-$a)"),
    ("{pt.log(1 - pt.sigmoid($a));pt.log1p(-pt.sigmoid($a))}", "-pt.softplus($a)"),
    ("{pt.log(1 + pt.exp($a));pt.log1p(pt.exp($a))}", "pt.softplus($a)"),
    ("pt.log(pt.special.softmax($a, axis=$axis))", "pt.special.log_softmax($a, axis=$axis)"),
    ("pt.log(pt.exp($a).sum($axes, $keep))", "pt.logsumexp($a, $axes, $keep)"),
    (
        "pt.exp($a - $a.max($axis, keepdims=True))"
        " / pt.exp($a - $a.max($axis, keepdims=True)).sum($axis, keepdims=True)",
        "pt.special.softmax($a, axis=$axis)",
    ),
]

REDUCTIONS = [
    "$a.sum($axes, $keep)",
    "($a * $c).sum($axes, $keep)",
    "$a.mean($axes, $keep)",
    "$a.prod($axes, $keep)",
    "$a.max($axes, $keep)",
    "$a.min($axes, $keep)",
    "$a.var($spread, $keep)",
    "$a.std($spread, $keep)",
    "$mask.{any;all;sum;mean}($axes, $keep).astype($dtype)",
    "$a.{any;all}($axes).astype($dtype)",
    "pt.logsumexp({$a;$a * 30;pt.switch($mask, $a, -np.inf)}, $axes, $keep)",
    "$a.{argmax;argmin}({None;$axis;$axis}, $keep).astype($dtype)",
    "pt.linalg.norm($a, {ord=2;ord=2;ord=1;ord=np.inf}, axis=$axis, $keep)",
    ("pt.sqrt({($a**2);($a * $a);pt.square($a)}.sum($axes))", "root(($a**2).sum($axes))"),
    ("{pt.sqrt(($a**2).mean($axes));($a**2).mean($axes) ** 0.5}", "root(($a**2).mean($axes))"),
    ("pt.sqrt((($a - $c) ** 2).sum($axis, $keep))", "root((($a - $c) ** 2).sum($axis, $keep))"),
    "($a * $mask).sum($axes) / pt.maximum($mask.sum($axes), 1)",
    "pt.cumsum($a, axis={$axis;$axis;None})",
    "pt.cumsum($mask.astype('int64'), axis=$axis) * $a",
    "pt.cumprod($a, axis=$axis)",
    "pt.diff($a, axis=$axis)",
]

NORMALISATIONS = [
    "pt.special.softmax({$a;$a * $c;pt.switch($mask, $a, {-np.inf;-1e9})}, axis=$axis)",
    "pt.special.log_softmax({$a;$a * 30}, axis=$axis)",
    "pt.exp($a) / pt.exp($a).sum($axis, keepdims=True)",
    "{$a - pt.logsumexp($a, $axis, keepdims=True);pt.log(1 + pt.exp($a).sum($axis, $keep))}",
    "$centred / pt.sqrt($a.var($axis, keepdims=True) + 1e-5){; * $c}",
    "$centred * (($centred**2).mean($axis, keepdims=True) + 1e-5) ** -0.5",
    "$centred / ($a.std($axis, keepdims=True) + 1e-3)",
    "$a / pt.sqrt(($a**2).mean($axes, keepdims=True) + 1e-6)",
    "$a / pt.maximum(pt.linalg.norm($a, axis=$axis, keepdims=True), 1e-6)",
]

SORTING = [
    "pt.sort($a, axis={$axis;$axis;None})",
    "pt.argsort($a, axis=$axis{;, stable=True}).astype($dtype)",
    "pt.sort($a, axis=-1)[..., {-2:;:3;::-1}]",
    "pt.take_along_axis($b, pt.argsort(-$a, axis=-1)[..., :2], axis=-1)",
    "pt.switch($a >= pt.sort($a, axis=-1)[..., -2, None], $a, 0)",
]

INDEXING = [
    "$a[$slice]",
    "$a[{:, $slice;..., $slice;$slice, ::-1;None, $slice;$slice, None}]",
    "$a[{0;-1;1;:, 0;..., -1;1, 1:;i[0];:, j[-1]}]",
    "$a[$rows]",
    "$a[{:, i;..., j;$slice, i;i, 1:;i, None}]",
    "$a[{i[:, None] * (j > 0);pt.stack([i, i[::-1]])}]",
    "$a[pt.arange($a.shape[0]), $labels]",
    "$a[{i, i[::-1];i[:, None], j;i, :, i;:, j, j;0, :, j;i, 0;[0, -1, 0]}]",
    "pt.take($a, {i;j}, axis=$axis)",
    "pt.take_along_axis($a, pt.{argsort($b, $axis);argmax($b, $axis, keepdims=True)}, $axis)",
    "pt.take_along_axis($a, j[:, None], axis=-1)",
    "pt.eye($a.shape[-1], dtype=$dtype)[{i;j}]",
    "pt.eq(j[:, None], pt.arange($a.shape[-1])) * $a.ravel()[: $a.shape[-1]]",
    "$a[$slice].$write({$number;$d.sum()})",
    "$a[{1:;:-1}].$write($b[{1:;:-1}])",
    "$a[{..., 0;..., -1;..., i[0]}].$write($b[..., 0])",
    "$a[$rows].$write({$number;$b[$rows] * 2;$b[0]})",
    "$a[:, i].$write({$number;$b[:, i[::-1]]})",
    "$a[pt.arange($a.shape[0]), $labels].$write({$number;$b[:, 0]})",
    "$a[i[:, None], j].$write({$number;$d.sum()})",
    "pt.zeros_like($a)[j].inc($a[j[::-1]])",
    "$a[$mask].$write({$number;$b[$mask] * 2})",
]

# Their lengths depend on values.
SELECTIONS = [
    "$a[$mask]",
    "$a[$mask].{sum;mean;max}()",
    "$a[$b.flatten(2).sum(1) > 0]",
    "$a[..., $b.ravel()[: $a.shape[-1]] > 0]",
    "$a[pt.nonzero($mask){;[0]}]",
    "pt.stack(pt.nonzero({$a;$mask})).astype($dtype)",
    "$a[{: ($d > 0).sum() % 5;i[0] :;: $a.argmax() % 4;j[0] : j[-1]}]",
    "pt.arange(($a > 0).sum()) * $d.sum()",
    "pt.repeat($a, ($a.flatten(2)[:, 0] > 0) * 2, axis=0)",
]

LENGTHS = [
    "$a {/;*;+} {$a.shape[$axis];$a.size;pt.pow($a.shape[0], -0.5);pt.sqrt($a.shape[-1])}",
    "$a[{: $a.shape[0] // 2;$a.shape[0] - 2 :;: ($a.shape[0] + 1) % 3}]",
    (
        "$a.ravel()[: pt.ceil($a.size * 0.3).astype('int64')]",
        "$a.ravel()[: np.ceil($a.size * 0.3).astype('int64')]",
    ),
    "$a.ravel()[($a.size * {0.7;0.1;0.6}).astype('int64') :]",
    "$a * (pt.arange($a.shape[-1]) {/ $a.shape[-1];% 3;< 2;- 1})",
]

PRODUCTS = [
    "$a @ $d",
    "$a @ $d.mT",
    "$a.mT @ $b",
    "pt.dot($a, {$d;$d.T})",
    "pt.tanh($a @ $d + 1)",
    "pt.outer($a, $d.ravel()[:5])",
    "pt.tensordot($a, $d, {1;2;([0], [0]);([0], [1]);([1, 0], [0, 1]);([0, 2], [1, 0])})",
    "pt.einsum({'ij,jk->ik';'ij,kj->ki';'bij,jk->bik';'bij,bkj->bik';'bij,jb->ib'}, $a, $d)",
    "pt.einsum({'...i,...i->...';'...i,...j->...ji';'ij,ij->j';'ij,ik->k';'bij,bik->jk'}, $a, $b)",
    "pt.einsum({'ij->ji';'ij->';'bij->jb';'...i->...'}, $a)",
    "pt.einsum({'ii->i';'ii->'}, $a @ $b.T)",
    "pt.einsum('ij,jk,ij->ik', $a, $d, $b)",
    "pt.special.softmax($a @ $b.mT / pt.sqrt($a.shape[-1]), axis=-1) @ $b",
]

SHAPES = [
    "$a.{T;mT;ravel();flatten(2);swapaxes(0, $axis)}",
    "$a.dimshuffle({1, 0;'x', 0;1, 'x', 0;2, 0, 1;0, 2, 1})",
    "pt.moveaxis($a, $axis, {0;-1})",
    "$a{;.T}.reshape({(-1,);$a.shape[::-1];($a.shape[-1], -1);(-1, 1, $a.shape[0])})",
    "pt.expand_dims($a, $axis){;.squeeze($axis)}",
    "pt.broadcast_to($c, (2, *$a.shape))",
    "pt.concatenate([$a, {$b;$b, $a;$b * 2}], axis=$axis)",
    "pt.concatenate([$a[$slice], $b])",
    "pt.stack([$a, $b], axis=$axis)",
    "pt.split($a, [$a.shape[$axis] // 2, ($a.shape[$axis] + 1) // 2],"
    " n_splits=2, axis=$axis)[{0;1}]",
    "pt.pad($a, $widths{;, constant_values=1.5})",
    "pt.pad($a, $widths, mode={'edge';'wrap'})",
    "pt.pad($a, $widths, mode={'reflect';'symmetric'})",
    "pt.pad($a, [{;(0, 0), }(2, 3)], mode={'mean';'maximum';'minimum';'linear_ramp'})",
    "pt.tile($a, {2;(2, 1);(1, 3);(2, 1, 2)})",
    "pt.repeat($a, {2;3;1;0}, axis={$axis;$axis;None})",
    "pt.roll($a, {1;-2;7;i[0]}, axis={$axis;$axis;None})",
    "pt.flip($a, $axes)",
    "pt.{tril;triu}($a, {0;1;-1})",
    "pt.switch(pt.tri($a.shape[-2], $a.shape[-1], dtype='bool'), $a, {0;-np.inf})",
    "pt.diagonal($a, {0;1;-1}{;, -1, 0})",
    "pt.diag($a)",
]

CONTROL = [
    "grad_scale($a, {0.0;-1.0;0.5;2.0})",
    "grad_clip($a, {-1, 1;-0.25, 0.5;0, 3})",
    "$a * disconnected_grad({$c;pt.sqrt(abs($a))})",
    "$a + disconnected_grad(pt.round($a) - $a)",
    ("ifelse($a.sum() > 0, $a * 2, pt.tanh($a))", "$a * 2 if $a.sum() > 0 else pt.tanh($a)"),
    ("ifelse(($a > 0).all(), pt.log($a), -$a)", "pt.log($a) if ($a > 0).all() else -$a"),
    (
        "ifelse((abs(i) < $a.shape[0]).all(), $a[i].sum(0), $a.sum(0))",
        "$a[i].sum(0) if (abs(i) < $a.shape[0]).all() else $a.sum(0)",
    ),
]


class Block(NamedTuple):
    """A function whose `$body` is drawn too, and the `call` that uses it.

    `parameters` gives their values in the first call. The body ends in `$u`, which broadcasts to
    the first of them. It sees the variables around it, unless it `is_closed`.
    """

    parameters: dict
    returns: str
    call: str | tuple
    is_closed: bool = False


def _scan(arguments, then=""):
    return f"scan($f, {arguments}, return_updates=False){then}"


ROW, STATE = "$a[0]", "$b.sum(0).astype($dtype)"
NEXT = "{pt.tanh($h + $u);($h / 2 + $u);pt.maximum($h, $u);($h * pt.cos($u))}.astype($dtype)"

BLOCKS = [
    Block({"r": ROW}, "$result", _scan("[$a]{;, go_backwards=True}")),
    Block({"r": ROW, "h": STATE}, NEXT, _scan(f"[$a], [{STATE}]", "{;[-1]}")),
    Block({"r": ROW, "h": STATE}, NEXT, _scan(f"[$a], [{STATE}], go_backwards=True", "{;[-2:]}")),
    Block({"h": "$a"}, NEXT, _scan("[], [$a.astype($dtype)], n_steps={1;3;j.shape[0]}", "[-1]")),
    Block(
        {"r": ROW, "h": STATE, "s": "$d"},
        f"{NEXT}, $result + $h.sum()",
        f"pt.concatenate([each.ravel() for each in {_scan(f'[$a], [{STATE}, None], [$d]')}])",
    ),
    Block({"r": ROW, "s": ROW}, "$s - $u", _scan("[dict(input=$a, taps={[-1, 0];[0, 2]})]")),
    Block(
        {"r": ROW, "s": STATE, "h": STATE},
        "(pt.tanh($h + $u) - $s / 2).astype($dtype)",
        _scan("[$a], [dict(initial=$b[[0, 1, 0]].astype($dtype), taps={[-3, -1];[-3, -2]})]"),
    ),
    Block(
        {"r": ROW, "h": STATE},
        "($h + abs($u)).astype($dtype), until({$h.sum() > 2;($r > 1).any()})",
        _scan(f"[$a], [{STATE}]", "{;[-1];.sum(0)}"),
    ),
    Block(
        {"h": STATE, "s": "j[0]"},
        "($h / 2 + $a[$s] * $u).astype($dtype)",
        f"scan(lambda at, state: $f(state, at), [j], [{STATE}], return_updates=False)",
    ),
    Block({"r": ROW, "s": "$b[0]"}, "($u + $s).sum()", "pt.vectorize($f, $core)($a, $b)"),
    Block(
        {"r": "$a", "s": "$d", "i": "i", "j": "j"},
        "$result",
        ("boxed($f, $a, $d, i, j, inline={False;False;True})", "$f($a, $d, i, j)"),
        is_closed=True,
    ),
]

ENTRIES = [
    *ELEMENTWISE,
    *AS_WRITTEN,
    *STABLE,
    *REDUCTIONS,
    *NORMALISATIONS,
    *SORTING,
    *INDEXING,
    *SELECTIONS,
    *LENGTHS,
    *PRODUCTS,
    *SHAPES,
    *CONTROL,
    *BLOCKS,
    *BLOCKS,
]

# What the PyTensor text of a program needs.
PRELUDE = dedent("""
    import numpy as np
    import pytensor.tensor as pt
    from pytensor import scan
    from pytensor.compile.builders import OpFromGraph
    from pytensor.gradient import disconnected_grad, grad_clip, grad_scale
    from pytensor.ifelse import ifelse
    from pytensor.scan.utils import until

    def boxed(f, *values, inline):
        inputs = [value.type() for value in values]
        return OpFromGraph(inputs, [f(*inputs)], inline=inline, on_unused_input="ignore")(*values)
""")
