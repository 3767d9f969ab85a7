"""Finds the files that DeepFried2 downloaded."""

from pathlib import Path

from toolkit.support.files import PathLike


def download(
    url: str,
    into: PathLike = "~/.cache/DeepFried2",
    saveas: str | None = None,
    desc: str | None = None,
    quiet: bool = False,
) -> str:
    """The path of the copy of `url` in the folder `into`. It never uses the network."""
    path = Path(into).expanduser() / (saveas or url.rpartition("/")[2])
    if not path.is_file():
        raise FileNotFoundError(
            f"{path.name} is not in {path.parent}, and nothing is downloaded; put a copy of {url} "
            f"at {path}"
        )
    return str(path)
