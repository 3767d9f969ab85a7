"""The checkpoint format: a nest of arrays and plain values in one safetensors file.

docs/checkpoints.md describes it. Files that were written stay readable, so a change needs a new
VERSION, a migration in `read`, and a fixture in the tests.
"""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from toolkit.support import files

VERSION = 1
VERSION_KEY, CONTENTS_KEY, CHECKSUM_KEY = (
    f"pytensor-toolkit.{name}" for name in ("version", "contents", "crc32")
)
LARGEST_HEADER = 100_000_000  # bytes, as in safetensors itself

# What code raises that gets another nest than the one that it has saved.
MISFITS = (TypeError, LookupError, AttributeError, OverflowError, RecursionError)

_DTYPES = {
    "BOOL": "?",
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


def _facts(array: np.ndarray) -> list[Any]:
    return [array.dtype.name, list(array.shape), zlib.crc32(array.data)]


def _encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """JSON for a value. Its arrays go into `arrays`, under their paths."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}/{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        paths = {key: f"{name}/{key}".lstrip("/") for key in value}
        return {"dict": [[_encode(x, paths[k], arrays) for x in (k, value[k])] for k in value]}
    if isinstance(value, np.ndarray) and all(isinstance(x, str) for x in value.flat) and value.size:
        return {"strings": value.tolist()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" and value.itemsize <= 8:
        if name in arrays:
            raise ValueError(f"cannot save two entries under the name {name}")
        arrays[name] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"array": name}
    raise TypeError(
        f"cannot save {name}, of type {getattr(value, 'dtype', type(value).__name__)}; a "
        "checkpoint holds arrays, numbers, strings, None, and lists, tuples and dicts of those"
    )


def _decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"strings": strings}:
            return np.array(strings)
        case {"tuple": items}:
            return tuple(_decode(items, arrays))
        case {"dict": pairs}:
            return dict(_decode(pairs, arrays))
        case list():
            return [_decode(item, arrays) for item in value]
    return value


def write(path: files.PathLike, nest: Mapping[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}
    encoded = _encode(nest, "", arrays)
    text = json.dumps({"nest": encoded, "arrays": {k: _facts(x) for k, x in arrays.items()}})
    if 2 * len(text) > LARGEST_HEADER:
        raise ValueError(f"too many plain values for {path}; turn long lists into arrays")
    checksum = str(zlib.crc32(text.encode()))
    metadata = {VERSION_KEY: str(VERSION), CONTENTS_KEY: text, CHECKSUM_KEY: checksum}
    files.write(path, safetensors.numpy.save(arrays, metadata))


def _array(name: str, entry: Mapping[str, Any]) -> np.ndarray:
    if entry["dtype"] == "BF16":  # the upper half of a float32
        halves = np.frombuffer(entry["data"], "<u2")
        return np.ndarray(entry["shape"], "float32", halves.astype("uint32") << 16)
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"{name} has the unsupported dtype {entry['dtype']}")
    return np.ndarray(entry["shape"], _DTYPES[entry["dtype"]], entry["data"])


def _read_tensors(path: files.PathLike) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    with open(path, "rb") as file:
        start, size = file.read(8), os.fstat(file.fileno()).st_size
        if start.startswith((b"PK\x03\x04", b"\x80\x02\x8a", b"\x93NUMPY")):
            raise ValueError(
                "it is a file of torch.save or NumPy; write it with safetensors' save_file instead"
            )
        length = int.from_bytes(start, "little")
        if length > min(size - 8, LARGEST_HEADER):
            raise ValueError(
                f"it is damaged or no safetensors file: it has {size} bytes and claims a header of "
                f"{length} (the limit is {LARGEST_HEADER})"
            )
        file.seek(0)
        content = file.read()
    try:
        entries = safetensors.deserialize(content)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is damaged or no safetensors file ({error})") from None
    metadata = json.loads(content[8 : 8 + length]).get("__metadata__") or {}
    return {name: _array(name, entry) for name, entry in entries}, metadata


def _read_shards(index: Path) -> dict[str, np.ndarray]:
    """The weights that an index, as Hugging Face writes it, spreads over files beside it."""
    try:
        places = json.loads(index.read_bytes())["weight_map"]
        shards = {name: index.with_name(name) for name in places.values()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("it is no index of shards, with a weight_map of files beside it") from None
    if missing := [name for name, path in shards.items() if not path.is_file()]:
        raise ValueError(f"its shard {missing[0]} is missing")
    arrays: dict[str, np.ndarray] = {}
    for name, path in shards.items():
        try:
            arrays |= {k: x for k, x in _read_tensors(path)[0].items() if places.get(k) == name}
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if absent := [key for key in places if key not in arrays]:
        raise ValueError(f"{absent[0]} is not in its shard {places[absent[0]]}")
    return arrays


def _in_folder(folder: Path) -> Path:
    found = [*folder.glob("*.safetensors.index.json")] or [*folder.glob("*.safetensors")]
    if len(found) != 1:
        names = ", ".join(sorted(path.name for path in found)) or "no safetensors file"
        raise ValueError(f"it is a folder with {names}; name one file")
    return found[0]


def _damage(arrays: Mapping[str, np.ndarray], listed: Mapping[str, list[Any]]) -> list[str]:
    problems = [f"{name} is extra" for name in arrays if name not in listed]
    for name, (dtype, shape, checksum) in listed.items():
        if name not in arrays:
            problems.append(f"{name} is missing")
        elif (found := _facts(arrays[name]))[:2] != [dtype, shape]:
            problems.append(f"{name} is {found[0]} {tuple(found[1])}, not {dtype} {tuple(shape)}")
        elif found[2] != checksum:
            problems.append(f"{name} fails its checksum")
    return problems


def read(path: files.PathLike) -> tuple[dict[str, Any], bool]:
    """A checkpoint's nest, and True; or another safetensors file's arrays, and False."""
    path = _in_folder(Path(path)) if os.path.isdir(path) else Path(path)
    if path.name.endswith(".index.json"):
        return _read_shards(path), False
    arrays, metadata = _read_tensors(path)
    if metadata.keys().isdisjoint((VERSION_KEY, CONTENTS_KEY, CHECKSUM_KEY)):
        return arrays, False
    version, text = metadata.get(VERSION_KEY, ""), metadata.get(CONTENTS_KEY, "")
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(
            f"its format {version} is newer than this release's {VERSION}; upgrade pytensor-toolkit"
        )
    if version != str(VERSION) or str(zlib.crc32(text.encode())) != metadata.get(CHECKSUM_KEY):
        raise ValueError("it is damaged: its list of contents fails its checksum")
    try:
        contents = json.loads(text)
        if problems := _damage(arrays, contents["arrays"]):
            raise ValueError("; ".join(problems))
        return dict(_decode(contents["nest"], arrays)), True
    except (ValueError, *MISFITS) as error:
        raise ValueError(f"it is damaged: {error}") from None
