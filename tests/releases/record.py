"""Records what the installed toolkit offers and saves, for later releases to be tested against.

PYTHONPATH=tests:scripts python tests/releases/record.py tests/fixtures/RELEASE
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

from releases import interface, samples

import toolkit as tk


def checkpoint(path):
    """A run of each optimizer after three steps, and with it the results of three more."""
    runs = {name: samples.trainer(name) for name in samples.OPTIMIZERS}
    for step in runs.values():
        samples.steps(step)
    tk.save(path, runs)
    expected = {name: samples.steps(step) for name, step in runs.items()}
    tk.load(path, runs)
    tk.save(path, runs, expected=expected)


def pickles(path):
    """By name: a pickle of some objects, the name of their use, and its results."""
    found = {}
    for name, use, *objects in samples.pickled():
        pickled = pickle.dumps(objects)
        tk.seed(0)
        found[name] = pickled, use.__name__, use(*pickle.loads(pickled))
    path.write_bytes(gzip.compress(pickle.dumps(found), mtime=0))


def record(folder):
    folder.mkdir()
    (folder / "names.txt").write_text("".join(f"{line}\n" for line in interface.names()))
    flags = (f"{json.dumps(flag)}: {json.dumps(x)}" for flag, x in interface.flags().items())
    (folder / "flags.json").write_text("{\n" + ",\n".join(flags) + "\n}\n")
    tk.set_backend("python")
    tk.seed(0)
    checkpoint(folder / "optimizers.safetensors")
    pickles(folder / "pickles.gz")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
