"""Runs a Theano or DeepFried2 program: ``python -m toolkit.compat script.py [arguments]``."""

import runpy
import sys
from pathlib import Path

from toolkit.compat import install

PYTHON_2 = (
    "If this is Python 2, convert the program's folder once, with `pip install fissix` and "
    "`python -m fissix -w FOLDER`, which keeps copies of the old files. Then check each `/` "
    "between integers: it now needs to be `//`."
)
_OLD_NAMES = {
    *("xrange", "unicode", "basestring", "long", "raw_input", "reduce", "file", "execfile"),
    *("cPickle", "urllib2", "StringIO", "cStringIO", "Queue", "ConfigParser", "__builtin__"),
    *("iteritems", "itervalues", "iterkeys", "has_key", "izip", "imap", "maxint"),
}


def main() -> None:
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_file():
        sys.exit("usage: python -m toolkit.compat script.py [arguments]")
    install()
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except (SyntaxError, NameError, ImportError, AttributeError) as error:
        if type(error) in (SyntaxError, TabError) or getattr(error, "name", None) in _OLD_NAMES:
            error.add_note(PYTHON_2)
        raise


if __name__ == "__main__":
    main()
