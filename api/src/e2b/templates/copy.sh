#!/bin/sh
# Puts what $STEP_FROM matches in the folder $STEP_FILES where a Dockerfile's COPY to $STEP_TO would. $STEP_MODE may be empty.
set -eu
owner=$STEP_OWNER
case $owner in *:*) ;; *) owner=$owner:$(id -g "$owner" 2>/dev/null || echo "$owner") ;; esac

is_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }

make_folder() {
    [ -d "$1" ] && return
    make_folder "$(dirname -- "$1")"
    mkdir -p -- "$1"
    chown -- "$owner" "$1"
}

# Folders that exist keep their owners, and links to folders are followed.
merge() (
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if is_folder "$entry" && [ -d "$2/${entry##*/}" ]; then
            merge "$entry" "$2/${entry##*/}"
        elif [ -e "$entry" ] || [ -L "$entry" ]; then
            mv -f -- "$entry" "$2/"
        fi
    done
)

chown -hR -- "$owner" "$STEP_FILES"
[ -z "$STEP_MODE" ] || find "$STEP_FILES" -type f -exec chmod -- "$STEP_MODE" {} +
set -- "$STEP_FILES/$STEP_FROM"
if [ ! -e "$1" ] && [ ! -L "$1" ]; then
    IFS=
    # shellcheck disable=SC2086 # it is a pattern
    set -- "$STEP_FILES"/$STEP_FROM
fi
for from; do
    if is_folder "$from"; then
        make_folder "$STEP_TO"
        merge "$from" "$STEP_TO"
    else
        case $#:$STEP_TO in 1:*[!/]) make_folder "$(dirname -- "$STEP_TO")" ;; *) make_folder "$STEP_TO" ;; esac
        mv -f -- "$from" "$STEP_TO"
    fi
done
rm -rf "$STEP_FILES"
