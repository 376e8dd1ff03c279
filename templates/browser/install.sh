#!/usr/bin/env bash
# Installs headless Chromium from Debian. Runs as root, in a build sandbox.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

readonly PACKAGES=(
    chromium-headless-shell libnss3-tools
    fonts-dejavu-core fonts-liberation fonts-noto-color-emoji fonts-wqy-microhei
)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# apt reads a package from here as the user _apt.
chmod 755 "$scratch"

# Shows a command's output only if it fails.
quietly() {
    "$@" >"$scratch/log" 2>&1 && return
    tail -n 20 "$scratch/log" >&2
    if grep -qw 403 "$scratch/log"; then
        echo "error: the package source was denied. The team's policy needs the \`packages\` preset:" \
            "pinfold policy add-preset packages" >&2
    fi
    exit 1
}

# Chromium's package depends on desktop tools that headless Chromium never runs, and they on Mesa and LLVM.
stand_in_for_desktop_tools() {
    install -d -m 755 "$scratch/package/DEBIAN"
    cat >"$scratch/package/DEBIAN/control" <<'END'
Package: pinfold-no-desktop
Version: 1
Architecture: all
Maintainer: Pinfold
Provides: x11-utils, xdg-utils
Description: Keeps desktop tools out of the browser template
END
    quietly dpkg-deb --build "$scratch/package" "$scratch/no-desktop.deb"
    quietly dpkg --install "$scratch/no-desktop.deb"
}

apt=(apt-get --quiet --yes -o Acquire::Languages=none -o Acquire::Retries=3 -o Dpkg::Use-Pty=false)

echo "Reading Debian's package lists"
quietly "${apt[@]}" update --error-on=any
stand_in_for_desktop_tools
echo "Installing Chromium and fonts"
quietly "${apt[@]}" install --no-install-recommends "${PACKAGES[@]}"
find /var/cache/apt /var/lib/apt/lists -type f -delete
echo "Installed Chromium $(dpkg-query --show --showformat '${Version}' chromium-headless-shell)"
