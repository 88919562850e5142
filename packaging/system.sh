# shellcheck shell=bash
# Prepares a Debian or Ubuntu machine. The set-up and build scripts source this file.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
# The system's own, because every user can read it and no agent can write it.
python=/usr/bin/python3
run_packages=(bubblewrap fuse3 libseccomp2 python3)
# pyfuse3 has no wheels, so pip compiles it.
build_packages=(ca-certificates gcc libc6-dev libfuse3-dev pkg-config python3-dev python3-venv)

say() { printf 'guardfs: %s\n' "$*" >&2; }

fail() {
    say "$@"
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        fail "This step needs root, and there is no sudo. As root, run: $*"
    fi
}

install_packages() {
    command -v dpkg-query >/dev/null ||
        fail "This script knows only Debian and Ubuntu. docs/install.md has the steps for other systems."
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing system packages with apt-get: ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
    # One broken source fails the update, though the others may hold all that is needed.
    as_root "${apt[@]}" update </dev/null >&2 || true
    as_root "${apt[@]}" install -y --no-install-recommends "${missing[@]}" </dev/null >&2 ||
        fail "apt-get could not install them. Mend what it reports above, and run this again."
}

require_python() {
    "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "$python is older than 3.11. Use Debian 12, Ubuntu 24.04 or later, or see docs/install.md."
}

python_version() { "$python" -I -c 'import sys; print("%d.%d" % sys.version_info[:2])'; }

open_fuse() {
    if [ ! -e /dev/fuse ]; then
        say "There is no /dev/fuse: loading the kernel's fuse module."
        as_root modprobe fuse || true
        [ -e /dev/fuse ] || fail "There is still no /dev/fuse. A container needs: --device /dev/fuse"
    fi
    if [ ! -r /dev/fuse ] || [ ! -w /dev/fuse ]; then
        say "/dev/fuse is closed to you: giving it mode 666, as udev does."
        as_root chmod 666 /dev/fuse
    fi
    if [ ! -e /etc/mtab ]; then
        say "There is no /etc/mtab, without which fusermount3 cannot unmount: linking it, as systemd does."
        as_root ln -sf ../proc/self/mounts /etc/mtab
    fi
}

allow_user_namespaces() {
    local script=$checkout/packaging/apparmor/enable
    "$script" --needed || return 0
    say "AppArmor restricts user namespaces: adding /etc/apparmor.d/guardfs, which lets bubblewrap use them."
    as_root "$script"
}
