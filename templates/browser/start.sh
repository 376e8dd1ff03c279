#!/usr/bin/env bash
# Makes Chromium trust the proxy's certificate authority, and serves it on port 9222.
set -euo pipefail

# Chromium reads neither the system's bundle nor SSL_CERT_FILE.
store=$HOME/.pki/nssdb
mkdir -p "$store"
[[ -f $store/cert9.db ]] || certutil -d "sql:$store" -N --empty-password
certutil -d "sql:$store" -A -n pinfold -t C,, -i /usr/local/share/ca-certificates/pinfold.crt

exec python3 -I "$(dirname "${BASH_SOURCE[0]}")/front.py"
