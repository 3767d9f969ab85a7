import subprocess
import sys

import numpy as np
import pytest
from benchmarking.contests import check_agreement
from support import ROOT


@pytest.mark.slow
def test_it_prints_a_row_after_checking_the_peer(torch):
    options = ["tiny", "--peers", "torch", "--rounds", "1", "--seconds", "0.01"]
    out = subprocess.check_output(
        [sys.executable, ROOT / "scripts/benchmark.py", *options], text=True
    )
    header, _, row = ([cell.strip() for cell in line.split("|")] for line in out.splitlines()[2:5])
    cells = dict(zip(header, row, strict=True))
    ratio = float(cells["torch"]) / float(cells["TrainStep"])
    assert float(cells["speed-up"].rstrip("x")) == pytest.approx(ratio, rel=0.02, abs=0.01)


@pytest.mark.parametrize("other", [(1.1, [1.0]), (1.0, [1.1]), (1.0, [np.nan])])
def test_a_contestant_with_other_numbers_stops_it(other):
    results = {"ours": (1.0, {"w": np.ones(1)}), "peer": (other[0], {"w": np.array(other[1])})}
    with pytest.raises(SystemExit, match="peer disagrees"):
        check_agreement(results)
