"""Random PyTensor programs agree with an independent reference, and this test can tell.

`python -m tests.differential --help` explains how to run more seeds, or one again.
"""

import math
import os
import signal
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytensor
import pytest
from differential import comparison, report
from differential.cases import draw_cases
from differential.processes import Lost, in_children
from differential.programs import DEALT, Program, Statement
from differential.vocabulary import ENTRIES

from toolkit.kernels import build

SHARES = 2  # so that pytest's workers can divide the seeds
SEEDS = range(math.ceil(len(ENTRIES) / DEALT))  # enough to deal out the whole vocabulary


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("name", ["numba", pytest.param("c", marks=pytest.mark.slow)])
def test_random_programs_agree_with_the_reference(name, share, monkeypatch):
    # Some programs compile for minutes, and would hold the C backend's lock against other tests.
    # The kernels need no lock, so their folder stays shared.
    cache = Path(pytensor.config.base_compiledir, f"differential-{name}-{share}")
    cache.mkdir(exist_ok=True)
    if not (cache / "toolkit").exists():
        (cache / "toolkit").symlink_to(build.writable_directory())
    flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={cache}"
    monkeypatch.setenv("PYTENSOR_FLAGS", flags)
    results = list(report.outcomes(SEEDS[share::SHARES], [name]))
    wrong = [report.described(seed, each) for seed, outcome in results for each in outcome.failures]
    assert not wrong, "\n".join(wrong)
    counts = sum((outcome.counts for _, outcome in results), Counter())
    assert counts["programs"] >= 0.9 * len(results)
    assert counts["narrow value"] > 0.85 * counts["value"]
    assert counts["narrow gradient"] > 0.75 * counts["gradient"]


@pytest.mark.parametrize(
    ("faulty", "right", "kind"),
    [
        ("pt.log(1 - pt.clip(x, 0, 1))", "pt.log(1 - pt.clip(x, 0, 1) + 1e-8)", "wrong value"),
        ("pt.tanh(x) * 1.00001", "pt.tanh(x)", "wrong value"),
        ("pt.switch(x > 0, x, 0)", "pt.maximum(x, 0)", "wrong gradient"),  # at a tie alone
        ("v * disconnected_grad(v)", "v * v", "wrong gradient"),
        ("pt.switch(pt.isnan(x), 0, x)", "x", "wrong value"),
        ("pt.sqrt(x)", "pt.sqrt(abs(x))", "NaN as value"),
        ("x[:60].ravel()[:30]", "x.ravel()", "wrong shape"),
        ("x[i % x.shape[0]]", "x[i]", "no error"),
    ],
)
def test_a_deliberate_fault_is_found(faulty, right, kind):
    statement = Statement("z", f"z = {faulty}", f"z = {right}", faulty)
    cases = draw_cases(np.random.default_rng(1), "float32", None, 20)
    program = Program("float32", 1, [statement], [case for case in cases if case.name != "empty"])
    failure = comparison.first_failure(program, "python", comparison.expectations(program))
    assert failure.kind == kind


def test_a_crash_costs_only_its_own_seed():
    results = dict(in_children(signal.raise_signal, [signal.SIGKILL, signal.SIGCONT]))
    assert results == {
        signal.SIGKILL: Lost("crash", "the process ended with status -9"),
        signal.SIGCONT: None,
    }


def test_a_hang_costs_only_its_own_seed():
    results = dict(in_children(time.sleep, [1000, 0], limit=2))
    assert results == {1000: Lost("hang", "no result in time"), 0: None}
