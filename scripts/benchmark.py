"""Measures the toolkit against PyTorch and JAX. docs/performance.md has the method."""

import argparse
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarking import chart
from benchmarking.cases import BUILT_IN, CASES, CHANGING, TWINNED, parse_case
from benchmarking.contests import (
    LAYERS,
    OURS,
    PEERS,
    PLAIN,
    STEP,
    TWIN,
    Entries,
    Turns,
    started,
    starts,
)
from benchmarking.ranks import samples_a_second
from benchmarking.worker import Requests, Worker
from benchmarking.workloads import AWKWARD, FAMILIES, family_of, parse, sized

Rows = Iterator[Sequence[object]]  # the header first

# A workload, and the same with ten times the layers or the batch.
GROWTH = {
    "mlp, 3 to 30 hidden layers": [f"mlp:widths=256{'x256' * n}" for n in (3, 30)],
    "encoder, 2 to 20 layers": ("encoder", "encoder:depth=20"),
    "mlp, batch 128 to 1280": ("mlp", "mlp:batch=1280"),
    "lenet, batch 64 to 640": ("lenet", "lenet:batch=640"),
}
DEPTHS = 2, 20  # of the hand-written transformer

# The tables that take workloads by name, and the families that each has rows for.
ROWS_OF: dict[str, Collection[str]] = {
    "steps": FAMILIES,
    "handwritten": TWINNED,
    "changing": CHANGING,
    "built_in": BUILT_IN,
}


def among(names: Sequence[str], families: Collection[str]) -> list[str]:
    return [name for name in names if family_of(name) in families]


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:#.3g}".rstrip(".") if seconds < 1 else f"{1e3 * seconds:.0f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f}"


def speed_up(times: dict[str, float], ours: str) -> str:
    best = min((seconds for name, seconds in times.items() if name in PEERS), default=None)
    return f"{best / times[ours]:.2f}x" if best else "-"


