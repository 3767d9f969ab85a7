"""What a call leaves to other threads, to signals and to other processes."""

import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan import until
from support import Apply, assert_same, normal, run_python

import toolkit as tk
from toolkit import mcmc, optim
from toolkit.func.loops import repeat
from toolkit.tracing.cache import Binding

ENDLESS = 10**6  # turns of each of two nested loops

on_both = pytest.mark.parametrize("backend", ["numba", "c"], indirect=True)


@contextmanager
def bystander():
    """A count that another thread raises, but only when this one releases the GIL by itself."""
    count, done = [0], threading.Event()

    def work():
        while not done.wait(1e-5):
            count[0] += 1

    thread, interval = threading.Thread(target=work), sys.getswitchinterval()
    sys.setswitchinterval(1e4)
    thread.start()
    try:
        yield count
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


@contextmanager
def when_running(handler):
    """Calls `handler` as a signal's, again and again, but only from inside compiled code."""
    last = [None]

    def if_inside(number, frame):
        frame = frame.f_back if frame.f_code.co_name == "_nothing" else frame
        place = frame, frame.f_lasti
        if place == last[0] and frame.f_back.f_code is Binding.run.__code__:
            handler()
        last[0] = place

    before = signal.signal(signal.SIGVTALRM, if_inside)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def raising(error):
    def handler():
        raise error

    return handler


def turning(x, count):
    return repeat(lambda x: (pt.cos(x), None), x, count)[0]


@on_both
def test_a_long_call_releases_the_gil_and_a_short_one_does_not(backend):
    tk.set_num_threads(1)
    product = tk.function(lambda x: (x @ x).sum())
    small, large = normal(4, 4), normal(1000, 1000)
    for x in (small, large, large, small, small):
        product(x)

    with bystander() as count:

        def lets_others_run(x):
            before = count[0]
            product(x)
            return count[0] > before

        assert any(lets_others_run(large) for _ in range(500))
        assert sum(lets_others_run(small) for _ in range(2000)) < 20


@on_both
def test_ctrl_c_ends_a_chain_and_changes_nothing(backend):
    kernel = mcmc.metropolis(lambda x: -(x**2) / 2, mcmc.random_walk(2.4))
    expected, _ = mcmc.sample_chain(kernel, 0.0, 5, thin=2)
    tk.seed(0)
    with when_running(raising(KeyboardInterrupt)), pytest.raises(KeyboardInterrupt) as caught:
        mcmc.sample_chain(kernel, 0.0, ENDLESS, thin=ENDLESS)
    assert caught.value.__suppress_context__
    assert_same(mcmc.sample_chain(kernel, 0.0, 5, thin=2)[0], expected)


def heavy(x):
    return pt.tanh((x * normal(500, 1000)) @ normal(1000, 500)).mean() + (x**2).sum()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_a_handler_that_raises_ends_minimize_and_changes_nothing(error):
    x, results = 0.5, []
    for is_interrupted in (False, True):
        opt = optim.Adam()
        halfway, _ = tk.minimize(heavy, x, opt, 2)
        if is_interrupted:
            with when_running(raising(error("stop"))), pytest.raises(error, match=r"^stop$"):
                tk.minimize(heavy, halfway, opt, ENDLESS)
        results.append(tk.minimize(heavy, halfway, opt, 2)[0])
    assert_same(*results)


def test_ctrl_c_ends_a_loop_that_numba_runs():
    def wait(step, x):
        def turn(x):
            return step(x), until(x > 2)

        return pytensor.scan(turn, None, [x], n_steps=ENDLESS, return_updates=False)[-1]

    endless = tk.function(lambda x: wait(lambda x: wait(lambda x: x, x), x))
    with when_running(raising(KeyboardInterrupt)), pytest.raises(KeyboardInterrupt):
        endless(1.0)
    assert endless(3.0) == 3


def test_a_loop_goes_on_after_a_handler_that_returns():
    model, other = Apply(lambda x, ticks: turning(x, ticks)), Apply(lambda x: x * 2 + 1)
    x, seen = normal(100), []
    expected = model.forward(x, np.zeros(500, bool))  # by then, the fixed point
    other.forward(x)

    def handler():
        seen.append((other.forward(np.arange(3.0)), np.float32(1e-38) / np.float32(10)))

    with when_running(handler):
        for turns in 10 ** np.arange(5, 9):
            np.testing.assert_allclose(model.forward(x, np.zeros(turns, bool)), expected, 1e-6)
            if len(seen) > 1:
                break
    assert len(seen) > 1
    assert all(list(y) == [1, 3, 5] and subnormal > 0 for y, subnormal in seen)


def test_a_handler_may_not_overtake_the_call_that_it_interrupts():
    model = Apply(lambda x, ticks: repeat(lambda x: (turning(x, ticks), None), x, ticks)[0])
    x, few, seen = normal(3), np.zeros(4, bool), []
    expected = model.forward(x, few)
    with (
        when_running(lambda: seen.append(model.forward(x, few))),
        pytest.raises(RuntimeError, match="handler called the function"),
    ):
        model.forward(x, np.zeros(ENDLESS, bool))
    assert_same(seen[0], expected)
    assert_same(model.forward(x, few), expected)


def test_a_process_forks_spawns_and_exits_while_a_thread_is_in_a_call():
    out = run_python("""
        import os, subprocess, threading
        import pytensor.tensor as pt
        import toolkit as tk
        from support import normal
        objective = lambda x: pt.tanh((x * normal(200, 300)) @ normal(300, 200)).mean()
        descend = lambda steps: tk.minimize(objective, 0.5, tk.optim.SGD(1e-3), steps)[1][-1]
        started = threading.Event()
        expected = descend(300)

        def work(steps):
            started.set()
            descend(steps)

        def start(steps):
            started.clear()
            threading.Thread(target=work, args=[steps], daemon=True).start()
            started.wait()

        start(1000)
        if not (child := os.fork()):
            os._exit(3 if descend(300) == expected else 0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        start(10**7)
        for _ in range(20):  # with a user, this forks without Python's handlers
            subprocess.run(["true"], user=os.getuid())
    """)
    assert out.split() == ["3"]
