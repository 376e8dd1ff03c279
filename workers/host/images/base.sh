#!/usr/bin/env bash
# Builds the root filesystem of the `base` image in DEST, a new directory. Run as root.
#
# The pinfold binary embeds this file and caches the result under its hash, so it must stand
# alone, and any change to it rebuilds the image.
#
# PINFOLD_DEBIAN_MIRROR and PINFOLD_DEBIAN_SECURITY_MIRROR override the mirrors.
set -euo pipefail
umask 022
export PATH=$PATH:/usr/sbin:/sbin LC_ALL=C.UTF-8

readonly SUITE=bookworm
readonly HOST_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
readonly PACKAGES=(
    apt bash ca-certificates coreutils curl git gzip iproute2 less ncurses-bin netbase nodejs npm procps
    python-is-python3 python3 python3-pip python3-venv tar unzip xz-utils
)

# Debian Stable Release Key (12/bookworm), 4D64 FEC1 19C2 0290 67D6 E791 F8D2 585B 8783 D481.
# Ubuntu 22.04's Debian keyring predates it, and can by itself verify only the security archive.
# Neither verifies bookworm-updates, so the build leaves that suite out.
readonly RELEASE_KEY='
-----BEGIN PGP PUBLIC KEY BLOCK-----

mDMEY865UxYJKwYBBAHaRw8BAQdAd7Z0srwuhlB6JKFkcf4HU4SSS/xcRfwEQWzr
crf6AEq0SURlYmlhbiBTdGFibGUgUmVsZWFzZSBLZXkgKDEyL2Jvb2t3b3JtKSA8
ZGViaWFuLXJlbGVhc2VAbGlzdHMuZGViaWFuLm9yZz6IlgQTFggAPhYhBE1k/sEZ
wgKQZ9bnkfjSWFuHg9SBBQJjzrlTAhsDBQkPCZwABQsJCAcCBhUKCQgLAgQWAgMB
Ah4BAheAAAoJEPjSWFuHg9SBSgwBAP9qpeO5z1s5m4D4z3TcqDo1wez6DNya27QW
WoG/4oBsAQCEN8Z00DXagPHbwrvsY2t9BCsT+PgnSn9biobwX7bDDg==
=5NZE
-----END PGP PUBLIC KEY BLOCK-----'

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# The host's source for the Debian archive with this label; nothing on a host that is not Debian.
host_mirror() {
    # shellcheck disable=SC2016 # apt expands this
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | sed -n 1p
}

# Prints the sources to build from, or nothing when mmdebstrap should use its own.
sources() {
    if [[ -n ${PINFOLD_DEBIAN_MIRROR:-} ]]; then
        echo "deb $PINFOLD_DEBIAN_MIRROR $SUITE main"
    else
        local mirror
        mirror=$(host_mirror Debian)
        [[ -n $mirror ]] || return 0
        echo "deb $mirror $SUITE main"
    fi
    local security=${PINFOLD_DEBIAN_SECURITY_MIRROR:-$(host_mirror Debian-Security)}
    [[ -z $security ]] || echo "deb $security $SUITE-security main"
}

# How the host's apt reaches its mirrors: proxies, certificates and logins.
host_apt_settings() {
    apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Date Acquire::Check-Valid-Until
    echo 'Dir::Etc::netrc "/etc/apt/auth.conf";'
    echo 'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";'
    echo 'Acquire::Retries "3";'
}

