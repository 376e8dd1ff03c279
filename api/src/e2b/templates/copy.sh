#!/bin/sh
# usage: copy UNPACKED SOURCE DESTINATION OWNER MODE
# Puts a file, or a folder's contents, where a Dockerfile's COPY would. MODE may be empty.
set -eu
unpacked=$1 from=$1/$2 to=$3 owner=$4 mode=$5
case $owner in *:*) ;; *) owner=$owner:$(id -g "$owner" 2>/dev/null || echo "$owner") ;; esac

make_folder() {
    [ -d "$1" ] && return
    make_folder "$(dirname -- "$1")"
    mkdir -p -- "$1"
    chown -- "$owner" "$1"
}

chown -hR -- "$owner" "$unpacked"
[ -z "$mode" ] || find "$unpacked" -type f -exec chmod -- "$mode" {} +
if [ -d "$from" ] && [ ! -L "$from" ]; then
    make_folder "$to"
    for entry in "$from"/* "$from"/.[!.]* "$from"/..?*; do
        if [ -e "$entry" ] || [ -L "$entry" ]; then cp -a -- "$entry" "$to/"; fi
    done
else
    case $to in */) make_folder "$to" ;; *) make_folder "$(dirname -- "$to")" ;; esac
    cp -a -- "$from" "$to"
fi
rm -rf "$unpacked"
