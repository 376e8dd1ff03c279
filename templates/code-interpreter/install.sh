#!/usr/bin/env bash
# Installs the kernel and its libraries for the system's Python. Runs as root, in a build sandbox.
set -euo pipefail

readonly UV=uv==0.14.0

here=$(dirname "${BASH_SOURCE[0]}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Shows a command's output only if it fails.
quietly() {
    "$@" >"$scratch/log" 2>&1 && return
    tail -n 20 "$scratch/log" >&2
    # pip takes a denied index for an empty one, and gives the status only when it is this verbose.
    python3 -m pip download -vv --no-cache-dir --retries 0 --dest "$scratch" "$UV" >>"$scratch/log" 2>&1 || true
    if grep -q '403 Client Error\|403 Forbidden' "$scratch/log"; then
        echo "error: the package source was denied. The team's policy needs the \`packages\` preset:" \
            "pinfold policy add-preset packages" >&2
    fi
    exit 1
}

echo "Fetching uv, which installs much faster than pip"
quietly python3 -m pip install --no-cache-dir --no-compile --only-binary :all: --target "$scratch/uv" "$UV"

# uv does not read pip's settings, which name the operator's sources.
settings=$(python3 -m pip config list)
for name in index-url extra-index-url; do
    value=$(sed -n "s/^global\.$name='\(.*\)'$/\1/p" <<<"$settings")
    [[ -z $value ]] || export "UV_$(tr a-z- A-Z_ <<<"$name")=$value"
done

echo "Installing Jupyter's kernel, numpy, pandas and matplotlib"
UV_HTTP_TIMEOUT=300 quietly "$scratch/uv/bin/uv" pip install --system --python /usr/bin/python3 --no-config \
    --cache-dir "$scratch/cache" --index-strategy unsafe-first-match --no-deps --only-binary :all: \
    --requirement "$here/requirements.txt"
rm -rf /usr/local/lib/python3*/dist-packages/{matplotlib,pandas}/tests

# Most of what was installed is never imported, so one run compiles far less than the installer would.
echo "Compiling what the kernel imports"
HOME=$scratch python3 -s "$here/cold.py" --warm-up >/dev/null
