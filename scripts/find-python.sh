#!/bin/sh
# Print the path of an interpreter of the version in .python-version.
# Search order: $PYTHON, PATH, pyenv, uv.
set -eu

version=$(tr -d '[:space:]' <"$(dirname "$0")/../.python-version")

# Prints the base interpreter, because an activated virtual environment may be about to be deleted.
probe='
import ensurepip, sys
version = "%d.%d" % sys.version_info[:2]
if version != sys.argv[1]:
    sys.exit(1)
is_virtual = sys.prefix != sys.base_prefix
print(sys.base_prefix + "/bin/python" + version if is_virtual else sys.executable)
'

# Runs the candidate, because a pyenv shim exists even if its version is inactive or uninstalled.
exit_if_usable() {
    if executable=$("$1" -c "$probe" "$version" 2>/dev/null </dev/null) && [ -x "$executable" ]; then
        printf '%s\n' "$executable"
        exit 0
    fi
}

exit_if_usable "${PYTHON:-}"

IFS=:
for name in "python$version" python3; do
    for directory in $PATH; do
        exit_if_usable "$directory/$name"
    done
done
unset IFS

pyenv_root=$(pyenv root 2>/dev/null) || pyenv_root=${PYENV_ROOT:-${HOME:-}/.pyenv}
for candidate in "$pyenv_root/versions/$version"*/bin/python; do
    exit_if_usable "$candidate"
done

exit_if_usable "$(uv python find --system "$version" 2>/dev/null)"

echo "Python $version with venv was not found: run 'uv python install $version' or" \
    "'pyenv install $version', or set PYTHON to its path." >&2
exit 1
