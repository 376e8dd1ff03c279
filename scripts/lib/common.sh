# shellcheck shell=bash
# Shared by the scripts in the folder above: progress, root and the build's location.

say() { printf '==> %s\n' "$*" >&2; }
warn() { printf 'warning: %s\n' "$*" >&2; }
die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# Fills the array `root_prefix` with the words that run a command as root: none for root itself.
# The command keeps PATH and the settings that Pinfold and its tests read.
find_root_prefix() {
    root_prefix=()
    ((EUID == 0)) && return
    have sudo || die "this step needs root and sudo is not installed; install sudo, or run as root"

    # Named, not passed as NAME=value, because the values may be secrets and command lines are
    # public and logged. PATH is the exception: sudo's secure_path would overwrite it.
    local name names=
    for name in $(compgen -e); do
        case $name in
            PINFOLD_* | XDG_DATA_HOME | RUST_LOG | RUST_BACKTRACE) names+=,$name ;;
            http_proxy | https_proxy | no_proxy) names+=,$name ;;
            NEXTEST* | CARGO_* | INSTA_* | CI) names+=,$name ;;
        esac
    done
    root_prefix=(sudo ${names:+"--preserve-env=${names#,}"} env "PATH=$PATH:/usr/sbin:/sbin")
}

as_root() {
    find_root_prefix
    "${root_prefix[@]}" "$@"
}

# rustup edits the login profile, so a shell opened before it ran does not have cargo on PATH.
require_cargo() {
    have cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    have cargo || die "cargo was not found; install Rust from https://rustup.rs and run this again"
}

# Pins CARGO_TARGET_DIR to an absolute path, so that it means the same in every directory.
resolve_target_dir() {
    local repo=$1
    CARGO_TARGET_DIR=$(realpath --canonicalize-missing --no-symlinks -- "${CARGO_TARGET_DIR:-$repo/target}")
    export CARGO_TARGET_DIR
}

# install_venv FOLDER REQUIREMENTS makes a Python environment, unless FOLDER has those packages already.
install_venv() {
    cmp -s "$2" "$1/installed" && return
    say "Installing the packages of $2"
    python3 -m venv --clear "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
    cp "$2" "$1/installed"
}

# Where scripts/setup puts a Node.js of its own, if the machine's is missing or too old.
readonly PRIVATE_NODE=/usr/local/lib/pinfold/node

node_suffices() {
    have node && have npm && node -e 'const [major, minor] = process.versions.node.split(".").map(Number);
        process.exit(major > 22 || (major === 22 && minor >= 12) || (major === 20 && minor >= 19) ? 0 : 1)'
}

# Puts a recent enough Node.js on PATH, or fails.
find_node() {
    node_suffices && return
    [[ -d $PRIVATE_NODE ]] && PATH=$PRIVATE_NODE/bin:$PATH && node_suffices
}
