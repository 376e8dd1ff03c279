#!/usr/bin/env bash
exec curl --fail --silent --show-error --noproxy '*' --output /dev/null http://127.0.0.1:9222/json/version
