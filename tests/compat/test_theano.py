"""``import theano``. It patches the process, so each test starts its own."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import ROOT, finish, start_python

FROZEN = json.loads((ROOT / "tests/fixtures/theano-1.0.5.json").read_text())


def run_script(path, **environment):
    code = f"import sys; sys.argv[1:] = [{str(path)!r}]; from toolkit.compat.__main__ import main"
    environment = {"THEANO_FLAGS": "floatX=float32", "THEANORC": ""} | environment
    return finish(start_python(f"{code}; main()", **environment))


@pytest.fixture
def run(tmp_path):
    def call(source, **environment):
        start = "import numpy as np, pytest, theano, theano.tensor as T\n"
        (path := tmp_path / "program.py").write_text(start + textwrap.dedent(source))
        return run_script(path, **environment)

    return call


def test_programs_give_what_real_theano_gave():
    found = json.loads(run_script(ROOT / "tests/compat/theano_programs.py"))
    assert found.keys() == FROZEN.keys()
    for name, arrays in FROZEN.items():
        for i, (ours, theirs) in enumerate(zip(found[name], arrays, strict=True)):
            assert ours[:2] == theirs[:2], (name, i)
            sums = np.where(np.isnan(theirs[2]), ours[2], theirs[2])  # ours are finite there too
            assert np.allclose(ours[2], sums, 0, 2e-5 * max(1, *abs(sums))), (name, i)


def test_random_streams(run):
    run("""
        from scipy import stats
        from theano.sandbox.rng_mrg import MRG_RandomStreams
        from theano.tensor.shared_randomstreams import RandomStreams

        mrg, plain, n, p = MRG_RandomStreams(1), RandomStreams(1), 4000, [0.2, 0.3, 0.5]
        rows = theano.shared(np.tile(p, (n, 1)))
        draws = theano.function([], [
            mrg.uniform((n,), 1, 3), mrg.normal((n,), 1, 2), mrg.truncated_normal((n,)),
            mrg.binomial((n,), p=0.2, dtype="float32"), plain.binomial((n,), 5, 0.2),
            plain.random_integers((n,), 1, 3), plain.choice((n,), 3, p=p),
            mrg.multinomial(pvals=rows), plain.permutation((n,), 3),
            mrg.choice(2, replace=False, p=rows),
        ])
        uniform, normal, cut, coin, count, dice, chosen, hot, orders, pairs = first = draws()
        assert [x.dtype for x in first[:5]] == ["float32"] * 4 + ["int64"]
        assert stats.kstest(uniform, stats.uniform(1, 2).cdf).pvalue > 1e-3
        assert stats.kstest(normal, stats.norm(1, 2).cdf).pvalue > 1e-3
        assert abs(cut.std() - 1) < 0.04 and abs(cut).max() < 2.28
        shares = lambda x: np.bincount(x) / n
        assert np.allclose([coin.mean(), count.mean(), count.var()], [0.2, 1, 0.8], atol=0.06)
        assert np.allclose([shares(dice - 1), shares(orders[:, 0])], 1 / 3, atol=0.03)
        assert np.allclose([shares(chosen), hot.mean(0), shares(pairs[:, 0])], p, atol=0.03)
        assert (np.sort(orders) == [0, 1, 2]).all() and (pairs[:, 0] != pairs[:, 1]).all()
        assert (draws()[1] != normal).all()
        mrg.seed(1)
        assert (draws()[1] == normal).all()

        w = theano.shared(np.ones(50, "float32"))
        noisy, updates = theano.scan(lambda: w * mrg.normal(w.shape), n_steps=3)
        step = theano.function([], [noisy, T.grad(noisy.sum(), w)], updates=updates)
        (rows, gradient), (later, _) = step(), step()
        assert len(np.unique([rows, later])) == 300
        assert np.allclose(gradient, rows.sum(0), atol=1e-5)
        assert len(np.unique([noisy.eval(), noisy.eval()])) == 300  # with the updates dropped
    """)


def test_flags_missing_names_and_the_gpu(run, tmp_path):
    (tmp_path / "rc").write_text("[global]\nfloatX = float32\n[lib]\ncnmem = 1\n")
    source = """
        import collections, inspect, pkg_resources, toolkit as tk
        from theano.sandbox import cuda
        from theano.tensor import *

        config = theano.config
        assert (config.floatX, config.device, config.lib.cnmem) == ("float32", "cpu", "1")
        assert config.nvcc.flags == "a,b" and matrix().dtype == (vector() * 0.1).dtype == "float32"
        config.floatX = "float64"
        assert T.scalar("x", "int32").dtype == "int32" and T.scalar().dtype == "float64"

        assert not isinstance(matrix().type, theano.sparse.SparseType)
        assert not cuda.cuda_enabled and not cuda.dnn.dnn_available()
        x = T.constant(np.arange(9.0).reshape(1, 1, 3, 3))
        assert cuda.dnn.dnn_pool(x, (2, 2)).eval().ravel().tolist() == [4, 5, 7, 8]
        assert cuda.dnn.dnn_conv(x, x, conv_mode="cross").eval().item() == 204

        with pytest.raises(AttributeError, match="theano.tensor.nnet.h_softmax is not provided"):
            T.nnet.h_softmax
        with pytest.raises(ImportError, match="theano.d3viz is not provided"):
            from theano import d3viz
        with pytest.raises(theano.gradient.DisconnectedInputError):
            T.grad(x.sum(), T.scalar())
        with pytest.raises(ValueError, match=r"cannot apply filters \\(1, 2, 2, 2\\)"):
            T.nnet.conv2d(theano.shared(x.data), theano.shared(np.ones((1, 2, 2, 2)))).eval()
        for is_true in (lambda: bool(x > 0), lambda: tk.function(lambda y: y if y else -y)(1.0)):
            with pytest.raises(TypeError, match="boolean"):
                is_true()

        assert np.cast["int8"](np.float(3.5)) == 3 and isinstance([], collections.Iterable)
        assert inspect.getargspec(lambda a, **b: 0) == (["a"], None, "b", None)
        assert pkg_resources.get_distribution("numpy").version == np.__version__
    """
    run(source, THEANORC=str(tmp_path / "rc"), THEANO_FLAGS="device=gpu0, nvcc.flags='a,b'")


@pytest.mark.slow
@pytest.mark.parametrize("line", ['print "hello"', "import cPickle", "{}.iteritems()"])
def test_python_2_is_told_how_to_convert(line, tmp_path):
    (path := tmp_path / "old.py").write_text(line)
    result = subprocess.run([sys.executable, "-m", "toolkit.compat", path], capture_output=True)
    assert result.returncode
    assert b"python -m fissix -w" in result.stderr
