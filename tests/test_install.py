"""The README's example, after each way to install the package."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, examples_in

pytestmark = pytest.mark.slow


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source):
    run(sys.executable, "-m", "build", "--outdir", source / "dist", source)  # by way of the sdist
    return [next(source.glob("dist/*.whl"))]


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=source)
    return [f"git+{source.as_uri()}"]


def folder(source):
    return [source]


def editable(source):
    return ["--editable", source]


def files_in(root, *folders):
    paths = (path for name in folders for path in (root / name).rglob("*") if path.is_file())
    return sorted(path.name for path in paths if path.suffix != ".pyc")


@pytest.mark.parametrize("way", [wheel, git_url, folder, editable])
def test_the_readme_example_runs_in_the_clone_and_beside_a_users_own_layers_py(way, tmp_path):
    source, venv, project = (tmp_path / name for name in ("source", "venv", "project"))
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, ignore=ignored)
    # An environment with our dependencies, but not with the hook of our own editable install.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python, site = venv / "bin/python", next(venv.glob("lib/*/site-packages"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *way(source))
    if way is not editable:
        assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["toolkit"]
        assert files_in(site, "toolkit") == files_in(source, "toolkit", "layers", "losses")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    project.mkdir()
    for name in ("layers", "losses"):
        (project / f"{name}.py").write_text("raise ImportError")
    code = f"{examples_in(ROOT / 'README.md')}\nprint(tk.__file__, layers.__file__)"
    for place, home in ((source, source), (project, source if way is editable else site)):
        paths = run(python, "-c", code, cwd=place).split()[-2:]
        assert [Path(path).is_relative_to(home) for path in paths] == [True, True]
