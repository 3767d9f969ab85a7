import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from support import normal

from toolkit import data


def idx(array, shape=None):
    code = {"uint8": 8, "int16": 11, "float32": 13}[array.dtype.name]
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *(shape or array.shape))
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def npy(array, shape=None):
    header, file = np.lib.format.header_data_from_array_1_0(array), io.BytesIO()
    np.lib.format.write_array_header_1_0(file, header | {"shape": shape or array.shape})
    return file.getvalue() + array.tobytes("A")


def npz(array, shape=None):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy(array, shape))
    return file.getvalue()


FORMATS = {
    "idx": (idx, data.read_idx),
    "mapped idx": (idx, lambda path, **named: data.read_idx(path, mmap=not named, **named)),
    "zipped idx": (lambda *given: gzip.compress(idx(*given)), data.read_idx),
    "npy": (npy, data.read_npy),
    "mapped npy": (npy, lambda path, **named: data.read_npy(path, mmap=not named, **named)),
    "npz": (npz, lambda path, **named: data.read_npz(path, **named)["x"]),
}


@pytest.mark.parametrize("name", FORMATS)
class TestEachFormat:
    @pytest.mark.parametrize("array", [normal(3, 4).T, np.arange(5, dtype="int16"), normal(0, 2)])
    def test_it_is_read(self, tmp_path, name, array):
        write, read = FORMATS[name]
        (tmp_path / "x").write_bytes(write(array))
        np.testing.assert_array_equal(read(tmp_path / "x"), array)

    def test_an_absurd_size_is_refused(self, tmp_path, name):
        write, read = FORMATS[name]
        (tmp_path / "x").write_bytes(write(normal(2, 2), (2**31, 2**31)))
        with pytest.raises(ValueError, match=f"{tmp_path}/x.*claims {2**64} bytes"):
            read(tmp_path / "x")
        (tmp_path / "x").write_bytes(write(normal(20, 20)))
        with pytest.raises(ValueError, match="above the limit of 1000; raise max_bytes"):
            read(tmp_path / "x", max_bytes=1000)

    @pytest.mark.parametrize("kept", [0, 3, 11, -9])
    def test_a_truncated_file_is_named(self, tmp_path, name, kept):
        write, read = FORMATS[name]
        (tmp_path / "x").write_bytes(write(normal(4, 4))[:kept])
        with pytest.raises(ValueError, match=f"cannot read {tmp_path}/x"):
            read(tmp_path / "x")


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(ValueError, match="pickled"):
        data.read_npy(tmp_path / "x.npy")
