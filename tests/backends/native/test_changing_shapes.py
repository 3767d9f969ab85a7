"""A few plans serve all shapes, and what is kept for them is bounded."""

from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
import pytest
from benchmarking.cases import parse_case
from benchmarking.with_handwritten import Entry
from natively import Natively
from support import assert_close, normal

from toolkit.kernels import runtime
from toolkit.ops.base import KernelOp


@pytest.mark.parametrize(
    "name",
    [
        "transformer:batch=9,steps=40,vocabulary=11,width=12,heads=3,hidden=7,depth=1",
        "crf:batch=9,steps=40,vocabulary=13,width=6,hidden=7,tags=5",
        "gat:nodes=60,edges=300,features=5,heads=3,width=4",
        "experts:batch=200,width=6,hidden=7,experts=3",
    ],
    ids=lambda name: name.partition(":")[0],
)
def test_unseen_shapes_need_no_planning_once_a_few_have_been_met(name, plans):
    case = parse_case(name).changing()
    step, batches = Entry(case, "plain").step, case.batches()
    for _ in range(30):
        step(*next(batches))
    plans.clear()
    assert all(np.isfinite(step(*next(batches))) for _ in range(100))
    assert len(plans) <= 3


@dataclass(frozen=True)
class Pinning(KernelOp):
    """The identity, with a plan for each length."""

    def definition(self, x):
        return [x]

    def shapes(self, x):
        return [x]

    def forward(self, plan, x):
        return [plan.copy(x.view([int(x.shape[0])], x.strides))]


@pytest.mark.parametrize("masks", [0, 3])
def test_old_plans_are_dropped(masks, monkeypatch):
    def function(x, op=Pinning()):
        return op(x).sum() + sum(op(x[x > level - 1]).sum() for level in range(masks))

    monkeypatch.setattr(runtime, "MAX_PLANS", 4)
    kept, adopt = [], runtime.PlanTree.adopt
    monkeypatch.setattr(
        runtime.PlanTree, "adopt", lambda tree, *a: adopt(tree, *a) or kept.append(len(tree.nodes))
    )
    compiled = Natively(function, np.zeros(2))
    for seed in [*range(40), *range(40)]:
        x = normal(2 + seed % 20, seed=seed, dtype="float64")
        assert_close(compiled(x), function(x, np.copy))
    assert len(kept) > 40
    assert max(kept) <= 4 * (masks + 1) + 1


def test_a_causal_mask_is_not_kept(plans):
    compiled = Natively(lambda x: (pt.tri(x.shape[0], dtype=x.dtype) * x).sum(1), normal(2))
    for length in range(2, 300):
        assert_close(compiled(x := normal(length)), x.cumsum())
    assert len(plans) <= 4
