#!/usr/bin/env bash
# Starts the interpreter's kernel from nothing and prints the result of 1+1, as a baseline for benchmarks.
exec python3 -s "$(dirname "${BASH_SOURCE[0]}")/cold.py"
