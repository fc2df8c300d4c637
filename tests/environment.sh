# Sourced by the test and packaging scripts, from the top of the checkout.
# Caches live outside it, so that a fresh clone builds quickly.

CACHE=${FLATBRIDGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/flatbridge}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CACHE/target}
export PYTHONDONTWRITEBYTECODE=1 RUFF_CACHE_DIR=$CACHE/ruff MYPY_CACHE_DIR=$CACHE/mypy
mkdir -p "$CACHE"

step() { printf '\n== %s\n' "$*"; }

# Writes a folder to standard output, in the form of an initramfs.
cpio_archive() { (cd "$1" && find . | cpio --quiet -o -H newc -R 0:0); }

# A short hash of the contents of some files.
digest() { cat "$@" | sha256sum | cut -c1-12; }

# Puts the test tools on PATH, in an environment that is rebuilt when the requirements change.
# Arguments are more files of requirements.
use_python() {
    local venv files=(tests/requirements.txt "$@")
    venv=$CACHE/python-$(digest "${files[@]}" <(python3 --version))
    export SYSTEM_PYTHON=${SYSTEM_PYTHON:-$(command -v python3)}
    PATH=$venv/bin:$PATH
    if [ ! -e "$venv/complete" ]; then
        step "setting up Python in $venv"
        rm -rf "$venv"
        # Debian's Python can make an environment without pip even where python3-venv is missing.
        "$SYSTEM_PYTHON" -m venv "$venv" >/dev/null 2>&1 || "$SYSTEM_PYTHON" -m venv --clear --without-pip "$venv"
        pip_install "${files[@]/#/-r}"
        touch "$venv/complete"
    fi
}

pip_install() {
    if python -m pip --version >/dev/null 2>&1; then
        python -m pip install --quiet "$@"
    else
        "$SYSTEM_PYTHON" -m pip --python "$(command -v python)" install --quiet "$@"
    fi
}

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Installs those of these Debian packages that are missing.
need_packages() {
    local package missing=()
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    step "installing ${missing[*]}"
    as_root apt-get -qq update
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Sets FLATBRIDGE_FLIGHT_TOOLS to the programs of an environment that any user can run, since root's tests drop to `nobody`.
use_flight_python() {
    local venv home=$CACHE
    if [ "$(id -u)" = 0 ]; then home=/var/cache/flatbridge-tests; fi
    venv=$home/flight-$(digest tests/flight-requirements.txt host/examples/oresat/requirements.txt)
    export FLATBRIDGE_FLIGHT_TOOLS=$venv/bin
    [ ! -e "$venv/complete" ] || return 0
    need_packages gcc python3-dev python3-venv
    step "setting up Python in $venv"
    (
        umask 022
        /usr/bin/python3 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet -r tests/flight-requirements.txt
        touch "$venv/complete"
    )
}
