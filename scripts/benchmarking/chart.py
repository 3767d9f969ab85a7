"""The picture of the benchmark's first table."""

from pathlib import Path

from benchmarking.contests import PEERS


def draw(times: dict[str, dict[str, float]], path: Path) -> None:
    """`times` has each contestant's seconds a step, by workload."""
    from matplotlib.figure import Figure

    peers = [peer for peer in PEERS if peer in next(iter(times.values()))]
    figure = Figure(figsize=(8, 1.2 + 0.5 * len(times)), layout="constrained")
    axes, height = figure.subplots(), 0.85 / max(1, len(peers))
    for i, peer in enumerate(peers):
        places = [row + (i - (len(peers) - 1) / 2) * height for row in range(len(times))]
        ratios = [each[peer] / each["TrainStep"] for each in times.values()]
        axes.bar_label(axes.barh(places, ratios, height, label=peer), fmt=" %.1f", fontsize=7)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(times)), [name.replace(":", "\n") for name in times], fontsize=8)
    axes.set_xlabel("A peer's time over TrainStep's; right of the line, the toolkit is faster")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=100)
