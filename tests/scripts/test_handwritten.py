"""Models in plain PyTensor, against PyTorch and against the built-in layers."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarking.cases import BUILT_IN, HANDWRITTEN, TWINNED, parse_case
from benchmarking.profiling import prepared
from benchmarking.worker import contestant

SMALL = {
    "transformer": "batch=2,steps=5,vocabulary=11,width=12,heads=3,hidden=7,depth=12",
    "crf": "batch=4,steps=40,vocabulary=13,width=6,hidden=7,tags=5",
    "gat": "nodes=13,edges=31,features=5,heads=3,width=4",
    "experts": "batch=19,width=6,hidden=7,experts=4",
    "flow": "batch=6,features=5,hidden=7,depth=3",
    "contrastive": "batch=5,features=6,hidden=7,width=4",
    "diffusion": "batch=7,features=5,width=6,depth=2",
    "dense": "batch=9,widths=5x7x6",
    "embedding": "batch=5,steps=6,vocabulary=11,width=4",
    "gru": "batch=3,steps=7,features=4,hidden=5",
}


def small(name, *changes):
    return parse_case(",".join([f"{name}:{SMALL[name]}", *changes]))


def twin(case):
    return contestant("torch", "reference", case)


def results(case, framework="handwritten"):
    return contestant(framework, "plain", case).gradients(*next(case.batches()))


def twin_results(case):
    """In float64, so that all the rounding is ours."""
    wide = replace(case, dtype="float64")
    return twin(wide).gradients(*next(wide.batches()))


def assert_agree(ours, theirs, tolerance=1e-4):
    """Each gradient is held to its own size, so that a small one cannot hide behind the others."""
    (loss, grads), (their_loss, their_grads) = ours, theirs
    assert np.isfinite(loss)
    assert loss == pytest.approx(their_loss, rel=tolerance / 10)
    assert grads.keys() == their_grads.keys()
    largest = max(np.abs(grad).max() for grad in their_grads.values())
    for name, expected in their_grads.items():
        assert grads[name].dtype == "float32"
        scale = max(np.abs(expected).max(), 1e-3 * largest)
        np.testing.assert_allclose(
            grads[name], expected, rtol=0, atol=tolerance * scale, equal_nan=False, err_msg=name
        )
    return grads


def test_every_case_is_compared_with_something():
    assert {*TWINNED, *BUILT_IN} == HANDWRITTEN.keys() == SMALL.keys()


@pytest.mark.parametrize("name", TWINNED)
def test_it_matches_its_twin(name, torch):
    case = small(name)
    grads = assert_agree(results(case), twin_results(case))
    assert all(grad.any() for grad in grads.values())


def test_the_crf_takes_scores_whose_exponentials_overflow(torch):
    case = replace(small("crf"), gain=20)
    model, words = twin(case).model, torch.from_numpy(next(case.batches())[0])
    emissions = model.emit(model.table(words))
    log_partitions = model.crf.log_partition(emissions, torch.ones_like(words, dtype=torch.bool))
    assert log_partitions.exp().isinf().all()
    assert_agree(results(case), twin_results(case), tolerance=5e-4)


def test_an_expert_without_rows_gets_no_gradient(torch):
    case = small("experts")
    twice = tuple(x[[0, 0]] for x in next(case.batches()))
    case = replace(case, draw=lambda *_: twice)
    grads = assert_agree(results(case), twin_results(case))
    assert sum(grads[f"experts.{i}.layers.0.weight"].any() for i in range(4)) == 2


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_matches_the_built_in_layers(name):
    case = small(name, *["depth=2"] * (name == "transformer"))
    assert_agree(results(case), results(case, "toolkit"))


def test_a_prepared_step_trains_as_the_twin_does(torch):
    step, batch = prepared(f"flow:{SMALL['flow']}")
    theirs = twin(small("flow"))
    ours, expected = ([each(*batch) for _ in range(4)] for each in (step, theirs.step))
    assert ours == pytest.approx(expected, rel=1e-5)
    assert ours[-1] < ours[0]
