"""Measures the toolkit against PyTorch, JAX and onnxruntime. docs/performance.md has the method."""

import argparse
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from benchmarking import chart
from benchmarking.cases import AWKWARD, CASES, family_of, parse_case
from benchmarking.contests import PEERS, Turns
from benchmarking.tables import ROWS_OF, TABLES, Rows, Tables

TRAINING = "steps", "models", "changing", "handwritten", "built_in"
OPTIONAL = "lasagne", "pymc"  # tables that a whole run has only if the package so named is there


def show(table: Callable[[], Rows]) -> None:
    print(f"{table.__doc__}\n")
    for number, cells in enumerate(table()):
        print("| " + " | ".join(f"{cell!s:>9}" for cell in cells) + " |", flush=True)
        if number == 0:
            print("|" + "|".join("-" * (2 + max(9, len(str(cell)))) for cell in cells) + "|")
    print()


def usual_tables(names: list[str]) -> list[str]:
    """Those that train these workloads in a whole run. What only predicts has one table."""
    families = {family_of(name) for name in names}
    tables = [table for table in TRAINING if families & {*ROWS_OF[table].usual}]
    return tables + ["inference"] * ("generation" in families)


def packages(options: argparse.Namespace, tables: list[str]) -> set[str]:
    """Those that the run imports, beside the toolkit."""
    peers = set()
    for table in {"steps", "models", "changing", "inference", "starts", "bfloat16"} & {*tables}:
        rows = ROWS_OF[table].among(options.workloads or [*ROWS_OF[table].usual])
        theirs = {peer for name in rows for peer in parse_case(name).peers if peer in options.peers}
        theirs -= {"jax"} if table == "bfloat16" else set()
        peers |= theirs if table == "inference" else theirs - {"onnxruntime"}
    needs = {
        "torch": peers - {"jax"}
        or "handwritten" in tables
        or ("unseen" in tables and "torch" in options.peers),
        "jax optax": "jax" in (*peers, *tables),
        "onnx onnxruntime": "onnxruntime" in peers,
        "sklearn": "estimators" in tables,
        "torch onnx": "imported" in tables,
        "mpi4py": "ranks" in tables,
        "matplotlib": options.chart,
        **{name: name in tables for name in OPTIONAL},
    }
    return {name for names, is_needed in needs.items() if is_needed for name in names.split()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        help=f"any of {', '.join(CASES)}; perhaps with other sizes, as in {AWKWARD[0]}; "
        "default: all, and some with awkward sizes",
    )
    add(
        "--tables",
        nargs="+",
        choices=TABLES,
        help="default: all or, for given workloads, those that train them",
    )
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--rounds", type=int, default=7, help="turns for each contestant (7)")
    add("--seconds", type=float, default=0.4, help="the length of a turn (0.4)")
    add("--chart", type=Path, help="where to save a picture of the steps table")
    options = parser.parse_args()
    possible = [name for name in TABLES if name not in OPTIONAL or find_spec(name)]
    chosen = options.tables or usual_tables(options.workloads) or possible
    try:
        for name in options.workloads:
            parse_case(name)
    except ValueError as error:
        parser.error(str(error))
    if options.rounds < 1 or (options.chart and "steps" not in chosen):
        parser.error("--rounds must be at least 1, and --chart needs the steps table")
    if missing := [name for name in sorted(packages(options, chosen)) if not find_spec(name)]:
        parser.error(f"not installed: {', '.join(missing)}; run `pip install '.[benchmark]'`")

    tables = Tables(options.workloads, options.peers, Turns(options.rounds, options.seconds))
    for name in chosen:
        show(getattr(tables, name))
    if options.chart:
        chart.draw(tables.times, options.chart)


if __name__ == "__main__":
    main()