# These stay in the image, and so also hold for packages installed in a sandbox.
dpkg_settings() {
    cat <<'END'
force-unsafe-io
path-exclude=/usr/share/doc/*
path-include=/usr/share/doc/*/copyright
path-include=/usr/share/doc/apt/examples/sources.list
path-exclude=/usr/share/info/*
path-exclude=/usr/share/lintian/*
path-exclude=/usr/share/locale/*
path-exclude=/usr/share/man/*
path-include=/usr/share/man/man[1-9]
path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED
END
}

bootstrap() {
    # Without package lists, apt cannot say which of the host's sources is Debian's.
    [[ -n $(apt-get indextargets) ]] || apt-get -qq update || true

    mkdir "$scratch/keys"
    cp "$HOST_KEYRING" "$scratch/keys/host.gpg"
    echo "${RELEASE_KEY#$'\n'}" >"$scratch/keys/release.asc"
    dpkg_settings >"$scratch/dpkg.cfg"
    # These two may hold passwords, which is also why they do not go on the command line.
    (umask 077 && host_apt_settings >"$scratch/apt.conf" && sources >"$scratch/sources.list")
    local from_stdin=()
    [[ ! -s $scratch/sources.list ]] || from_stdin=(-)

    # shellcheck disable=SC2016 # the hook's shell expands this
    local drop_updates='find "$1/etc/apt" -name "*.list" -exec sed -i "/ [a-z]*-updates /d" {} +'

    # In a mount namespace of its own, the chroot's mounts vanish however mmdebstrap ends.
    unshare --mount --propagation private \
        mmdebstrap --mode=root --format=directory --variant=apt \
        --keyring="$scratch/keys" --aptopt="$scratch/apt.conf" --dpkgopt="$scratch/dpkg.cfg" \
        --setup-hook="$drop_updates" --include="$(IFS=, && echo "${PACKAGES[*]}")" \
        "$SUITE" "$root" "${from_stdin[@]}" <"$scratch/sources.list"
}

forget_host() {
    rm -f "$root"/etc/apt/apt.conf.d/*mmdebstrap "$root"/etc/{hostname,resolv.conf,machine-id}
    find "$root"/{dev,tmp,etc/apt/sources.list.d,var/cache/apt,var/lib/apt/lists} -mindepth 1 -delete
    find "$root/var/log" -type f -delete
    # apt's own example names Debian's public mirrors.
    grep '^deb ' "$root/usr/share/doc/apt/examples/sources.list" >"$root/etc/apt/sources.list"
    : >"$root/etc/resolv.conf"
    echo sandbox >"$root/etc/hostname"
    printf '%s\n' '127.0.0.1 localhost' '127.0.1.1 sandbox' '::1 localhost ip6-localhost ip6-loopback' \
        >"$root/etc/hosts"
}

furnish() {
    chroot "$root" groupadd --gid 1000 user
    chroot "$root" useradd --uid 1000 --gid 1000 --create-home --no-log-init --shell /bin/bash --groups sudo user
    # gVisor ignores setuid bits, so the agent stands in for sudo.
    ln -s /.pinfold/bin/agent "$root/usr/local/bin/sudo"
    ln -s /usr/local/bin/sudo "$root/usr/bin/sudo"
    # Debian's ~/.profile puts ~/.local/bin, where pip and npm install programs, on PATH if it exists.
    mkdir -p "$root"/{home/user/.local/bin,workspace,.pinfold/bin,.pinfold/link}
    printf '%s\n' 'prefix=/home/user/.local' 'update-notifier=false' >"$root/home/user/.npmrc"
    chown -R 1000:1000 "$root/home/user" "$root/workspace"
    printf '%s\n' '[global]' 'disable-pip-version-check = true' 'root-user-action = ignore' >"$root/etc/pip.conf"
    rm -f "$root"/etc/{passwd,group,shadow,gshadow,subuid,subgid}-
}

main() {
    (($# == 1)) || die "usage: base.sh DEST"
    ((EUID == 0)) || die "building the base image needs root"
    command -v mmdebstrap >/dev/null || die "mmdebstrap is not installed; run \`pinfold setup\`"
    [[ -f $HOST_KEYRING ]] || die "debian-archive-keyring is not installed; run \`pinfold setup\`"
    root=$(realpath --canonicalize-missing -- "$1")
    [[ ! -e $root ]] || die "$root already exists"

    scratch=$(mktemp -d -t pinfold-image.XXXXXX)
    # apt reads the keys as the user _apt.
    chmod 755 "$scratch"
    trap 'rm -rf --one-file-system "$scratch" "$root"' EXIT
    # A trapped signal waits for mmdebstrap to end, so nothing is removed from under it.
    trap 'exit 1' HUP INT TERM

    mkdir -p "$root"
    bootstrap
    forget_host
    furnish
    trap 'rm -rf "$scratch"' EXIT
}

main "$@"