class Tables:
    """Each public method gives a table, and its docstring the caption."""

    def __init__(self, names: list[str], peers: Entries, turns: Turns) -> None:
        self.names, self.peers, self.turns = names, peers, turns
        self.workloads = among(names, FAMILIES)
        self.times: dict[str, dict[str, float]] = {}
        self.peaks: dict[str, dict[str, float]] = {}

    def steps(self) -> Rows:
        """Milliseconds a step. Speed-up: the fastest peer's time over TrainStep's."""
        rate = self.turns.product_rate(STEP | self.peers)
        yield "workload", *OURS, *self.peers, "speed-up", f"share of {rate / 1e9:.0f} GFLOP/s"
        for name in self.workloads:
            times, self.peaks[name] = self.turns.training(parse(name), OURS | self.peers)
            self.times[name], share = times, parse(name).flops() / times["TrainStep"] / rate
            cells = map(milliseconds, times.values())
            yield name, *cells, speed_up(times, "TrainStep"), f"{share:.0%}"

    def starts(self) -> Rows:
        """Seconds from process start to the first finished step, and peak resident megabytes."""
        yield "workload", "empty caches", "second process", "memory", *self.peers
        for name in self.workloads:
            peaks = self.peaks.get(name) or self.turns.training(parse(name), STEP | self.peers)[1]
            seconds = [f"{start.seconds:.1f}" for start in starts(parse(name))]
            yield name, *seconds, *(megabytes(peaks[who]) for who in STEP | self.peers)

    def inference(self) -> Rows:
        """Microseconds for a forward pass in eval mode."""
        yield "workload", "forward", *self.peers, "speed-up"
        for name in ("tiny:batch=1", "mlp:batch=1"):
            times = self.turns.inference(parse(name), STEP | self.peers)
            cells = [f"{1e6 * seconds:.1f}" for seconds in times.values()]
            yield name, *cells, speed_up(times, "TrainStep")

    def growth(self) -> Rows:
        """What ten times the layers or the batch multiplies the costs by."""
        yield "change", "first call, empty caches", "first call, second process", "step", "memory"
        for change, names in GROWTH.items():
            costs = {name: [start.first_call for start in starts(parse(name))] for name in names}
            with started({name: (*STEP["TrainStep"], parse(name)) for name in names}) as workers:
                for name, seconds in self.turns.times(workers, Requests.step_time).items():
                    costs[name] += [seconds, workers[name].ask(Requests.peak_bytes)]
            yield change, *(f"{b / a:.1f}" for a, b in zip(*costs.values(), strict=True))

    def handwritten(self) -> Rows:
        """Models in plain PyTensor: seconds to the first step on empty caches, and ms a step."""
        yield "model", "first step", "TrainStep", "torch", "speed-up"
        for name in among(self.names, TWINNED):
            cold, times = self.turns.from_cold(parse_case(name), PLAIN | TWIN)
            seconds, cells = cold["hand-written"].seconds, map(milliseconds, times.values())
            yield name, f"{seconds:.1f}", *cells, speed_up(times, "hand-written")

    def changing(self) -> Rows:
        """Milliseconds a step, with a new batch of new lengths at each step."""
        yield "model", "TrainStep", "torch", "speed-up"
        for name in among(self.names, CHANGING):
            times, _ = self.turns.training(parse_case(name).changing(), PLAIN | TWIN)
            yield name, *map(milliseconds, times.values()), speed_up(times, "hand-written")

    def built_in(self) -> Rows:
        """By hand and from layers: seconds for the first call on empty caches, and ms a step."""
        yield (
            "model",
            "first call by hand",
            "from layers",
            "ratio",
            "step by hand",
            "from layers",
            "ratio",
        )
        for name in among(self.names, BUILT_IN):
            cold, times = self.turns.from_cold(parse_case(name), PLAIN | LAYERS)
            own, built = (start.first_call for start in cold.values())
            compiling = f"{own:.1f}", f"{built:.1f}", f"{own / built:.2f}"
            own, built = times.values()
            yield name, *compiling, milliseconds(own), milliseconds(built), f"{own / built:.2f}"

    def depth(self) -> Rows:
        """Seconds for the first call of the hand-written transformer."""
        yield "model", "caches", *(f"{depth} blocks" for depth in DEPTHS), "ratio"
        for name in among(self.names, ["transformer"]):
            cases = [parse_case(f"{name}{',' if ':' in name else ':'}depth={n}") for n in DEPTHS]
            found = [starts(case, PLAIN["hand-written"]) for case in cases]
            for caches, *both in zip(("empty", "warm"), *found, strict=True):
                few, many = (start.first_call for start in both)
                yield name, caches, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"

    def endurance(self) -> Rows:
        """Peak resident megabytes in a long run."""
        yield "workload", "after 100 steps", "after 10,100"
        with Worker(*STEP["TrainStep"], parse("mlp")) as worker:
            peaks = []
            for count in (100, 10_000):
                worker.ask(Requests.steps, count)
                peaks.append(f"{worker.ask(Requests.peak_bytes) / 1e6:.1f}")
        yield "mlp", *peaks

    def loops(self) -> Rows:
        """Milliseconds for 10,000 small steps."""
        from benchmarking.loops import loop_times  # here, so that the workers do not import toolkit

        yield "loop", "in one compiled call", "called from Python", "speed-up"
        for name, (compiled, stepwise) in loop_times(self.turns.rounds).items():
            yield (
                name,
                milliseconds(compiled),
                milliseconds(stepwise),
                f"{stepwise / compiled:.1f}x",
            )

    def fit(self) -> Rows:
        """Milliseconds a step of mlp, in epochs of 100 steps."""
        from benchmarking.fitting import step_times

        yield "batches", "tk.fit", "bare TrainStep loop", "overhead"
        for name, (fitted, bare) in step_times(10 * self.turns.rounds).items():
            yield name, milliseconds(fitted), milliseconds(bare), f"{fitted / bare - 1:.1%}"

    def legacy(self) -> Rows:
        """Milliseconds a step in the three-call loop, natively and through DeepFried2's names."""
        entries = {"native": OURS["three calls"], "DeepFried2": ("deepfried2", "")}
        native, old = self.turns.training(parse("lenet"), entries)[0].values()
        yield "workload", *entries, "overhead"
        yield "lenet", milliseconds(native), milliseconds(old), f"{old / native - 1:.1%}"

    def jax(self) -> Rows:
        """Milliseconds a step on the JAX backend, and written in JAX by hand."""
        entries = {"JAX backend": ("toolkit", "jax"), "jax": PEERS["jax"]}
        yield "workload", *entries, "ratio"
        for name in (name for name in self.workloads if name not in AWKWARD):
            ours, theirs = self.turns.training(parse(name), entries)[0].values()
            yield name, milliseconds(ours), milliseconds(theirs), f"{ours / theirs:.2f}"

    def ranks(self) -> Rows:
        """Samples a second of lenet, with one thread and a batch of 64 on each rank."""
        turns = [[samples_a_second(n) for n in (1, 2)] for _ in range(self.turns.rounds)]
        one, two = map(statistics.median, zip(*turns, strict=True))
        yield "workload", "one rank", "two ranks", "speed-up"
        yield "lenet", f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}x"


