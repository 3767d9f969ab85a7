"""Times one float32 training step against PyTorch and JAX. docs/performance.md has the method."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.util import find_spec
from unittest import mock

import numpy as np
from benchmarking.worker import Worker
from benchmarking.workloads import WORKLOADS, Arrays, Workload

OURS = {
    "TrainStep": ("toolkit", "numba"),
    "three calls": ("toolkit", "loop"),
    "C backend": ("toolkit", "c"),
}
PEERS = {"torch": ("torch", "eager"), "torch.compile": ("torch", "compile"), "jax": ("jax", "jit")}

PAUSE = 0.25  # seconds between turns, for the last contestant's threads to stop spinning

# Relative to the norm of all gradients. Rounding alone moves a few ReLUs and pooling winners.
TOLERANCE = 5e-3


def check_agreement(results: dict[str, tuple[float, Arrays]]) -> None:
    (_, (loss, grads)), *others = results.items()
    norm = np.sqrt(sum(np.square(g).sum() for g in grads.values()))
    for name, (other_loss, other_grads) in others:
        errors = [np.linalg.norm(g - other_grads[key]) / norm for key, g in grads.items()]
        if not (abs(loss - other_loss) < 1e-4 and np.max(errors) < TOLERANCE):
            sys.exit(
                f"{name} disagrees: loss {other_loss} for {loss}, gradient error {np.max(errors)}"
            )


def step_times(
    workload: Workload, entries: dict[str, tuple[str, str]], rounds: int, seconds: float
) -> dict[str, float]:
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(Worker(*entry, workload)) for name, entry in entries.items()
        }
        check_agreement({name: worker.ask("gradients") for name, worker in workers.items()})
        times: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(1 + rounds):  # the first warms up
            for name, worker in workers.items():
                time.sleep(PAUSE)
                times[name].append(worker.ask("time", seconds))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def start_times(workload: Workload) -> list[float]:
    """Seconds from process start to the first finished step: on empty caches, then once more."""
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={cache}"
        with mock.patch.dict(os.environ, PYTENSOR_FLAGS=flags):
            for _ in range(2):
                with Worker(*OURS["TrainStep"], workload) as worker:
                    seconds.append(worker.first_step)
    return seconds


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell!s:>13}" for cell in cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contestant (5)")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a turn (1)")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if missing := [name for name in options.peers if not find_spec(PEERS[name][0])]:
        parser.error(f"not installed: {', '.join(missing)}; run `pip install '.[benchmark]'`")

    from benchmarking.loops import loop_times  # here, so that the workers do not import toolkit

    entries = OURS | {name: PEERS[name] for name in options.peers}
    print("Milliseconds a step. Speed-up: the fastest peer's time over TrainStep's.\n")
    header = ["workload", *entries, "speed-up", "cold start", "warm start"]
    row(*header)
    row(*["-" * 13] * len(header))
    for name in options.workloads or WORKLOADS:
        times = step_times(WORKLOADS[name], entries, options.rounds, options.seconds)
        best = min((times[peer] for peer in options.peers), default=None)
        ratio = f"{best / times['TrainStep']:.2f}x" if best else "-"
        starts = [f"{seconds:.1f} s" for seconds in start_times(WORKLOADS[name])]
        row(name, *(f"{1e3 * seconds:#.3g}" for seconds in times.values()), ratio, *starts)
    if not options.workloads:
        print(
            "\nMilliseconds for 10,000 small steps, in one compiled call and called from Python.\n"
        )
        row("loop", "compiled", "from Python", "speed-up")
        row(*["-" * 13] * 4)
        for name, (compiled, stepwise) in loop_times(options.rounds).items():
            row(
                name,
                f"{1e3 * compiled:#.3g}",
                f"{1e3 * stepwise:#.3g}",
                f"{stepwise / compiled:.1f}x",
            )


if __name__ == "__main__":
    main()
