"""The README's example, with the package installed outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, examples_in, run_python

pytestmark = pytest.mark.slow


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def wheel(source):
    run(sys.executable, "-m", "build", "--outdir", source / "dist", source)  # by way of the sdist
    return next(source.glob("dist/*.whl"))


def git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("make", [wheel, git_url])
def test_readme_example_runs_beside_a_users_own_layers_py(make, tmp_path, monkeypatch):
    source, site, project = (tmp_path / name for name in ("source", "site", "project"))
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"),
    )
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, make(source))
    assert [path.name for path in site.iterdir() if "dist-info" not in path.name] == ["toolkit"]
    project.mkdir()
    for name in ("layers", "losses"):
        (project / f"{name}.py").write_text("MINE = True")
    monkeypatch.chdir(project)
    report = (
        "import layers as mine; print(mine.MINE, layers.__file__.startswith(SITE), "
        "tk.__file__.startswith(SITE))"
    )
    code = f"SITE = {str(site)!r}\n{examples_in(ROOT / 'README.md')}\n{report}"
    assert run_python(code, tmp_path / "cache", PYTHONPATH=str(site)).split()[-3:] == ["True"] * 3
