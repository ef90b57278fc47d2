#!/usr/bin/env bash
# packages.sh check|install build|test|fuzz: names, or installs, the system packages that are missing.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

# Debian's name for a package, then a command that succeeds if it is there.
BUILD_NEEDS="
build-essential       has ${CC:-cc}
cmake                 has cmake
pkg-config            has pkg-config
libevent-dev          pkg-config --exists libevent libevent_pthreads
libcurl4-openssl-dev  pkg-config --exists libcurl
libedit-dev           pkg-config --exists libedit
libpcre2-dev          pkg-config --exists libpcre2-8
libutf8proc-dev       pkg-config --exists libutf8proc
libxxhash-dev         pkg-config --exists libxxhash
nettle-dev            pkg-config --exists nettle
zlib1g-dev            pkg-config --exists zlib
libzstd-dev           pkg-config --exists libzstd
libpng-dev            pkg-config --exists libpng
libjpeg-dev           pkg-config --exists libjpeg
libwebp-dev           pkg-config --exists libwebp libwebpdemux
libgif-dev            has_header gif_lib.h
ca-certificates       has_certificates"
TEST_NEEDS="
libcmocka-dev         pkg-config --exists cmocka
libsimde-dev          has_header simde/x86/avx512.h
clang-format          has clang-format
clang-tidy            has clang-tidy
shellcheck            has shellcheck
file                  has file
groff-base            has groff
zsh                   has zsh
fish                  has fish
eslint                has eslint
chromium              has chromium
gcc-aarch64-linux-gnu has aarch64-linux-gnu-gcc
libc6-dev-arm64-cross has_arm_libc
qemu-user             has qemu-aarch64
python3-venv          has_venv"
FUZZ_NEEDS="
clang                 has clang
libclang-rt-dev       has_libfuzzer"

has_header() { echo "#include <$1>" | ${CC:-cc} -E -x c -; }
has_arm_libc() { echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E -x c -; }
has_libfuzzer() { echo 'int LLVMFuzzerTestOneInput;' | clang -fsanitize=fuzzer -x c -o /dev/null -; }
has_venv() { python3 -c 'import ensurepip, venv'; }
# Only Debian and its kin can have libcurl without them.
has_certificates() { ! has apt-get || [ -s /etc/ssl/certs/ca-certificates.crt ]; }

find_missing() {
    local needs=$BUILD_NEEDS package probe
    [ "$1" != test ] || needs+=$TEST_NEEDS
    [ "$1" != fuzz ] || needs+=$FUZZ_NEEDS
    while read -r package probe; do
        # shellcheck disable=SC2086 # a probe is a command with its arguments
        $probe </dev/null >/dev/null 2>&1 || missing+=("$package")
    done <<<"$needs"
}

give_up() {
    echo "Missing packages: ${missing[*]}" >&2
    if has apt-get; then
        echo "To install them: sudo apt-get install ${missing[*]}" >&2
    else
        echo "These are Debian's names. Install your system's equivalents and try again." >&2
    fi
    exit 1
}

missing=()
find_missing "$2"
[ ${#missing[@]} -gt 0 ] || exit 0
if [ "$1" = check ] || ! has apt-get; then
    give_up
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
if [ "$(id -u)" != 0 ]; then
    has sudo || give_up
    apt=(sudo "${apt[@]}")
fi
echo "Installing ${missing[*]}"
# One unreachable source must not stop us: the others may have all that we need.
"${apt[@]}" update || true
"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null || give_up
