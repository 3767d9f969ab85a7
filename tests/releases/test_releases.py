"""Programs written for earlier releases still run, and what those saved still opens.

Each folder of tests/fixtures was written by a release, with record.py.
"""

import gzip
import inspect
import json
import pickle
import pkgutil
import subprocess
import sys

import pytest
from releases import interface, samples
from support import ROOT, assert_close, run_python

import toolkit as tk
from toolkit import _moved

RELEASES = sorted(path.parent for path in ROOT.glob("tests/fixtures/*/names.txt"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def parameters(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None")).parameters


def takes_the_same_calls(new, old):
    """Whether a signature differs at most by optional parameters, after the old ones."""
    new, old = parameters(new), parameters(old)
    places = {name: i for i, name in enumerate(new)}

    def is_kept(place, p):
        if p.kind is p.VAR_KEYWORD or p.kind is p.VAR_POSITIONAL:
            return any(other.kind is p.kind for other in new.values())
        if p.name not in new or p.default not in (p.empty, new[p.name].default):
            return False
        is_in_place = p.kind is p.KEYWORD_ONLY or places[p.name] == place
        return is_in_place and new[p.name].kind in (p.kind, p.POSITIONAL_OR_KEYWORD)

    added = [p for p in new.values() if p.name not in old]
    return all(is_kept(i, p) for i, p in enumerate(old.values())) and all(
        p.default is not p.empty or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL) for p in added
    )


@pytest.mark.parametrize(
    ("new", "is_fine"),
    [
        ("(a, b=1, *, c=2)", True),
        ("(a=0, b=1, d=3, *, e=4, c=2)", True),
        ("(a, d=3, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, b=2, *, c=2)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, b=1, *, c=2, d)", False),
        ("(a, b=1)", False),
    ],
)
def test_the_comparison_of_signatures(new, is_fine):
    assert takes_the_same_calls(new, "(a, b=1, *, c=2)") == is_fine


def is_honoured(line):
    if " < " in line:
        return issubclass(*map(pkgutil.resolve_name, line.split(" < ")))
    name, bracket, rest = line.partition("(")
    value = pkgutil.resolve_name(name)
    return not bracket or takes_the_same_calls(interface.signature(value), bracket + rest)


@each_release
def test_every_name_takes_the_calls_that_it_took(release):
    lines = (release / "names.txt").read_text().splitlines()
    assert [line for line in lines if not is_honoured(line)] == []
    exported = {line.partition("(")[0] for line in lines}
    exported = {name for name in exported if name.rpartition(".")[0] in interface.PACKAGES}
    assert exported - dict(interface.public_objects()).keys() == set()


def test_every_moved_name_is_found():
    for old, names, new in _moved.MOVED:
        for name in names.split():
            found = pickle.loads(f"ctoolkit.{old}\n{name}\n.".encode())
            assert (found.__module__, found.__name__) == (f"toolkit.{new}", name)


def test_functional_has_the_transforms():
    from toolkit.functional import functional_call, grad, value_and_grad

    assert (grad, value_and_grad, functional_call) == (
        tk.grad,
        tk.value_and_grad,
        tk.functional_call,
    )


@each_release
def test_the_flags_of_scripts_run(release):
    now = interface.flags()
    for flag, old in json.loads((release / "flags.json").read_text()).items():
        assert set(old.pop("choices") or ()) <= set(now[flag].pop("choices") or ()), flag
        assert now[flag] == old, flag


@pytest.mark.slow
def test_the_command_line_of_toolkit_compat(tmp_path):
    (tmp_path / "neighbour.py").touch()
    script = tmp_path / "old.py"
    script.write_text("import sys, neighbour, DeepFried2\nprint(__name__, *sys.argv)")
    command = [sys.executable, "-m", "toolkit.compat"]
    words = [str(script), "--help", "-n", "3"]
    assert subprocess.check_output(command + words, text=True).split() == ["__main__", *words]
    bare = subprocess.run(command, capture_output=True, text=True)
    assert bare.returncode == 1
    assert "python -m toolkit.compat script.py [arguments]" in bare.stderr


@each_release
def test_every_optimizer_goes_on_from_a_checkpoint(release):
    tk.set_backend("python")
    path = release / "optimizers.safetensors"
    expected = tk.load(path, None)["expected"]
    runs = {name: samples.trainer(name) for name in expected}
    tk.load(path, runs)
    for name, step in runs.items():
        assert_close(samples.steps(step), expected[name], 1e-4)


PICKLES = {
    f"{release.name}-{name}": entry
    for release in RELEASES
    for name, entry in pickle.loads(gzip.decompress((release / "pickles.gz").read_bytes())).items()
}


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_opens_and_works_and_can_be_pickled_again(name):
    tk.set_backend("python")
    pickled, use, expected = PICKLES[name]
    objects = pickle.loads(pickled)
    assert list(map(type, pickle.loads(pickle.dumps(objects)))) == list(map(type, objects))
    assert_close(samples.USES[use](*objects), expected, 1e-4)


@pytest.mark.slow
@each_release
def test_a_pickle_opens_before_anything_is_imported(release):
    out = run_python(f"""
        import gzip, pickle
        pickles = pickle.load(gzip.open({str(release / "pickles.gz")!r}))
        print(type(pickle.loads(pickles["TrainStep with Adam"][0])[0]).__name__)
    """)
    assert out.split() == ["TrainStep"]
