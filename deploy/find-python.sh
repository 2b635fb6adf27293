#!/bin/sh
# Print the path of the Python that .python-version names, fetching one with uv if there is none.
# PYTHON names an interpreter to try first.
root=$(cd "$(dirname "$0")/.." && pwd)
version=$(cat "$root/.python-version")
cd /  # In the checkout, pyenv's python3 refuses to start while that version is missing.

try() {
    "$1" -c "import ensurepip, sys; assert sys.version.startswith('$version.'); print(sys.executable)" 2>/dev/null && exit
}

for python in "${PYTHON:-python3}" "python$version" "$(pyenv prefix "$version" 2>/dev/null)/bin/python"; do
    try "$python"
done
uv=$(command -v uv) || {
    uv=$root/.cache/uv/bin/uv
    [ -x "$uv" ] || python3 -m pip install --quiet --target "$root/.cache/uv" uv >/dev/null 2>&1
}
try "$("$uv" run --quiet --no-project --python "$version" python -c 'import sys; print(sys.executable)' 2>/dev/null)"
echo "edgesr needs Python $version: install it with its venv module (as in \`uv python install $version\`), then run make again." >&2
exit 1
