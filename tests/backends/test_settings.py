"""The default backend and number of threads."""

import pytest
from support import run_python

from toolkit.backends import settings
from toolkit.kernels import runtime
from toolkit.support.cgroups import cpu_quotas

V1 = "3:cpuset:/other\n2:cpu,cpuacct:/docker/a\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/a/b", {"a/b/cpu.max": "max 1000", "a/cpu.max": "3000 1000", "c/cpu.max": "1 1"}, [3]),
        (V1, {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        (V1, {"cpu/docker/a/cpu.cfs_quota_us": "40", "cpu/docker/a/cpu.cfs_period_us": "10"}, [4]),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        (None, {}, []),
    ],
)
def test_quotas_of_both_versions_are_read_up_the_tree(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quotas(tmp_path) == expected


@pytest.mark.parametrize(
    ("asked", "quotas", "expected"),
    [("", [], 8), ("", [6, 5], 5), ("3", [], 3), (" 4,2", [], 4), ("64", [], 8), ("4", [2], 2)],
)
def test_the_default_is_the_least_of_the_limits(monkeypatch, asked, quotas, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(runtime, "cpu_quotas", lambda: quotas)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert settings._default_threads() == expected


@pytest.mark.parametrize("asked", ["0", "-1", "many"])
def test_a_bad_omp_num_threads_is_named(monkeypatch, asked):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    with pytest.warns(UserWarning, match=f"OMP_NUM_THREADS is ignored.*'{asked}'"):
        assert settings._default_threads() == runtime.usable_cpus()


def test_numba_is_imported_only_for_an_operation_without_a_kernel():
    code = """
        import sys
        import pytensor.tensor as pt
        import toolkit as tk
        from support import batch, normal, stateful_mlp
        print(tk.get_backend(), tk.get_num_threads())
        tk.TrainStep(stateful_mlp(), tk.losses.CrossEntropy(), tk.optim.Adam())(*batch())
        print(*{"numba", "setuptools", "toolkit.backends.native.stage"} & {*sys.modules})
        print(tk.function(pt.linalg.det)([[2.0, 0], [0, 4]]), "numba" in sys.modules)
    """
    out = run_python(code, OMP_NUM_THREADS="1")
    assert out.splitlines() == ["auto 1", "toolkit.backends.native.stage", "8.0 True"]
