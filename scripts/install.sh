#!/bin/sh
# Create, update or rebuild a virtual environment with an editable install of fieldlink.
# Usage: scripts/install.sh runtime|dev [VENV_DIRECTORY]
#
# State files in VENV_DIRECTORY:
#   installed-runtime, installed-dev   pip succeeded; valid unless pyproject.toml is newer
#   installing                         pip started and has not succeeded
set -eu
cd "$(dirname "$0")/.."

profile=${1:-}
venv=${2:-.venv}
version=$(tr -d '[:space:]' <.python-version)
case $profile in
runtime) requirement=. executable=fieldlink ;;
dev) requirement='.[dev]' executable=pytest ;;
*) echo "Usage: $0 runtime|dev [VENV_DIRECTORY]" >&2 && exit 2 ;;
esac

# pip prints "pip N from DIRECTORY/lib/pythonX.Y/site-packages/pip (python X.Y)". It fails in a
# moved or broken environment, and names the original directory in a copied one.
is_venv_usable() {
    # An interrupted pip can leave a partial package that it then regards as installed.
    [ ! -e "$venv/installing" ] || return 1
    description=$("$venv/bin/pip" --version 2>/dev/null) || return 1
    case $description in *"(python $version)") ;; *) return 1 ;; esac
    pip_directory=${description#* from }
    [ "${pip_directory%/lib*/python*}" -ef "$venv" ]
}

is_install_current() {
    stamp=$venv/installed-$profile
    [ -e "$stamp" ] && [ ! pyproject.toml -nt "$stamp" ] && [ -x "$venv/bin/$executable" ]
}

create_venv() {
    python=$(sh scripts/find-python.sh)
    if [ "$venv" != .venv ] && [ ! -e "$venv/pyvenv.cfg" ] && [ -n "$(ls -A "$venv" 2>/dev/null)" ]; then
        echo "$venv is not a virtual environment. Set VENV to a new or empty directory." >&2
        exit 1
    fi
    echo "Creating $venv with $python."
    # Deleting pip first invalidates the environment even if the recursive delete is interrupted.
    [ -L "$venv" ] || [ ! -d "$venv" ] || rm -f -- "$venv/bin/pip"
    rm -rf -- "$venv"
    "$python" -m venv "$venv"
}

if ! is_venv_usable; then
    create_venv
elif is_install_current; then
    exit 0
fi

echo "Installing fieldlink and its $profile dependencies in $venv."
touch "$venv/installing"
"$venv/bin/pip" install --quiet --disable-pip-version-check --editable "$requirement"
touch "$venv/installed-runtime" "$venv/installed-$profile"
rm "$venv/installing"
