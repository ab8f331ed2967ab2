# shellcheck shell=sh
# Sourced by the scripts beside it, which set $root: makes the checkout's .venv when it is missing or outdated.

# ensure_venv LOCK_FILE
ensure_venv() {
    venv="${root:?}/.venv"
    wanted=$( (echo "$root" && cd "$root" && cat "$1" pyproject.toml bin/singularity-step) | cksum)
    stamp="$venv/$1.installed"
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    python="${PYTHON:-python3}"
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "error: singularity needs Python 3.11 or later: install it, or set PYTHON to one" >&2
        exit 2
    fi
    echo "Installing into $venv. This happens once, and takes a minute or two." >&2
    {
        [ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
        "$venv/bin/python" -m pip install -qq --only-binary :all: --no-deps --requirement "$root/$1"
        "$venv/bin/python" -m pip install -qq --no-deps --no-build-isolation --editable "$root"
        "$venv/bin/python" -m compileall -q "$root/singularity"
    } >&2
    echo "$wanted" >"$stamp"
}

enter_home() {
    if ! cd "${SINGULARITY_HOME:-.}" 2>/dev/null || [ ! -f etc/supervisord.conf ]; then
        echo "error: ${SINGULARITY_HOME:-$PWD} is not a being's home: go to one, or set SINGULARITY_HOME" >&2
        exit 2
    fi
    umask 077
    export PATH="$root/.venv/bin:$PATH"
}
