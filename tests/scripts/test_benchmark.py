import os
import subprocess
import sys
from pathlib import Path

import benchmark
import numpy as np
import pytest
from benchmarking.cases import parse_case
from benchmarking.contests import check_agreement, empty_caches
from benchmarking.worker import contestant
from support import ROOT, run_python


def tables(*options):
    """Runs the script briefly, and gives the rows of each table, header first."""
    command = [sys.executable, ROOT / "scripts/benchmark.py", "--rounds", "1", "--seconds", "0.01"]
    out = subprocess.check_output([*command, *options], text=True)
    return [
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[1] != "-"]
        for lines in map(str.splitlines, out.split("\n\n")[1::2])
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tiny", "flow:batch=6,features=5,hidden=7,depth=1"])
def test_it_prints_a_row_after_checking_the_peer(name, torch):
    ((header, row),) = tables(name, "--peers", "torch")
    cells = dict(zip(header, row, strict=True))
    ratio = float(cells["torch"]) / float(cells["TrainStep"])
    assert row[0] == name
    assert float(cells["speed-up"].rstrip("x")) == pytest.approx(ratio, rel=0.02, abs=0.01)


SMALL = {
    "resnet20": "batch=3,side=9,channels=4x6,blocks=1",
    "mobilenet": "batch=3,side=13,channels=4x6",
    "unet": "batch=2,side=6,channels=8x12",
    "gpt": "batch=2,steps=5,vocabulary=11,width=12,heads=3,hidden=7,depth=1",
    "graph": "nodes=13,edges=31,features=5,width=4,depth=2",
    "dilated": "batch=2,steps=11,channels=4,depth=2",
    "bigru": "batch=2,steps=4,features=3,hidden=5",
    "pinn": "batch=20,width=5,depth=2",
    "recommender-adam": "batch=9,users=7,items=5,width=3",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SMALL)
def test_a_larger_model_is_the_same_as_its_twin(name, torch):
    case, results = parse_case(f"{name}:{SMALL[name]}"), {}
    for entry in (("toolkit", "plain"), ("torch", "reference")):
        loss, grads = contestant(*entry, case).gradients(*next(case.batches()))
        results[entry[0]] = grads | {"loss": np.array(loss)}
    check_agreement(results)


def test_a_cold_start_leaves_the_usual_caches_alone():
    with empty_caches():
        cache = Path(os.environ["NUMBA_CACHE_DIR"])
        used = run_python("import pytensor; print(pytensor.config.base_compiledir)")
        assert Path(used.strip()) == cache
    assert not cache.exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("transformer:heads=5", "heads must divide width"),
        ("crf:depth=2", "crf has no size 'depth'"),
        ("experts:experts=1", "experts must be at least 2"),
        ("flows", "unknown workload 'flows'"),
    ],
)
def test_bad_sizes_are_refused_before_anything_runs(name, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmark.py", name])
    with pytest.raises(SystemExit):
        benchmark.main()
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("factor", [1.02, np.nan])
@pytest.mark.parametrize("key", ["loss", "output", "w"])
def test_a_contestant_with_other_numbers_stops_it(key, factor):
    ours = {"loss": np.array(1e3), "output": np.ones(2), "w": np.full(3, 1e-3)}
    check_agreement({"ours": ours, "peer": {key: x * (1 + 1e-6) for key, x in ours.items()}})
    with pytest.raises(SystemExit, match=f"peer disagrees: {key}"):
        check_agreement({"ours": ours, "peer": ours | {key: factor * ours[key]}})
