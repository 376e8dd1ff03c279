#!/bin/sh
# Makes $STEP_USER if it is missing. The user `user` also gets sudo. It knows the tools of Debian, Red Hat and BusyBox.
set -eu
name=${STEP_USER%%:*}
case $name in *[!0-9]*) ;; *) exit 0 ;; esac
if ! id -u "$name" >/dev/null 2>&1; then
    if command -v useradd >/dev/null; then
        useradd --create-home --no-log-init --shell /bin/bash -- "$name"
    else
        adduser -D -- "$name"
    fi
fi
[ "$name" = user ] || exit 0
if command -v usermod >/dev/null; then
    groupadd --force --system sudo
    usermod --append --groups sudo user
else
    grep -q '^sudo:' /etc/group || addgroup -S sudo
    addgroup user sudo
fi
mkdir -p /usr/local/bin
ln -sf /.pinfold/bin/agent /usr/local/bin/sudo