TABLES = [name for name in vars(Tables) if not name.startswith("_")]


def show(table: Callable[[], Rows]) -> None:
    print(f"{table.__doc__}\n")
    for number, cells in enumerate(table()):
        print("| " + " | ".join(f"{cell!s:>9}" for cell in cells) + " |", flush=True)
        if number == 0:
            print("|" + "|".join("-" * (2 + max(9, len(str(cell)))) for cell in cells) + "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        help=f"any of {', '.join(FAMILIES)}, or the hand-written {', '.join(CASES)}; perhaps with "
        f"other sizes, as in {AWKWARD[0]}; default: all, and some with awkward sizes",
    )
    add(
        "--tables",
        nargs="+",
        choices=TABLES,
        help=f"default: all or, for given workloads, {', '.join(ROWS_OF)}",
    )
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--rounds", type=int, default=7, help="turns for each contestant (7)")
    add("--seconds", type=float, default=0.4, help="the length of a turn (0.4)")
    add("--chart", type=Path, help="where to save a picture of the steps table")
    options = parser.parse_args()
    with_rows = [table for table, families in ROWS_OF.items() if among(options.workloads, families)]
    chosen = options.tables or with_rows or TABLES
    known: dict[str, partial[Any]] = {**FAMILIES, **CASES}
    try:
        for name in options.workloads:
            sized(name, known)
    except ValueError as error:
        parser.error(str(error))
    if options.rounds < 1 or (options.chart and "steps" not in chosen):
        parser.error("--rounds must be at least 1, and --chart needs the steps table")
    needed = [
        PEERS[name][0] for name in options.peers if {"steps", "starts", "inference"} & {*chosen}
    ]
    needed += ["matplotlib"] * bool(options.chart) + ["torch"] * bool(
        {"handwritten", "changing"} & {*chosen}
    )
    needed += ["jax", "optax"] * ("jax" in chosen) + ["mpi4py"] * ("ranks" in chosen)
    if missing := {name for name in needed if not find_spec(name)}:
        parser.error(f"not installed: {', '.join(missing)}; run `pip install '.[benchmark]'`")

    tables = Tables(
        options.workloads or [*FAMILIES, *AWKWARD, *CASES],
        {name: PEERS[name] for name in options.peers},
        Turns(options.rounds, options.seconds),
    )
    for name in chosen:
        show(getattr(tables, name))
    if options.chart:
        chart.draw(tables.times, options.chart)


if __name__ == "__main__":
    main()
