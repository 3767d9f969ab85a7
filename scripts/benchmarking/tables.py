"""The tables, and the workloads that each has rows for."""

import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from benchmarking.case import Case
from benchmarking.cases import AWKWARD, BUILT_IN, CLASSIC, MODELS, TWINNED, family_of, parse_case
from benchmarking.contests import PEERS, Entries, Figures, Turns, ask_all, ours, started, starts
from benchmarking.ranks import samples_a_second
from benchmarking.stacks import flops
from benchmarking.worker import Requests, Worker

Rows = Iterator[Sequence[object]]  # the header first

THREE_CALLS = "toolkit", "loop"

PREDICTING = ("resnet20", "resnet18", "mobilenet", "unet", "bigru", "dilated", "gpt", "generation")
CHANGING = ("gpt", "graph", "experts", "transformer", "crf", "gat")
UNSEEN = {
    "mlp": "mlp:batch=300",
    "small transformer": "gpt:batch=12,steps=60,width=64,heads=4,hidden=256,depth=2",
    "200 layers": f"mlp:batch=150,widths=48{'x48' * 199}",
}
MANY_SHAPES = "gpt:batch=26,steps=401,vocabulary=11,width=8,heads=1,hidden=16,depth=1"  # 25 x 400
DEPTHS = 2, 20  # of the hand-written transformer

# A workload, and the same with ten times the layers, the batch or the length.
GROWTH = {
    "mlp, 3 to 30 hidden layers": [f"mlp:widths=256{'x256' * n}" for n in (3, 30)],
    "encoder, 2 to 20 layers": ("encoder", "encoder:depth=20"),
    "mlp, batch 128 to 1280": ("mlp", "mlp:batch=1280"),
    "lenet, batch 64 to 640": ("lenet", "lenet:batch=640"),
    "lstm, 28 to 280 steps": ("lstm", "lstm:steps=280"),
    "encoder, 64 to 640 positions": ("encoder:batch=8", "encoder:batch=8,steps=640"),
}


class Choice(NamedTuple):
    usual: Collection[str]  # the rows of a whole run
    others: Collection[str] = ()  # families that it also takes by name

    def among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if family_of(name) in (*self.usual, *self.others)]


ROWS_OF = {
    "steps": Choice([*CLASSIC, *AWKWARD]),
    "models": Choice(MODELS, [*CLASSIC, *TWINNED]),
    "changing": Choice(CHANGING, [*CLASSIC, *MODELS, *TWINNED]),
    "inference": Choice(["tiny", "mlp", *PREDICTING], [*CLASSIC, "gpt-long"]),
    "handwritten": Choice(TWINNED),
    "built_in": Choice(BUILT_IN),
    "depth": Choice(["transformer"]),
    "starts": Choice(CLASSIC, [*MODELS, *TWINNED]),
    "imported": Choice(
        ["mlp", "lenet", "resnet18", "mobilenet", "unet", "bigru", "encoder", "gpt"],
        [*CLASSIC, "resnet20", "dilated", "gpt-long"],
    ),
    "bfloat16": Choice(
        [
            *CLASSIC,
            "resnet20",
            "resnet18",
            "mobilenet",
            "unet",
            "gpt",
            "gpt-long",
            "dilated",
            "bigru",
        ],
        MODELS,
    ),
    "jax": Choice(CLASSIC),
    "pymc": Choice(["mlp", "lenet", "lstm"], CLASSIC),
}


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:#.3g}".rstrip(".") if seconds < 1 else f"{1e3 * seconds:.0f}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f}"


def speed_up(times: Figures, own: str) -> str:
    best = min((seconds for name, seconds in times.items() if name in PEERS), default=None)
    return f"{best / times[own]:.2f}x" if best else "-"


def cells(figures: Figures, columns: Iterable[str], form: Callable[[float], str]) -> list[str]:
    return [form(figures[name]) if name in figures else "-" for name in columns]


