"""Every example in the manual and the docstrings runs, and the reference is complete."""

import doctest
import importlib.util
import re
import shutil

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.gradient import disconnected_grad
from support import ROOT, assert_close, examples_in, normal, run_python

import toolkit as tk

DOCS = ROOT / "docs"
PAGES = [path for path in (ROOT / "README.md", *sorted(DOCS.rglob("*.md"))) if examples_in(path)]
SOURCES = {
    ".".join(
        ("toolkit", *path.relative_to(ROOT).with_suffix("").parts[folder == "toolkit" :])
    ).removesuffix(".__init__"): path.read_text()
    for folder in ("toolkit", "layers", "losses")
    for path in sorted((ROOT / folder).rglob("*.py"))
}
# What lies inside toolkit.compat has another library's names, and that library's manual.
PACKAGES = [
    name
    for name, source in SOURCES.items()
    if "\n__all__ = " in source and not name.startswith("toolkit.compat.")
]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


WITH_PYTORCH = {"pytorch.md", "import-onnx.md"}


@pytest.mark.parametrize("page", [p for p in PAGES if p.name not in WITH_PYTORCH], ids=name_of)
def test_page(page, tmp_path, monkeypatch):
    if page.name == "pymc.md":
        pytest.importorskip("pymc")
    monkeypatch.chdir(tmp_path)
    source = examples_in(page)
    if not importlib.util.find_spec("jax"):  # an example that needs it is the last of its page
        source = source.partition('tk.set_backend("jax")')[0]
    assert "assert " in source, "examples should check what they claim"
    if "import theano" in source:  # which patches the process
        run_python(source)
    else:
        exec(compile(source, str(page), "exec"), {"__name__": "example"})


def test_the_page_for_pytorch_users(torch, tmp_path, monkeypatch):
    test_page(DOCS / "pytorch.md", tmp_path, monkeypatch)


@pytest.mark.filterwarnings("ignore")  # the exporter's, and the sampler's
@pytest.mark.parametrize("library", ["torch", "pymc"])
def test_the_page_on_importing(library, tmp_path, monkeypatch):
    """Either library will do. The fixture is the first example's file, without its metadata."""
    pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    source = examples_in(DOCS / "how-to/import-onnx.md")
    if library == "torch":
        source = source[: source.index("import pymc")]
    else:
        source = source[source.index("import numpy") :]
        shutil.copy(ROOT / "tests/fixtures/pytorch/how_to.onnx", "model.onnx")
    exec(compile(source, "import-onnx.md", "exec"), {"__name__": "example"})


def spellings():
    section = (DOCS / "pytorch.md").read_text().split("\n## Tensor spellings")[1].split("\n## ")[0]
    return re.findall(r"^\| `(.+?)` \| `(.+?)` \|", section, re.MULTILINE)


@pytest.mark.parametrize(("theirs", "ours"), spellings())
def test_a_tensor_spelling_gives_what_pytorchs_does(theirs, ours, torch):
    def parts(result):
        return list(result) if isinstance(result, tuple | list) else [result]

    def symbolic(**symbols):
        names = {"np": np, "pt": pt, "F": tk.functional, "disconnected_grad": disconnected_grad}
        return [pt.as_tensor(part) for part in parts(eval(ours, names | symbols))]

    x = normal(2, 3, 4)
    arrays = {"x": x, "y": np.maximum(x, -x[::-1]), "m": x[0], "i": x.argsort()[..., :2]}
    expected = eval(theirs, {"torch": torch} | {k: torch.tensor(a) for k, a in arrays.items()})
    tk.set_backend("python")
    for got, wanted in zip(tk.function(symbolic)(**arrays), parts(expected), strict=True):
        assert got.shape == np.shape(wanted)
        assert_close(got, np.asarray(wanted))


def test_docstrings():
    names = [name for name, source in SOURCES.items() if ">>>" in source]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("name", PACKAGES)
def test_every_public_name_has_a_docstring(name):
    package = importlib.import_module(name)
    assert [public for public in package.__all__ if not getattr(package, public).__doc__] == []


def test_every_public_package_has_a_reference_page():
    pages = "".join(path.read_text() for path in DOCS.glob("reference/*.md"))
    assert sorted(re.findall(r"^\.\. api:: (\S+)", pages, re.MULTILINE)) == sorted(PACKAGES)
