# Sourced by the other scripts: makes a virtual environment with the toolkit installed.
# $PYTHON chooses the interpreter, and $VENV the place (default: .venv in the checkout).

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$root/.venv}
python=$venv/bin/python

find_python() {
    local name
    for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    echo "Python 3.11 or newer is needed; install it, or name it in \$PYTHON." >&2
    return 1
}

# install EXTRAS [PIP ARGUMENTS...]: does nothing if they are there and setup.cfg is unchanged.
install() {
    local extras=$1 base stamp wanted
    shift
    if ! "$python" -m pip --version >/dev/null 2>&1; then
        base=$(find_python)
        echo "Making a virtual environment in $venv" >&2
        "$base" -m venv "$venv"
    fi
    stamp=$venv/installed-$extras
    wanted="$root $(cksum <"$root/setup.cfg")"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing pytensor-toolkit[$extras]" >&2
        "$python" -m pip install --quiet --disable-pip-version-check "$@" --editable "$root[$extras]"
        echo "$wanted" >"$stamp"
    fi
}
