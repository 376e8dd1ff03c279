#!/usr/bin/env bash
# Serves the interpreter on port 49999, and again if a command or a lack of memory kills it.
set -uo pipefail

# Python looks in this folder, where `pip install` writes, only if it was there at the start.
mkdir -p "$(python3 -m site --user-site)"

while true; do
    # Without the user's packages, so that `pip install` cannot break the server.
    python3 -s "$(dirname "${BASH_SOURCE[0]}")/server.py"
    status=$?
    # Unless a signal ended it, it failed by itself and would again.
    ((status > 128)) || exit "$status"
done
