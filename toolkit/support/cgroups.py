"""The share of the CPUs to which Linux's control groups hold a process, as in a container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# The files that hold a group's quota and period, in version 2 and in version 1.
_LIMITS = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def _folders(root: Path) -> Iterator[Path]:
    """Those of this process's groups, and of the groups that hold them."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # A container may see its own group at the top, under the name that the host uses.
            group, top = Path(path.lstrip("/")), root / "sys/fs/cgroup" / (controllers and "cpu")
            yield from (top / part for part in (group, *group.parents))


def cpu_quotas(root: Path = Path("/")) -> list[int]:
    """Each quota that applies, in CPUs, rounded up."""
    quotas = []
    with suppress(OSError):  # not Linux
        for folder in _folders(root):
            for names in _LIMITS:
                with suppress(OSError, ValueError):  # the other version, or a quota of "max"
                    text = " ".join((folder / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    quotas += [-(-quota // period)] * (quota > 0)
    return quotas
