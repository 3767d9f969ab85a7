"""The reference's ranges hold PyTorch's results, in both precisions and on all kinds of input."""

from itertools import accumulate

import numpy as np
import pytest
from differential.cases import draw_cases
from differential.comparison import NOISE, PARTS, WEIGHTS, expectations, is_allowed, is_narrow
from differential.programs import Program, Statement
from differential.tape import RefusedError

# The reference's spelling, and PyTorch's if it takes more than `torch` for `pt`.
TWINS = [
    *(f"pt.{name}(x)" for name in ["exp", "expm1", "exp2", "log", "log1p", "log2", "log10"]),
    *(f"pt.{name}(x)" for name in ["sigmoid", "tanh", "erf", "erfc", "sqrt", "abs", "reciprocal"]),
    *(f"pt.{name}(x)" for name in ["sin", "cos", "tan", "sinh", "cosh"]),
    *(f"pt.{name}(x)" for name in ["arctan", "arcsin", "arccos", "arcsinh", "arctanh"]),
    *(f"pt.{name}(x) * y" for name in ["floor", "ceil", "trunc", "round", "sign"]),
    *(f"pt.{name}(x, y)" for name in ["maximum", "minimum", "logaddexp"]),
    *(f"x**{power}" for power in (0, 1, 2, 3, 5, -1, -2)),
    *(f"x.{name}(1)" for name in ["sum", "mean", "prod", "logsumexp", "cumsum", "softmax"]),
    "x.log_softmax(0)",
    # PyTorch differentiates its own cumprod by dividing, which loses digits.
    ("x.cumprod(1)", "pt.stack([*accumulate(x.unbind(1), pt.mul)], 1)"),
    "x * y - v / y",
    "abs(x) ** y + abs(v) ** 0.5",
    "pt.clip(x, -1, 1)",
    "pt.where((x > 0) & (y <= v) | pt.isnan(x), x, v)",
    "pt.log(1 - pt.sigmoid(x) + 1e-8)",
    "pt.exp(x) / pt.exp(x).sum(1, keepdims=True)",
    "pt.tanh(x @ w) @ w.T",
    "pt.einsum('bij,jb->ib', t, w)",
    "pt.einsum('ij,jk,ij->ik', x, w, y)",
    "pt.tensordot(t, x, 2)",
    "x[i] * x[pt.arange(x.shape[0]), j].sum()",
    "t[:, i[:, None], j]",
    "x[y > 0]",
    "pt.tril(x, 1) + pt.triu(y)",
    "pt.tile(x, (2, 1)).roll(2, 0).diagonal(1)",
    ("x % 0.75 + x // y", "x % 0.75 + (x // y).detach()"),
    ("pt.softplus(x)", "pt.nn.functional.softplus(x, threshold=80)"),
    ("x.max(0) - y.min((0, 1))", "x.amax(0) - y.amin((0, 1))"),
    "x.argmax(1) + 10 * y.argmin(1)",
    ("x.var(1, ddof=1)", "x.var(1)"),
    ("t.std((0, 2))", "t.std((0, 2), correction=0)"),
    ("x.std(1)", "x.std(1, correction=0)"),
    ("pt.linalg.norm(x, axis=1)", "x.norm(dim=1)"),
    ("pt.linalg.norm(x, ord=1, axis=1)", "x.norm(1, dim=1)"),
    ("pt.sort(x, 1)", "x.sort(dim=1, stable=True).values"),
    ("pt.take_along_axis(y, x.argsort(0), 0)", "y.gather(0, x.argsort(dim=0, stable=True))"),
    ("x[j].inc(y)", "x.index_put((j,), y, accumulate=True)"),
    ("x[1:].set(y[:-1])", "x.slice_scatter(y[:-1], 0, 1)"),
    (
        "pt.pad(t, [(0, 0), (0, 0), (1, 1)], 'reflect')",
        "pt.nn.functional.pad(t, (1, 1), 'reflect')",
    ),
    ("scan(lambda r, h: r + h, [x], [v])", "x.cumsum(0) + v"),
]


def with_torch(torch, text, program, case):
    tensors = {name: torch.tensor(array) for name, array in case.arrays.items()}
    wrt = [tensors[name].requires_grad_() for name in program.wrt]
    parts = [eval(text, {"pt": torch, "accumulate": accumulate} | tensors).ravel().to(wrt[0].dtype)]
    for _ in range(program.order):
        cost = (parts[-1] * torch.tensor(WEIGHTS[: len(parts[-1])])).sum() + 0 * wrt[0][:0].sum()
        found = torch.autograd.grad(cost, wrt, create_graph=True, materialize_grads=True)
        parts.append(torch.cat([gradient.ravel() for gradient in found]))
    return [part.detach().numpy() for part in parts]


@pytest.mark.parametrize("twins", TWINS, ids=str)
def test_ranges_hold_the_results_of_pytorch(torch, twins):
    ours, theirs = (twins, twins) if isinstance(twins, str) else twins
    statement = Statement("z", f"z = {ours}", f"z = {ours}", ours)
    for seed, dtype in enumerate(["float32", "float64"]):
        cases = draw_cases(np.random.default_rng(seed), dtype, None, 20)
        program = Program(dtype, 2, [statement], [case for case in cases if case.name != "empty"])
        for case, want in expectations(program):
            if isinstance(want, RefusedError):
                with pytest.raises(IndexError):
                    with_torch(torch, theirs, program, case)
                continue
            got = with_torch(torch, theirs, program, case)
            for name, noise, own, part in zip(PARTS[1:], NOISE[1:], got, want[1:], strict=True):
                wrong = ~is_allowed(own, part, dtype, noise)
                assert not wrong.any(), (dtype, case.name, name, own[wrong], part.low[wrong])
            if case.name == "ordinary":
                assert all(is_narrow(part).mean() > 0.7 for part in want[:3])
