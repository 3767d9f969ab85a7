"""Threads, forks, signals, and caches that are shared, damaged or missing."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_close, finish, mlp, normal, run_python, start_python

TRAIN = """
    import warnings
    import numpy as np
    import toolkit as tk
    from support import *

    def train(rows=3000):
        tk.seed(0)
        step = tk.TrainStep(stateful_mlp(), tk.losses.CrossEntropy(), tk.optim.Adam())
        return [float(step(*batch(rows, seed=i))) for i in range(3)]
"""
PRINT = TRAIN + "\n    print(train()); tk.set_backend('numba'); print(train())"


def as_user():
    """What to put before a command, for it to heed a folder's mode."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root can write anywhere")
    return ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def test_eight_threads_each_get_their_own_answer(backend):
    model, inputs = mlp(), [normal(2 + i % 5, 4, seed=i) for i in range(200)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            outputs = list(pool.map(model.forward, inputs))
    finally:
        sys.setswitchinterval(interval)
    w1, b1, w2, b2 = model.state_dict().values()
    for x, output in zip(inputs, outputs, strict=True):
        assert_close(output, np.tanh(x @ w1.T + b1) @ w2.T + b2)
    assert model.cache_info().compiles == 1


@pytest.mark.slow
def test_importing_changes_no_global_setting():
    out = run_python("""
        import numpy as np, pytensor, pytensor.tensor, sys
        def settings():
            config = pytensor.config
            flags = config.floatX, config.mode, config.linker, config.cxx
            return flags, np.geterr(), sys.getrecursionlimit(), np.random.get_state()[1].sum()
        before = settings()
        import toolkit
        toolkit.seed(1)
        toolkit.layers.Linear(2, 2).forward([1.0, 2.0])
        print(settings() == before, np.float32(1e-38) / np.float32(10) > 0)
    """)
    assert out.split() == ["True", "True"]


@pytest.mark.slow
def test_forked_workers_train_as_the_parent_does():
    out = run_python(
        TRAIN
        + """
    import multiprocessing
    tk.set_num_threads(2)
    serial = train(30_000)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        print(pool.map_async(train, [30_000] * 3).get(200) == [serial] * 3, train(30_000) == serial)
    """
    )
    assert out.split() == ["True", "True"]


@pytest.mark.slow
def test_a_cache_may_be_shared_truncated_or_read_only(tmp_path):
    expected = run_python(PRINT)
    assert [finish(p) for p in [start_python(PRINT, tmp_path) for _ in range(3)]] == [expected] * 3

    for pattern in ("toolkit/*.so", "numba/*.nbc", "numba/*.nbi"):
        paths = list(tmp_path.glob(pattern))
        assert paths
        for path in paths:
            os.truncate(path, path.stat().st_size // 2)
        assert run_python(PRINT, tmp_path) == expected

    for name in ("toolkit", "numba"):
        for path in sorted((tmp_path / name).iterdir())[::2]:
            path.unlink()
        (tmp_path / name).chmod(0o555)
    assert run_python(PRINT, tmp_path, as_user()) == expected


@pytest.mark.slow
def test_other_processes_wait_for_numbas_cache_but_not_for_its_compiler(tmp_path):
    code = """
        from filelock import FileLock, Timeout
        from numba.core import caching, compiler
        from support import *
        from toolkit.kernels import build

        def watch(owner, name):
            def watched(*arguments, **named):
                try:
                    with FileLock(build.writable_directory() / "numba.lock", blocking=False):
                        print(name + ":free")
                except Timeout:
                    print(name + ":held")
                return original(*arguments, **named)

            original = getattr(owner, name)
            setattr(owner, name, watched)

        watch(compiler, "compile_extra")
        watch(caching.IndexDataCacheFile, "_load_index")
        watch(caching.IndexDataCacheFile, "_save_data")
        tk.set_backend("numba")
        Apply(lambda x: x + 1).forward([1.0])
    """
    seen = set(run_python(code, tmp_path).split())
    assert seen == {"compile_extra:free", "_load_index:held", "_save_data:held"}


WITH_AND_WITHOUT_KERNELS = """
    import warnings
    import pytensor.tensor as pt
    from support import *
    warnings.simplefilter("error", UserWarning)
    for backend, function in {calls}:
        tk.set_backend(backend)
        try:
            print(Apply(function).forward(np.eye(2) * 3).sum())
        except (RuntimeError, UserWarning) as error:
            print(str(error).replace("\\n", " "))
"""
NATIVE = WITH_AND_WITHOUT_KERNELS.format(calls="[('auto', lambda x: x + 1)]")
ALL_WAYS = WITH_AND_WITHOUT_KERNELS.format(
    calls="[('auto', lambda x: x + 1), ('auto', pt.linalg.inv), ('numba', lambda x: x + 1)]"
)


@pytest.mark.slow
def test_a_launcher_may_stand_before_the_compiler(tmp_path):
    (launcher := tmp_path / "launcher").write_text(
        f'#!/bin/sh\necho $1 >> {tmp_path}/log; exec "$@"'
    )
    launcher.chmod(0o755)
    assert run_python(NATIVE, tmp_path, CC=f"{launcher} cc -O1") == "10.0\n"
    assert set((tmp_path / "log").read_text().split()) == {"cc"}


@pytest.mark.slow
def test_a_cache_that_is_mounted_noexec_is_passed_over_or_named(tmp_path):
    script = f'mount -t tmpfs -o noexec none {tmp_path} && exec "$@"'
    mounted = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"]).returncode:
        pytest.skip("cannot mount a folder")
    assert run_python(NATIVE, tmp_path, mounted) == "10.0\n"
    warning = run_python(NATIVE, tmp_path, mounted, TMPDIR=str(tmp_path))
    assert "mounted noexec" in warning
    assert "compiler" not in warning


@pytest.mark.slow
def test_where_numba_cannot_run_the_kernels_do_and_other_functions_say_why(tmp_path):
    native, *others = run_python(ALL_WAYS, NUMBA_DISABLE_JIT="1").splitlines()
    assert (native, ["NUMBA_DISABLE_JIT is set" in x for x in others]) == ("10.0", [True] * 2)

    run_python("import pytensor", tmp_path)
    tmp_path.chmod(0o555)
    native, *others = run_python(ALL_WAYS, tmp_path, as_user()).splitlines()
    assert (native, ["cannot make its cache" in x for x in others]) == ("10.0", [True] * 2)


@pytest.mark.slow
def test_forked_workers_draw_alike_until_they_are_seeded():
    out = run_python("""
        import multiprocessing
        from support import *
        def mask(seed):
            if seed != "inherited":
                tk.seed(seed)
            return layers.Dropout().forward(np.ones(64)).tobytes()
        for seeds in (["inherited"] * 2, [0, 1]):
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
                print(len(set(pool.map(mask, seeds, 1))))
    """)
    assert out.split() == ["1", "2"]


@pytest.mark.slow
def test_a_large_constant_leaves_the_second_process_nothing_to_compile(tmp_path):
    code = """
        import numpy as np
        from numba.core import event
        from support import Apply, tk
        tk.set_backend("numba")
        table = np.arange(600_000, dtype="float32").reshape(-1, 3)
        import pytensor.tensor as pt
        with event.install_recorder("numba:run_pass") as passes:
            print(Apply(lambda rows: pt.constant(table)[rows] + 1).forward([5, 7]).sum())
        print(len(passes.buffer))
    """
    first, second = (run_python(code, tmp_path).split() for _ in range(2))
    assert first[0] == second[0] == "120.0"
    assert int(first[1]) > int(second[1]) == 0


@pytest.mark.slow
def test_the_python_backend_compiles_nothing(tmp_path):
    code = """
        import pytensor.tensor as pt
        import toolkit as tk
        from support import normal
        tk.set_backend("python")
        loss = lambda output, target: pt.einsum("bth,bth", output[0], target) ** 2
        tk.layers.GRU(2, 2).accumulate_gradients(normal(2, 3, 2), normal(2, 3, 2), loss)
    """
    run_python(code, tmp_path)
    assert [*tmp_path.rglob("key.pkl"), *tmp_path.rglob("*.nbc")] == []


@pytest.mark.slow
def test_without_a_compiler_the_definitions_run_after_one_warning(tmp_path):
    code = """
        import sys, warnings
        import toolkit as tk
        from toolkit.layers import *
        from support import normal
        tk.seed(0)
        model = Sequential(Flatten(), Dropout(), Linear(36, 3, bias=False))
        step = tk.TrainStep(model, tk.losses.CrossEntropy(), tk.optim.SGD(0.1))
        x = normal(4, 1, 6, 6)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            print(*[step(x, [0, 1, 2, 1]) for _ in range(3)], Conv2d(1, 2, 3).forward(x).sum())
            try:
                step(x, [0, 1, 2, 3])
            except ValueError as error:
                print(error)
        print([str(w.message) for w in caught if w.category is UserWarning])
    """
    usual, bare = (
        run_python(code, tmp_path, **env).splitlines()
        for env in ({}, {"PATH": str(tmp_path), "CC": ""})
    )
    assert_close(np.array(bare[0].split(), float), np.array(usual[0].split(), float))
    assert bare[1] == usual[1] == "CrossEntropy: expected whole labels from 0 to 2, got 3"
    assert usual[2] == "[]"
    assert bare[2].count("runs without its kernels") == bare[2].count("need a C compiler") == 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numba", "c", "python"])
def test_ctrl_c_leaves_whole_steps(backend):
    out = run_python(f"""
        import copy, signal
        import numpy as np
        import toolkit as tk
        from support import *
        tk.set_backend({backend!r})
        # Each step adds 1 to every weight, so half a step would show.
        model = Apply(lambda x, *ws: sum(w.sum() for w in ws) * x, *[np.zeros(50_000)] * 6)
        step = tk.TrainStep(model, inner_product, tk.optim.SGD(1))
        step(1.0, -1.0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in np.random.default_rng(0).uniform(1e-5, 3e-3, 300):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                for _ in range(100_000):
                    step(1.0, -1.0)
                raise SystemExit("the interrupt was lost")
            except KeyboardInterrupt:
                values = np.array([w.get_value() for w in model.weights])
                assert values.min() == values.max()
        step(1.0, -1.0)
        print(model.weights[0].get_value()[0] - values.max())
    """)
    assert float(out) == 1