class Tables:
    """Each public method gives a table, and its docstring the caption."""

    def __init__(self, names: list[str], peers: list[str], turns: Turns) -> None:
        self.names, self.peers, self.turns = names, peers, turns
        self.trainers = [peer for peer in peers if peer != "onnxruntime"]
        self.times: dict[str, Figures] = {}
        self.peaks: dict[str, Figures] = {}

    def _rows(self, table: str) -> list[str]:
        return ROWS_OF[table].among(self.names) if self.names else [*ROWS_OF[table].usual]

    def _entries(self, case: Case, peers: list[str], own: str = "TrainStep") -> Entries:
        return {own: ours(case)} | {name: PEERS[name] for name in peers if name in case.peers}

    def _training(self, cases: dict[str, Case]) -> Rows:
        columns = "TrainStep", *self.trainers
        yield "workload", *columns, "speed-up", *(f"{name} MB" for name in columns)
        for name, case in cases.items():
            times, peaks = self.turns.training(case, self._entries(case, self.trainers))
            figures = *cells(times, columns, milliseconds), speed_up(times, "TrainStep")
            yield name, *figures, *cells(peaks, columns, megabytes)

    def steps(self) -> Rows:
        """Milliseconds a step. Speed-up: the fastest peer's time over TrainStep's."""
        entries = {"TrainStep": ("toolkit", "plain"), "three calls": THREE_CALLS}
        entries["Numba backend"] = "toolkit", "numba"
        entries |= {name: PEERS[name] for name in self.trainers}
        rate = self.turns.product_rate(self._entries(parse_case("mlp"), self.trainers))
        share = f"share of {rate / 1e9:.0f} GFLOP/s"
        yield "workload", *entries, "speed-up", "three calls add", share
        for name in self._rows("steps"):
            times, self.peaks[name] = self.turns.training(parse_case(name), entries)
            self.times[name], step = times, times["TrainStep"]
            figures = *map(milliseconds, times.values()), speed_up(times, "TrainStep")
            shares = times["three calls"] / step - 1, flops(parse_case(name)) / step / rate
            yield name, *figures, *(f"{share:.0%}" for share in shares)

    def models(self) -> Rows:
        """Milliseconds a step of larger models, and peak resident megabytes."""
        return self._training({name: parse_case(name) for name in self._rows("models")})

    def changing(self) -> Rows:
        """Milliseconds a step with a new batch of new lengths each time, and peak megabytes."""
        names = self._rows("changing")
        return self._training({name: parse_case(name).changing() for name in names})

    def inference(self) -> Rows:
        """Milliseconds to predict one row in eval mode or, in generation, one token."""
        yield "workload", "forward", *self.peers, "speed-up"
        for name in self._rows("inference"):
            case = parse_case(name).one_row()
            times = self.turns.inference(case, self._entries(case, self.peers, "forward"))
            figures = cells(times, ["forward", *self.peers], milliseconds)
            yield name, *figures, speed_up(times, "forward")

    def unseen(self) -> Rows:
        """Milliseconds that a shape's first step adds to its second, over 100 shapes after 20."""
        yield "workload", "contestant", "mean step", "mean added", "median added", "most added"
        for name, text in UNSEEN.items():
            case = parse_case(text)
            with started(case, self._entries(case, [*{"torch"} & {*self.peers}])) as workers:
                ask_all(workers, Requests.unseen_shapes, 20)
                for who, seconds in ask_all(workers, Requests.unseen_shapes, 100, 2).items():
                    first, second = 1e3 * seconds.T
                    added = first - second
                    figures = second.mean(), added.mean(), statistics.median(added), added.max()
                    yield name, who, *(f"{figure:.2f}" for figure in figures)

    def starts(self) -> Rows:
        """Seconds from process start to the first finished step, and peak resident megabytes."""
        yield "workload", "empty caches", "second process", "memory", *self.trainers
        for name in self._rows("starts"):
            case = parse_case(name)
            entries = self._entries(case, self.trainers)
            peaks = self.peaks.get(name) or self.turns.training(case, entries)[1]
            seconds = [f"{start.seconds:.1f}" for start in starts(case)]
            yield name, *seconds, *cells(peaks, ["TrainStep", *self.trainers], megabytes)

    def growth(self) -> Rows:
        """What ten times the layers, the batch or the length multiplies the costs by."""
        first_calls = "first call, empty caches", "first call, second process"
        yield "change", "arithmetic", *first_calls, "step", "memory"
        for change, names in GROWTH.items():
            costs, workers = dict[str, list[float]](), dict[str, Worker]()
            cases = {name: parse_case(name) for name in names}
            for name, case in cases.items():
                costs[name] = [flops(case), *(start.first_call for start in starts(case))]
            with ExitStack() as stack:
                for name, case in cases.items():
                    workers[name] = stack.enter_context(Worker(*ours(case), case))
                for name, seconds in self.turns.times(workers, Requests.step_time).items():
                    costs[name] += [seconds, workers[name].ask(Requests.peak_bytes)]
            yield change, *(f"{b / a:.1f}" for a, b in zip(*costs.values(), strict=True))

    def handwritten(self) -> Rows:
        """Models in plain PyTensor: seconds to the first step on empty caches, and ms a step."""
        yield "model", "first step", "TrainStep", "torch", "speed-up"
        for name in self._rows("handwritten"):
            case = parse_case(name)
            cold, times = self.turns.from_cold(case, self._entries(case, ["torch"]))
            seconds, figures = cold["TrainStep"].seconds, map(milliseconds, times.values())
            yield name, f"{seconds:.1f}", *figures, speed_up(times, "TrainStep")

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
        entries = {"by hand": ("handwritten", "plain"), "from layers": ("toolkit", "plain")}
        for name in self._rows("built_in"):
            cold, times = self.turns.from_cold(parse_case(name), entries)
            own, built = (start.first_call for start in cold.values())
            compiling = f"{own:.1f}", f"{built:.1f}", f"{own / built:.2f}"
            own, built = times.values()
            yield name, *compiling, milliseconds(own), milliseconds(built), f"{own / built:.2f}"

    def depth(self) -> Rows:
        """Seconds for the first call of the hand-written transformer."""
        yield "model", "caches", *(f"{depth} blocks" for depth in DEPTHS), "ratio"
        for name in self._rows("depth"):
            cases = [parse_case(f"{name}{',' if ':' in name else ':'}depth={n}") for n in DEPTHS]
            found = [starts(case) for case in cases]
            for caches, *both in zip(("empty", "warm"), *found, strict=True):
                few, many = (start.first_call for start in both)
                yield name, caches, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"

    def endurance(self) -> Rows:
        """Peak resident megabytes in a long run. The largest shape comes first."""
        yield "workload", "after 100 steps", "after 1,000", "after 10,000"
        runs: dict[str, tuple[Case, Callable[..., object]]] = {
            "mlp": (parse_case("mlp"), Requests.steps),
            "causal attention, no shape twice": (parse_case(MANY_SHAPES), Requests.unseen_shapes),
        }
        for name, (case, request) in runs.items():
            with Worker(*ours(case), case) as worker:
                peaks = []
                for count in (100, 900, 9000):
                    worker.ask(request, count)
                    peaks.append(f"{worker.ask(Requests.peak_bytes) / 1e6:.1f}")
            yield name, *peaks

    def sharing(self) -> Rows:
        """Milliseconds a step when two processes each take all the cores. Fair shares give 2."""
        yield "workload", "alone", "beside another", "ratio"
        for name in ("mlp", "lenet"):
            case = parse_case(name)
            alone, together = self.turns.alone_and_together(case, ours(case))
            yield name, milliseconds(alone), milliseconds(together), f"{together / alone:.1f}"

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

    def bfloat16(self) -> Rows:
        """Milliseconds a step in each precision, and the speed-ups of ours in bfloat16."""
        entries = {"float32": ("toolkit", "plain"), "bfloat16": ("toolkit", "bfloat16")}
        torches = (name for name in self.peers if PEERS[name][0] == "torch")
        entries |= {name: ("torch", f"{PEERS[name][1]} autocast") for name in torches}
        yield "workload", *entries, "over float32", "over autocast"
        for name in self._rows("bfloat16"):
            times = self.turns.rounded_training(parse_case(name), entries)
            gains = f"{times['float32'] / times['bfloat16']:.2f}x", speed_up(times, "bfloat16")
            yield name, *map(milliseconds, times.values()), *gains

    def learning(self) -> Rows:
        """The GPT's held-out bits per byte after training in each precision, from several seeds."""
        from benchmarking.learning import bits_per_byte

        yield "precision", *(f"seed {seed}" for seed in range(self.turns.rounds))
        for precision in ("float32", "bfloat16"):
            yield (
                precision,
                *(f"{bits_per_byte(precision, seed):.3f}" for seed in range(self.turns.rounds)),
            )

    def imported(self) -> Rows:
        """Milliseconds a step: of PyTorch's model after `import_onnx`, and of built-in layers."""
        entries = {"imported": ("imported", ""), "layers": ("toolkit", "plain")}
        yield "workload", *entries, "ratio"
        for name in self._rows("imported"):
            theirs, ours = self.turns.training(parse_case(name), entries)[0].values()
            yield name, milliseconds(theirs), milliseconds(ours), f"{theirs / ours:.2f}"

    def estimators(self) -> Rows:
        """Held-out accuracy or R2, and in brackets seconds: for one fit, and for a search."""
        from benchmarking import estimators

        def shown(results: Iterable[tuple[float, float]]) -> list[str]:
            return [f"{score:.3f} ({seconds:.2f})" for score, seconds in results]

        yield "data", "toolkit.sklearn", "scikit-learn's MLP", "the same after StandardScaler"
        for name in (*estimators.CLASSES, *estimators.NUMBERS):
            yield name, *shown(estimators.scores_and_times(name, self.turns.rounds))
        yield "search on digits", *shown(estimators.search_times()), "-"

    def legacy(self) -> Rows:
        """Milliseconds a step in the three-call loop, natively and through DeepFried2's names."""
        entries = {"native": THREE_CALLS, "DeepFried2": ("deepfried2", "")}
        native, old = self.turns.training(parse_case("lenet"), entries)[0].values()
        yield "workload", *entries, "overhead"
        yield "lenet", milliseconds(native), milliseconds(old), f"{old / native - 1:.1%}"

    def lasagne(self) -> Rows:
        """Lasagne's MNIST CNN: seconds for the first call on empty caches, and ms a step."""
        entries = {name: ("lasagne", name) for name in ("lasagne", "layers")}
        cold, times = self.turns.from_cold(parse_case("lenet:batch=500"), entries)
        yield "written in", "first call", "step", "ratio"
        for name, seconds in times.items():
            ratio = seconds / times["layers"]
            yield name, f"{cold[name].first_call:.1f}", milliseconds(seconds), f"{ratio:.2f}"

    def pymc(self) -> Rows:
        """A gradient in float64: seconds for the first on empty caches, and then milliseconds."""
        entries = {name: ("pymc", name) for name in ("alone", "kernels", "plain")}
        yield "workload", "toolkit alone", "in PyMC", "ratio", "plain PyMC", "first", "plain first"
        for name in self._rows("pymc"):
            cold, times = self.turns.from_cold(replace(parse_case(name), dtype="float64"), entries)
            alone, ours, plain = map(milliseconds, times.values())
            firsts = (f"{cold[who].first_call:.1f}" for who in ("kernels", "plain"))
            yield name, alone, ours, f"{times['kernels'] / times['alone']:.2f}", plain, *firsts

    def jax(self) -> Rows:
        """Milliseconds a step on the JAX backend, and written in JAX by hand."""
        entries = {"JAX backend": ("toolkit", "jax"), "jax": PEERS["jax"]}
        yield "workload", *entries, "ratio"
        for name in self._rows("jax"):
            ours, theirs = self.turns.training(parse_case(name), entries)[0].values()
            yield name, milliseconds(ours), milliseconds(theirs), f"{ours / theirs:.2f}"

    def ranks(self) -> Rows:
        """Samples a second of lenet, with one thread and a batch of 64 on each rank."""
        turns = [[samples_a_second(n) for n in (1, 2)] for _ in range(self.turns.rounds)]
        one, two = map(statistics.median, zip(*turns, strict=True))
        yield "workload", "one rank", "two ranks", "speed-up"
        yield "lenet", f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}x"


TABLES = [name for name in vars(Tables) if not name.startswith("_")]
