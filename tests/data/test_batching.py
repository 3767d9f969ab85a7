import itertools

import numpy as np
import pandas as pd
import pytest
from support import assert_same, normal, run_python

import toolkit as tk
from toolkit import data


def listed(batches):
    return [batch.tolist() for batch in batches]


def test_each_epoch_has_every_row_once_in_an_order_that_the_seed_fixes():
    def epochs(**options):
        batches = data.Batches(np.arange(10), batch_size=4, shuffle=True, **options)
        return [np.concatenate(list(batches)).tolist() for _ in range(2)]

    first, second = unseeded = epochs()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(10))
    assert epochs(seed=1) == epochs(seed=1) != epochs(seed=2)
    tk.seed(0)
    assert epochs() == unseeded


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({}, [4, 4, 1]), ({"drop_last": True}, [4, 4]), ({"min_rows": 2}, [4, 5])],
)
def test_the_last_batch(options, sizes):
    batches = data.Batches({"a": np.arange(9)}, normal(9, 2), batch_size=4, **options)
    assert [(len(x["a"]), len(y)) for x, y in batches] == [(n, n) for n in sizes]
    assert len(batches) == len(sizes)


@pytest.mark.parametrize("taken", range(4))
def test_batches_resume_from_a_checkpoint(tmp_path, taken):
    first, second = (data.Batches(np.arange(10), batch_size=4, shuffle=True) for _ in range(2))
    list(itertools.islice(loop := iter(first), taken))
    tk.save(tmp_path / "state", first)
    tk.load(tmp_path / "state", second)
    assert [listed(second), listed(second)] == [listed(loop), listed(first)]


def test_split_keeps_rows_together_and_classes_in_proportion():
    y = pd.Series([0] * 90 + [1] * 10)
    (x, a), (x_test, b) = data.split(np.arange(100), y, stratify=y)
    assert (a.sum(), b.sum(), len(b)) == (8, 2, 20)
    assert sorted([*x, *x_test]) == list(range(100))
    assert (list(x), list(x_test)) == (list(a.index), list(b.index))


def test_ragged_sequences_are_padded_batch_by_batch():
    sequences = np.array([normal(n, 2) for n in (3, 0, 1)], object)
    (first, lengths), (second, _) = data.Batches(
        sequences, batch_size=2, transform=data.pad_sequences
    )
    assert (first.shape, second.shape, lengths.tolist()) == ((2, 3, 2), (1, 1, 2), [3, 0])
    assert_same(first, [sequences[0], np.zeros((3, 2))])
    assert data.pad_sequences([[1, 2, 3], []], -1, length=2)[0].tolist() == [[1, 2], [-1, -1]]
    with pytest.raises(ValueError, match=r"like items.*\(1, 2\), \(1, 3\)"):
        data.pad_sequences([normal(1, 2), normal(1, 3)])


def test_private_changes_to_a_mapped_array_are_kept(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(5000))
    x = np.load(tmp_path / "x.npy", mmap_mode="c")
    x += 1
    assert sum(batch.sum() for batch in data.Batches(x, batch_size=100)) == 5000


@pytest.mark.slow
def test_a_mapped_array_is_split_shuffled_and_fitted_in_flat_memory(tmp_path):
    path = str(tmp_path / "x.npy")
    np.lib.format.open_memmap(path, "w+", "float32", (25_000, 8192)).flush()  # 819 MB
    out = run_python(f"""
        import re, numpy as np, toolkit as tk
        x, model = tk.data.read_npy({path!r}, mmap=True), tk.layers.Linear(8192, 1)
        for rows in (500, len(x)):
            tk.data.Standardize(8192).fit(x[:rows])
            tk.fit(model, x[:rows], np.ones((rows, 1)), loss=tk.losses.MSE(),
                   optimizer=tk.optim.SGD(), validation=0.2, batch_size=16)
            print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """)
    before, after = map(int, out.split())
    assert after - before < 80_000  # kilobytes
