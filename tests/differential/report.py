"""Runs a range of seeds, and sums up what failed and how much was compared."""

import functools
from collections import Counter, defaultdict

from .comparison import PARTS, Failure, Outcome, check, listing
from .processes import Lost, in_children
from .programs import draw_program


def outcomes(seeds, backends=("numba", "c"), shrink=True, **settings):
    work = functools.partial(check, backends=backends, shrink=shrink)
    for seed, outcome in in_children(work, seeds, **settings):
        if isinstance(outcome, Lost):
            source = listing(draw_program(seed)) if outcome.kind in ("crash", "hang") else ""
            outcome = Outcome([Failure(outcome.kind, f"{source}\n{outcome.detail}")], Counter())
        yield seed, outcome


def described(seed, failure):
    return f"--- seed {seed}: {failure.kind}\n{failure.detail}\n"


def coverage(counts):
    lines = [
        f"{counts['programs']} programs, and {counts['invalid']} that PyTensor does not build",
        f"{counts['cases']} cases: {counts['RefusedError']} must be refused, "
        f"{counts['UndecidedError']} need only not crash",
    ]
    for name in filter(counts.get, PARTS):
        share = counts[f"narrow {name}"] / counts[name]
        lines.append(f"{name}s: {share:.1%} of {counts[name]} are held to a narrow range")
    return "\n".join(lines)


def summary(results):
    """For pairs of a seed and its outcome."""
    groups = defaultdict(lambda: defaultdict(list))
    for seed, outcome in results:
        for failure in outcome.failures:
            groups[failure.kind][failure.entry].append(seed)
    lines = [coverage(sum((outcome.counts for _, outcome in results), Counter()))]
    for kind, entries in sorted(groups.items()):
        lines.append(f"\n{kind} ({sum(map(len, entries.values()))})")
        for entry, seeds in entries.items():
            lines.append(f"    seeds {' '.join(map(str, sorted(seeds)[:8]))}  {entry[:100]}")
    return "\n".join(lines if groups else [*lines, "no failures"])
