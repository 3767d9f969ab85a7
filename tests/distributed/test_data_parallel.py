"""Jobs under mpiexec, against the same program run alone.

$MPIEXEC names another launcher and its options, as for another MPI library or several hosts.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, assert_close, assert_same, run_python

import toolkit as tk

pytestmark = pytest.mark.slow

MPIEXEC = shlex.split(os.environ.get("MPIEXEC", "")) or [Path(sys.executable).with_name("mpiexec")]
COMPARED = [
    "equal_steps",
    "unlike_terms",
    "sparse_tables",
    "objective",
    "idle_rank",
    "discarded",
    "overflow",
    "statistics",
    "logged",
]


def launch(ranks, folder, *names):
    if not shutil.which(MPIEXEC[0]):
        pytest.skip("needs mpi4py and mpich")
    command = [sys.executable, Path(__file__).with_name("rank_programs.py"), folder, *names]
    return subprocess.run(
        [*MPIEXEC, "-n", str(ranks), *command] if ranks > 1 else command,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
        timeout=300,
    )


def results(folder, name):
    return [dict(np.load(path)) for path in sorted(folder.glob(f"{name}-*.npz"))]


def test_three_ranks_match_one_process_and_each_other(tmp_path):
    for folder, ranks in ((one := tmp_path / "1", 1), (three := tmp_path / "3", 3)):
        folder.mkdir()
        job = launch(ranks, folder, *COMPARED, "alike")
        assert job.returncode == 0, job.stderr
        assert job.stderr.count("epoch 3/3") == 1
    for name in COMPARED:
        (alone,), (first, *others) = results(one, name), results(three, name)
        assert_close(first, alone)
        assert len(others) == 2
        for other in others:
            assert_same(other, first)
    assert results(three, "overflow")[0]["scale"] == 4
    assert len((three / "log.csv").read_text().splitlines()) == 4

    ranks = results(three, "alike")
    rows, masks, threads, hosts = (
        [r.pop(f"own.{key}") for r in ranks] for key in ("rows", "mask", "threads", "host")
    )
    assert sorted(np.concatenate(rows)) == list(range(41))
    assert len({mask.tobytes() for mask in masks}) == 3
    assert threads == [max(1, tk.get_num_threads() // hosts.count(host)) for host in hosts]
    assert ranks[2]["saved by"] == 0
    assert_same(ranks[1], ranks[0])
    assert_same(ranks[2], ranks[0])


@pytest.mark.parametrize(
    ("failure", "message", "ranks"),
    [
        ("raising", "rank 1 ends the job: ZeroDivisionError", 3),
        ("exiting", "waits for rank 1, which has ended", 1),
        ("killed", "signal 9", 2),
    ],
)
def test_a_failed_rank_ends_the_job_which_resumes_on_any_number(tmp_path, failure, message, ranks):
    job = launch(2, tmp_path, failure)
    assert job.returncode != 0
    assert message in job.stdout + job.stderr
    job = launch(ranks, tmp_path, "resumed", "fitted")
    assert job.returncode == 0, job.stderr
    assert job.stderr.count("epoch 1/3") == 1  # that of the run from the start
    assert_close(results(tmp_path, "resumed")[0], results(tmp_path, "fitted")[0])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("drifting", "values of 0.weight differ"), ("out_of_step", "out of step")],
)
def test_ranks_that_part_ways_end_the_job(tmp_path, mistake, message):
    job = launch(2, tmp_path, mistake)
    assert job.returncode != 0
    assert message in job.stderr


def test_alone_it_is_the_optimizer_and_needs_no_mpi():
    out = run_python("""
        import sys
        sys.modules["mpi4py"] = None
        from toolkit import distributed, optim
        opt = distributed.DataParallel(inner := optim.SGD(0.1))
        opt.lr = 0.5
        print(distributed.rank(), distributed.size(), opt.lr, inner.lr)
        try:
            optim.ema(opt)
        except TypeError as error:
            print("outermost" in str(error))
    """)
    assert out.split() == ["0", "1", "0.5", "0.5", "True"]


def test_a_launcher_of_another_mpi_library_is_named():
    pytest.importorskip("mpi4py")
    with pytest.raises(AssertionError, match="started 4 processes, but mpi4py sees only this one"):
        run_python("import toolkit.distributed", OMPI_COMM_WORLD_SIZE="4")
