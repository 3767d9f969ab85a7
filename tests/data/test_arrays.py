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


@pytest.mark.parametrize(
    ("version", "name"), [((1, 0), "größe"), ((2, 0), "größe"), ((3, 0), "größe\\重さ😀")]
)
def test_field_names_are_read_in_every_version(tmp_path, version, name):
    array = np.array([(1.5, (2,))], [(name, "f4"), ("inner", [(name, "i2")])])
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "x.npy")
    plain, mapped = (data.read_npy(tmp_path / "x.npy", mmap=mmap) for mmap in (False, True))
    for found in (plain, mapped, data.read_npz(tmp_path / "x.npz")["x"]):
        assert (found.dtype, found.tolist()) == (array.dtype, array.tolist())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\x93NUMPY\x04\x00" + bytes(9), "unknown NPY version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "header has 4294967295 bytes"),
        (b"\x93NUMPY\x01\x00\x06\x00{[]:1}", "header is damaged"),
        (npy(normal(2, 2), (-2, -2)), "impossible shape"),
    ],
)
def test_a_damaged_header_is_named(tmp_path, content, message):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(ValueError, match=f"cannot read {tmp_path}/x: .*{message}"):
        data.read_npy(tmp_path / "x")


@pytest.mark.parametrize("read", [data.read_idx, data.read_npy, data.read_npz, data.read_table])
def test_an_absent_file_is_not_called_damaged(tmp_path, read):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "x")


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(ValueError, match="pickled"):
        data.read_npy(tmp_path / "x.npy")
