#!/usr/bin/env bash
# Installs the kernel and its libraries for the system's Python. Runs as root, in a build sandbox.
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "Installing Jupyter's kernel, numpy, pandas and matplotlib"
# pip takes a denied index for an empty one, and gives the status only in its log.
if ! python3 -m pip install --quiet --log "$scratch/log" --no-cache-dir --no-compile --no-deps --only-binary :all: \
    --requirement "$here/requirements.txt"; then
    if grep -q '403 Client Error\|HTTP error 403' "$scratch/log"; then
        echo "error: the package source was denied. The team's policy needs the \`packages\` preset:" \
            "pinfold policy add-preset packages" >&2
    fi
    exit 1
fi

# Most of what was installed is never imported, so one run compiles far less than pip would.
echo "Compiling what the kernel imports"
HOME=$scratch python3 -s "$here/cold.py" --warm-up >/dev/null
echo "Installed"
