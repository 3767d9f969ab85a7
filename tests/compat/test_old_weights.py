import gzip
import os
import pickle
import struct

import numpy as np
import pytest
from scipy import signal
from support import assert_close, assert_same, normal

from toolkit import compat, layers
from toolkit.compat import deepfried2 as df

X = normal(5, 2, 4, 4)


def python_2(value):
    """The opcodes with which Python 2 pickled lists of float32 arrays: their data are strings."""
    if isinstance(value, list):
        return b"](" + b"".join(map(python_2, value)) + b"e"
    data, shape = value.tobytes(), b"".join(b"K%c" % n for n in value.shape)
    return (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01(%bt"
        b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff"
        b"K\x00tb\x89T%b%btb" % (shape, struct.pack("<i", len(data)), data)
    )


def objects(items):
    return np.fromiter(items, object, len(items))


WRITERS = {
    **{n: lambda file, state, n=n: pickle.dump(state, file, n) for n in (0, 2, 5)},
    "python 2": lambda file, state: file.write(b"\x80\x02" + python_2(state) + b"."),
    "gzip": lambda file, state: file.write(gzip.compress(pickle.dumps(state))),
    "save": lambda file, state: np.save(file, objects(state)),
    "savez": lambda file, state: np.savez(file, objects(state)),
}


@pytest.fixture
def saved(tmp_path):
    def save(state, write=WRITERS[2]):
        with open(tmp_path / "weights", "wb") as file:
            write(file, state)
        return tmp_path / "weights"

    return save


def old_model(width=3):
    shared = df.Linear(width, width)
    start = df.Sequential(df.SpatialConvolution(2, 3, 4), df.BatchNormalization(3), df.Flatten())
    return df.Sequential(start, shared, df.Tanh(), shared)


@pytest.mark.parametrize("how", WRITERS)
@pytest.mark.parametrize("norm_entries", [5, 7])
def test_deepfried2s_files(saved, how, norm_entries):
    trained, fresh = old_model(), old_model()
    trained.accumulate_statistics(X)
    state = trained.__getstate__()
    state[0][1] = [*state[0][1][:5], normal(3), normal(3)][:norm_entries]  # stale, or absent
    compat.load_deepfried2(fresh, saved(state, WRITERS[how]), flip_filters=False)
    assert_same(fresh.eval().forward(X), trained.eval().forward(X))


def test_a_state_that_numpy_has_made_one_array(saved):
    model = df.Sequential(df.Bias(3), df.Bias(3))
    compat.load_deepfried2(model, saved(state := normal(2, 1, 3), np.save))
    assert_same([p.get_value() for p in model.parameters()], state[:, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda state: old_model(2).__getstate__(),
            r"\[1\] \(Linear\), entry 0.*\(3, 3\), got \(2, 2\)",
        ),
        (lambda state: state[:-1], "expected 4 entries, got 3"),
        (
            lambda state: [*state[:3], [normal(3, 3), normal(3)]],
            "shared here, but their values differ",
        ),
        (lambda state: {"a": 1}, "expected a list, got dict"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(saved, change, message):
    before = (model := old_model()).state_dict()
    with pytest.raises(ValueError, match=f"weights: .*{message}"):
        compat.load_deepfried2(model, saved(change(old_model().__getstate__())))
    assert_same(model.state_dict(), before)


@pytest.mark.parametrize("how", [2, "save", "savez"])
def test_a_file_that_names_another_class_is_refused_unrun(saved, how, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match=r"names posix\.mkdir"):
        compat.load_deepfried2(old_model(), saved([Trap()], WRITERS[how]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("how", WRITERS)
def test_a_truncated_file_is_named(saved, how):
    path = saved(old_model().__getstate__(), WRITERS[how])
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match=r"cannot read .*weights"):
        compat.load_deepfried2(old_model(), path)


def lasagne_model():
    start = layers.Conv2d(2, 3, 4, bias=False), layers.BatchNorm(3), layers.Flatten()
    return layers.Sequential(*start, *(layers.Linear(3 + i, 4 + i) for i in range(3))).eval()


SHAPES = [(3, 2, 4, 4), *[(3,)] * 4, (3, 4), (4,), (4, 5), (5,), (5, 6), (6,)]
VALUES = [abs(normal(*shape, seed=i)) + 0.1 for i, shape in enumerate(SHAPES)]


@pytest.mark.parametrize("flip", [True, False])
@pytest.mark.parametrize(
    "write",
    [
        lambda file, values: np.savez(file, *values),  # arr_10 comes after arr_9
        lambda file, values: pickle.dump({"param values": values, "words": ["a"]}, file),
        lambda file, values: pickle.dump({"values": values}, file),
        WRITERS["python 2"],
        WRITERS["savez"],
    ],
)
def test_lasagnes_files(saved, write, flip):
    compat.load_lasagne(model := lasagne_model(), saved(VALUES, write), flip_filters=flip)
    w, beta, gamma, mean, inv_std, *dense = VALUES
    w = w[..., ::-1, ::-1] if flip else w
    y = np.array([[signal.correlate(x, f, "valid").item() for f in w] for x in X])
    y = (y - mean) * inv_std * gamma + beta
    for weight, bias in zip(dense[::2], dense[1::2], strict=True):
        y = y @ weight + bias
    assert_close(model.forward(X), y)


def test_lasagnes_order_can_be_given(saved):
    head, table = layers.Linear(2, 1, bias=False), layers.Embedding(3, 2)
    compat.load_lasagne([table, head], saved([normal(3, 2), normal(2, 1)]))
    assert_close(head.forward(table.forward([2])), normal(3, 2)[2:] @ normal(2, 1))


@pytest.mark.parametrize(
    ("extra", "values", "flip", "message"),
    [
        ([], VALUES, None, r"0 \(Conv2d\): pass flip_filters"),
        ([], VALUES[:-1], True, r"10 entries, and none for b of 5 \(Linear\)"),
        ([], VALUES * 2, True, "22 entries"),
        (
            [],
            [*VALUES[:5], VALUES[5].T, *VALUES[6:]],
            True,
            r"entry 5, for W of 3.*\(3, 4\).*\(4, 3\)",
        ),
        ([layers.GRU(6, 2)], VALUES, True, r"6 \(GRU\): only Linear"),
    ],
)
def test_what_does_not_match_lasagnes_file(saved, extra, values, flip, message):
    before = (model := layers.Sequential(*lasagne_model(), *extra)).state_dict()
    with pytest.raises(ValueError, match=message):
        compat.load_lasagne(model, saved(values), flip_filters=flip)
    assert_same(model.state_dict(), before)


class Turned(df.Linear):
    def __getstate__(self):
        return [self.W.get_value().T]

    def __setstate__(self, state):
        self.W.set_value(state[0].T)


class Decoder(df.Module):
    def __init__(self, encoder):
        self.second, self.encoder, self.tied = None, encoder, encoder.W.param.T
        self.first, self.second = (self._addparam(4, df.init.normal(1)) for _ in range(2))
        self.norm = df.BatchNormalization(4)

    def symb_forward(self, x):
        return self.norm(x @ self.tied) * self.first + self.second


def test_users_own_layers_are_saved_copied_and_loaded(saved):
    trained, fresh = (df.Sequential(m := Turned(4, 4), Decoder(m)) for _ in range(2))
    trained.accumulate_statistics(X[:, 0, 0])
    compat.load_deepfried2(fresh, saved(trained.__getstate__(), np.save))
    for model in (fresh, pickle.loads(pickle.dumps(trained))):
        assert_same(model.eval().forward(X[:, 0, 0]), trained.eval().forward(X[:, 0, 0]))
    before = fresh.state_dict()
    with pytest.raises(ValueError, match=r"Decoder\), entry 1"):
        fresh.__setstate__([[normal(4, 4)], [np.ones(4), np.ones(5)]])
    assert_same(fresh.state_dict(), before)
    fresh.__setstate__([[normal(4, 4)], [np.ones(4), np.zeros(4)]])  # as in an old file
    assert fresh[1].first.get_value().all()


def test_batch_norm_divides_by_what_lasagnes_did_whatever_its_own_eps(tmp_path):
    np.savez(tmp_path / "norm.npz", [0.0], [1.0], [1.0], [0.5])  # beta, gamma, mean, inv_std
    layer = layers.BatchNorm(1, eps=1.0).eval()
    compat.load_lasagne(layer, tmp_path / "norm.npz")
    assert_close(layer.forward([[7.0]]), [[3]])
