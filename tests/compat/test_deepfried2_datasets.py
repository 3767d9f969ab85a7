"""DeepFried2's readers, on stand-in files in a cache folder of the test's own."""

import gzip
import io
import os
import pickle
import tarfile

import numpy as np
import pytest
from scipy.io import savemat
from support import assert_close, assert_same, normal

from toolkit.compat import deepfried2 as df
from toolkit.compat.deepfried2 import datasets
from toolkit.compat.deepfried2.zoo import vgg

PIXELS = np.random.default_rng(0).integers(256, size=(6, 3072), dtype="uint8")
IMAGES = PIXELS.reshape(6, 3, 32, 32) / 255


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / ".cache/DeepFried2").mkdir(parents=True)
    return folder


def write_tar(path, folder, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, value in files.items():
            content = value if isinstance(value, bytes) else pickle.dumps(value, 2)
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


FILES = [
    (datasets.mnist.data, "mnist.pkl.gz"),
    (datasets.cifar10.data, "cifar-10-python.tar.gz"),
    (datasets.cifar100.data, "cifar-100-python.tar.gz"),
    (datasets.freyface.data, "frey_rawface.mat"),
    (datasets.stanfordbg.data, "iccv09Data.tar.gz"),
    (datasets.svhn2.data, "train_32x32.mat"),
    (df.zoo.vgg16.pretrained, "vgg16-imagenet.mat"),
    (df.zoo.vgg19.params, "vgg19-imagenet.mat"),
]


@pytest.mark.parametrize(("read", "name"), FILES)
def test_a_missing_file_is_named_with_its_place(read, name, cache):
    with pytest.raises(FileNotFoundError, match=f"a copy of http.* at {cache / name}"):
        read()


@pytest.mark.parametrize(("read", "name"), FILES[:5])
def test_a_file_with_other_content_is_named(read, name, cache):
    (cache / name).write_bytes(b"<html>Not found</html>")
    with pytest.raises(ValueError, match=name):
        read()


def test_mnist(cache):
    parts = tuple((normal(n, 784), np.arange(n)) for n in (3, 2, 1))
    (cache / "mnist.pkl.gz").write_bytes(gzip.compress(pickle.dumps(parts, 2)))
    for (x, y), expected in zip(datasets.mnist.data(), parts, strict=True):
        assert_same(x, expected[0])
        assert_same(y, expected[1])
        assert x.flags.writeable
    assert datasets.mnist.labels()[7] == "7"


def test_a_data_sets_pickle_is_not_run(cache):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(cache / "ran"),)

    write_tar(cache / "cifar-100-python.tar.gz", "cifar-100-python", {"train": Trap()})
    with pytest.raises(ValueError, match="mkdir"):
        datasets.cifar100.data()
    assert not (cache / "ran").exists()


def test_cifar10(cache):
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    files = {name: {"data": PIXELS[i : i + 1], "labels": [i]} for i, name in enumerate(names)}
    write_tar(
        cache / "cifar-10-python.tar.gz", "cifar-10-batches-py", dict(reversed(files.items()))
    )
    for (x, y), rows in zip(datasets.cifar10.data(), ([0, 1, 2, 3], [4], [5]), strict=True):
        assert (x.dtype, y.tolist()) == ("float32", rows)
        assert_close(x, IMAGES[rows])


def test_cifar100(cache, monkeypatch):
    monkeypatch.setattr(datasets.cifar100, "HELD_OUT", 2)
    files = {
        "train": {"data": PIXELS[:5], "coarse_labels": [0] * 5, "fine_labels": [*range(5)]},
        "test": {"data": PIXELS[5:], "coarse_labels": [0], "fine_labels": [5]},
        "meta": {"coarse_label_names": ["tree"], "fine_label_names": ["oak", "pine"]},
    }
    write_tar(cache / "cifar-100-python.tar.gz", "cifar-100-python", files)
    *parts, (coarse, fine) = datasets.cifar100.data()
    for (x, y_coarse, y_fine), rows in zip(parts, ([0, 1, 2], [3, 4], [5]), strict=True):
        assert (y_coarse.any(), y_fine.tolist()) == (False, rows)
        assert_close(x, IMAGES[rows])
    assert [*coarse.classes_, *fine.inverse_transform([1])] == ["tree", "pine"]


