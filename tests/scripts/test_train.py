import gzip
import hashlib
import re
import struct

import image_data
import numpy as np
import pytest
import train


def accuracy(capsys):
    captured = capsys.readouterr()
    assert "100%" in captured.err  # the progress bar
    return float(re.search(r"test accuracy: ([\d.]+)%", captured.out)[1])


def test_digits_are_learnt(capsys):
    train.main(["--epochs", "3"])
    assert accuracy(capsys) > 96


@pytest.fixture
def folder(tmp_path):
    """Files like Fashion-MNIST's, in which the label is the number of a bright row."""
    labels = np.arange(129, dtype="uint8") % 10
    images = np.zeros((129, 28, 28), "uint8")
    images[np.arange(129), 2 * labels] = 255
    for name, array in zip(image_data.FASHION_SHA256, [images, labels] * 2, strict=True):
        content = (
            struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
            + array.tobytes()
        )
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
    return tmp_path


def test_fashion_mnist_is_read_from_a_folder_zipped_or_not(folder, capsys):
    zipped = folder / "t10k-images-idx3-ubyte.gz"
    zipped.with_suffix("").write_bytes(gzip.decompress(zipped.read_bytes()))
    zipped.unlink()
    train.main(["--data", "fashion-mnist", "--data-dir", str(folder), "--epochs", "5"])
    assert accuracy(capsys) == 100


def test_missing_data_is_not_downloaded_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(image_data, "download", lambda *_: pytest.fail("downloaded"))
    with pytest.raises(SystemExit, match=r"--data-dir.*dataset-fashion-mnist.*--download"):
        train.main(["--data", "fashion-mnist", "--data-dir", str(tmp_path)])


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-20], lambda data: b"", lambda data: gzip.decompress(data)[:-1]]
)
def test_a_damaged_file_is_named(folder, damage):
    path = folder / "train-labels-idx1-ubyte.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(image_data.DataError, match=path.name):
        image_data.fashion_mnist(folder, may_download=False)


def test_a_download_is_kept_only_with_the_right_checksum(folder, monkeypatch):
    target = folder / "downloaded"
    with pytest.raises(image_data.DataError, match="wrong checksum"):
        image_data.download(target, folder.as_uri())
    assert not target.exists()
    sums = {
        path.stem: hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()
        for path in folder.glob("*.gz")
    }
    monkeypatch.setattr(
        image_data, "FASHION_SHA256", {name: sums[name] for name in image_data.FASHION_SHA256}
    )
    image_data.download(target, folder.as_uri())
    assert image_data.fashion_mnist(target, may_download=False)[1][0].shape == (129, 1, 28, 28)
