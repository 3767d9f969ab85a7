"""Finds the files of a published model."""

from pathlib import Path


def fetch(source: str, name: str) -> str:
    """The path of a file in a folder, or in the model of that name on huggingface.co."""
    if Path(source).is_dir():
        return str(Path(source, name).resolve(strict=True))
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download(source, name))
