#!/usr/bin/env bash
# An empty cell goes the whole way and is not counted.
exec curl --fail --silent --show-error --noproxy '*' --output /dev/null --data '{"code": ""}' http://127.0.0.1:49999/run
