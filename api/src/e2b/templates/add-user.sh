#!/bin/sh
# usage: add-user NAME
# Makes the user if it is missing, and gives it sudo. It knows the tools of Debian, Red Hat and BusyBox.
set -eu
if ! id -u "$1" >/dev/null 2>&1; then
    if command -v useradd >/dev/null; then useradd --create-home --no-log-init --shell /bin/bash "$1"; else adduser -D "$1"; fi
fi
if command -v usermod >/dev/null; then
    groupadd --force --system sudo
    usermod --append --groups sudo "$1"
else
    grep -q '^sudo:' /etc/group || addgroup -S sudo
    addgroup "$1" sudo
fi
mkdir -p /usr/local/bin
ln -sf /.pinfold/bin/agent /usr/local/bin/sudo