def test_matlabs_files(cache):
    savemat(cache / "frey_rawface.mat", {"ff": PIXELS[:, :560].T})
    assert_close(datasets.freyface.data(), PIXELS[:, :560].reshape(6, 28, 20) / 255)
    images = PIXELS.reshape(6, 3, 32, 32).transpose(2, 3, 1, 0)
    for n, part in enumerate(("train", "test", "extra"), 1):
        savemat(cache / f"{part}_32x32.mat", {"X": images[..., :n], "y": np.full((n, 1), 10, "u1")})
    for n, (x, y) in enumerate(datasets.svhn2.data(), 1):
        assert (y.dtype, y.tolist()) == ("int64", [10] * n)
        assert_close(x, IMAGES[:n])


def test_the_stanford_background_set(cache, monkeypatch):
    pillow, files = pytest.importorskip("PIL.Image"), {}
    for n in range(3):
        pillow.new("RGB", (3, 2), (50 * n,) * 3).save(picture := io.BytesIO(), "JPEG")
        files[f"images/{n}.jpg"] = picture.getvalue()
        files[f"labels/{n}.regions.txt"] = f"{n} {n} {n}\n0 0 -1\n".encode()
    write_tar(cache / "iccv09Data.tar.gz", "iccv09Data", files)
    x, y, names = datasets.stanfordbg.data()
    assert (x[2].shape, x[2].max(), y[2].tolist()) == ((2, 3, 3), 100, [[2, 2, 2], [0, 0, -1]])
    assert (names.classes_[2], datasets.stanfordbg.ntrain()) == ("road", 572)
    monkeypatch.setattr(datasets.stanfordbg, "ntest", lambda: 1)
    (_, train), (_, test), _ = datasets.stanfordbg.data(fold=0)
    assert [[labels[0, 0] for labels in part] for part in (train, test)] == [[1, 2], [0]]
    with pytest.raises(ValueError, match="fold below 5"):
        datasets.stanfordbg.data(5)


def test_resizing_keeps_negative_values():
    pytest.importorskip("PIL")
    image = np.broadcast_to(np.float32([-100.5, 0, 3]), (8, 16, 3))
    assert_close(datasets.images.imresizecrop(image, 4), image[:4, :4])


def write_vgg(path, convolutions):
    """As MatConvNet does: a cell array of layers, whose filters are (height, width, in, out)."""
    layers = []
    for filters, bias in convolutions:
        weights = np.fromiter([filters.transpose(2, 3, 1, 0), bias[:, None]], object, 2)
        layers += [{"name": "", "type": "conv", "weights": weights}, {"name": "", "type": "relu"}]
    meta = {
        "classes": {"name": np.array(["n01", "n02"], object)},
        "normalization": {"averageImage": np.array([[[1.0, 2, 3]]])},
    }
    savemat(path, {"layers": np.array(layers, object), "meta": meta})


def test_both_forms_of_a_pretrained_vgg_give_what_its_file_holds(cache, monkeypatch):
    for name, value in {"WIDTHS": (2,) * 5, "HIDDEN": 3, "CLASSES": 2, "LAST_SIDE": 2}.items():
        monkeypatch.setattr(vgg, name, value)
    source = vgg.network(False, True, df.init.prelu()).eval()
    for p in source.parameters()[1::2]:
        p.set_value(np.random.uniform(0, 0.5, p.get_value().shape))
    values = [p.get_value() for p in source.parameters()]
    write_vgg(cache / "vgg16-imagenet.mat", zip(values[::2], values[1::2], strict=True))
    expected = source.forward(x := normal(1, 3, 64, 64))
    for fully_conv in (True, False):
        model, mean, classes = df.zoo.vgg16.pretrained(fully_conv)
        assert_close(model.eval().forward(x).ravel(), expected.ravel())
        assert (mean.tolist(), classes.tolist()) == ([1, 2, 3], ["n01", "n02"])
    with pytest.raises(ValueError, match="expected 19 layers with weights, got 16"):
        df.zoo.vgg19.pretrained(fname=cache / "vgg16-imagenet.mat")
