"""Compares random PyTensor programs, as the toolkit compiles them, with an independent reference.

Run it from the repository's root: python -m tests.differential --seeds 0:3000 --jobs 2
"""

import argparse
import sys

from .processes import LIMIT
from .report import described, outcomes, summary


def seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--seeds", type=seeds, nargs="+", required=True, help="as 17 or 0:100")
    parser.add_argument("--backends", nargs="+", default=["numba", "c"])
    parser.add_argument("--jobs", type=int, default=1, help="processes at a time")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds for one seed")
    parser.add_argument("--no-shrink", dest="shrink", action="store_false")
    settings = vars(parser.parse_args())
    settings["seeds"] = [seed for span in settings["seeds"] for seed in span]
    results = []
    try:
        for seed, outcome in outcomes(**settings):
            results.append((seed, outcome))
            for failure in outcome.failures:
                print(described(seed, failure), flush=True)
    finally:
        print(summary(results))
    return any(outcome.failures for _, outcome in results)


if __name__ == "__main__":
    sys.exit(main())
