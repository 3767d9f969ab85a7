"""Data-parallel steps of lenet. Run under mpiexec, this prints the job's samples a second."""

import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from shutil import which

STEPS = 40


def samples_a_second(ranks: int) -> float:
    launcher = which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    command = [launcher, "-n", str(ranks), sys.executable, "-m", __name__]
    return float(subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True))


def main() -> None:
    import toolkit as tk
    from benchmarking.cases import parse_case
    from benchmarking.with_toolkit import Entry
    from toolkit import distributed

    tk.set_num_threads(1)
    entry, batches = Entry(parse_case("lenet"), "plain"), parse_case("lenet").batches()
    step, times = (
        tk.TrainStep(entry.model, entry.criterion, distributed.DataParallel(entry.opt)),
        [],
    )
    for x, y in islice(batches, STEPS):
        start = time.perf_counter()
        step(x, y)
        times.append(time.perf_counter() - start)
    if distributed.rank() == 0:
        print(distributed.size() * len(x) / statistics.median(times))


if __name__ == "__main__":
    main()
