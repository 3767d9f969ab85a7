"""Runs a DeepFried2 program: ``python -m toolkit.compat script.py [arguments]``."""

import runpy
import sys
from pathlib import Path

from toolkit.compat import install


def main() -> None:
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit("usage: python -m toolkit.compat script.py [arguments]")
    install()
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
