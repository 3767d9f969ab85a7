"""Every example in the manual and the docstrings runs."""

import doctest
import importlib
import re

import pytest
from support import ROOT, examples_in, run_python

import toolkit as tk
from toolkit import compat

PAGES = [
    path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if examples_in(path)
]
PACKAGES = [tk, tk.layers, tk.losses, tk.optim, tk.mcmc, tk.data, compat]
MODULES = [
    ".".join(("toolkit", *path.relative_to(ROOT).with_suffix("").parts[folder == "toolkit" :]))
    for folder in ("toolkit", "layers", "losses")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>>" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_page(page, tmp_path, monkeypatch):
    if page.name == "pymc.md":
        pytest.importorskip("pymc")
    monkeypatch.chdir(tmp_path)
    source = examples_in(page)
    assert "assert " in source, "examples should check what they claim"
    if "import theano" in source:  # which patches the process
        run_python(source)
    else:
        exec(compile(source, str(page), "exec"), {"__name__": "example"})


def test_docstrings():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


def test_the_manual_mentions_every_public_name():
    manual = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    names = [
        name
        for package in (
            *PACKAGES,
            tk.functional,
            tk.random,
            tk.init,
            tk.optim.schedules,
            tk.bayes,
            compat.deepfried2,
        )
        for name in package.__all__
    ]
    assert [
        name
        for name in names
        if name not in manual and re.sub("[123]d$", "{1,2,3}d", name) not in manual
    ] == []
