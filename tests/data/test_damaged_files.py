"""Whatever happens to a file's bytes, a reader gives a result or a ValueError that names it."""

import gzip
import io
import pickle
import random
import struct
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest

from toolkit import compat, data, layers

TABLE = pd.DataFrame({"größe": [1.5, 2000, None], "kind": ['a,"b', "é", "007"]})
WEIGHTS = [np.ones((2, 3), "float32"), np.zeros(3, "float32")]
IDX = b"\0\0\x08\x02\0\0\0\x02\0\0\0\x03abcdef"


def written(write, *values, **options):
    write(file := io.BytesIO(), *values, **options)
    return file.getvalue()


def load_weights(path):
    compat.load_lasagne(layers.Linear(2, 3), path)


FORMATS = {
    "csv": (data.read_table, TABLE.to_csv().encode()),
    "utf-16": (data.read_table, TABLE.to_csv(sep=";").encode("utf-16")),
    "gzipped csv": (data.read_table, gzip.compress(TABLE.to_csv().encode(), mtime=0)),
    "xlsx": (data.read_table, written(TABLE.to_excel)),
    "idx": (data.read_idx, IDX),
    "gzipped idx": (data.read_idx, gzip.compress(IDX, mtime=0)),
    "npy": (data.read_npy, written(np.save, WEIGHTS[0])),
    "mapped npy": (lambda path: data.read_npy(path, mmap=True), written(np.save, WEIGHTS[0])),
    "npz": (data.read_npz, written(np.savez_compressed, *WEIGHTS)),
    "old npz": (load_weights, written(np.savez, *WEIGHTS)),
    **{f"pickle {n}": (load_weights, pickle.dumps(WEIGHTS, n)) for n in (0, 2, 5)},
}


def damaged(content, rng):
    if content.startswith(b"PK") and rng.random() < 0.5:  # one member, with a right checksum
        with zipfile.ZipFile(io.BytesIO(content)) as old:
            members = {name: old.read(name) for name in old.namelist()}
        chosen = rng.choice(sorted(members))
        with zipfile.ZipFile(file := io.BytesIO(), "w") as new:
            for name, member in members.items():
                new.writestr(name, damaged(member, rng) if name == chosen else member)
        return file.getvalue()
    result = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(result))
        new = rng.choice([rng.randbytes(1), b"\xff", b"\x01", b"-", rng.choice(content).to_bytes()])
        result[at : at + rng.choice([0, 1, 1, 1, 4])] = new
    return bytes(result)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FORMATS)
def test_only_clear_errors(tmp_path, name):
    (read, content), rng, path = FORMATS[name], random.Random(0), tmp_path / "file"
    path.write_bytes(content)
    read(path)
    messages = []
    for _ in range(60 if name == "xlsx" else 300):
        path.write_bytes(damaged(content, rng))
        try:
            read(path)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert [message for message in messages if str(path) not in message] == []
    assert [message for message in messages if message.endswith(": ")] == []


class Emptiness:
    """Pickles as an array of objects that has ten million rows with nothing in them."""

    def __reduce__(self):
        return *np.empty(0, object).__reduce__()[:2], (1, (10**7, 0), np.dtype("O"), False, [])


@pytest.mark.parametrize(
    "content",
    [
        *(
            b"\x80\x05" + opcode + struct.pack("<Q", 1 << 29) + b"abc."
            for opcode in (pickle.FRAME, pickle.BYTEARRAY8, pickle.BINBYTES8, pickle.BINSTRING)
        ),
        pickle.dumps(Emptiness()),
        written(np.save, np.empty((10**6, 0))),
    ],
    ids=["frame", "bytearray", "bytes", "string", "no objects", "no numbers"],
)
def test_a_length_in_a_file_of_weights_takes_no_memory_of_itself(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"file: it (is damaged|has 0 entries)"):
            load_weights(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 1 << 26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_weights_longer_than_a_piece_are_read_whole(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr(data.arrays, "PIECE", 5)
    (tmp_path / "file").write_bytes(pickle.dumps(WEIGHTS, protocol))
    compat.load_lasagne(layer := layers.Linear(2, 3), tmp_path / "file")
    assert layer.weight.get_value().tolist() == WEIGHTS[0].T.tolist()


def test_a_workbook_cannot_claim_more_than_it_holds(read):
    content = bytearray(FORMATS["xlsx"][1])
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 20, 1 << 30)
    with pytest.raises(ValueError, match=r"claims \d+ bytes, but it holds at most"):
        read(bytes(content))


def test_a_lack_of_memory_names_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(data.arrays, "read_up_to", lambda *_: bytearray(1 << 62))
    np.save(tmp_path / "x.npy", WEIGHTS[0])
    with pytest.raises(MemoryError, match=r"x\.npy: it needs more memory"):
        data.read_npy(tmp_path / "x.npy")


def test_an_impossible_inv_std_is_refused(tmp_path):
    np.savez(tmp_path / "norm.npz", [0.0], [1.0], [1.0], [-0.5])
    with pytest.raises(ValueError, match=r"norm\.npz: an inv_std is negative"):
        compat.load_lasagne(layers.BatchNorm(1), tmp_path / "norm.npz")
