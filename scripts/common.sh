# shellcheck shell=bash
# What the scripts share. They all work from the repository's root.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# CMake starts a make of its own, which must not inherit our flags.
unset MAKEFLAGS MFLAGS MAKELEVEL
export JOBS=${JOBS:-$(nproc 2>/dev/null || echo 2)}
# The tests' Python environment. One that VENV names is used as it is.
export TEST_VENV=${VENV:-$PWD/build/venv}

has() { command -v "$1" >/dev/null; }
any_nvcc() { command -v "${CUDACXX:-nvcc}" /usr/local/cuda/bin/nvcc | head -n 1 || true; }

# sources PATTERN: the project's files with such a name, one a line.
sources() {
    find . \( -path ./build -o -name '.?*' \) -prune -o -type f -name "$1" -print | cut -c3- | sort
}

# cached NAME: that variable of CMake's in build/, or nothing.
cached() { sed -n "s/^$1:[A-Z]*=//p" build/CMakeCache.txt 2>/dev/null || true; }
# Some shells leave the tilde of NAME=~/path as it is.
expand_path() { realpath -m "${1/#\~\//${HOME:-}/}"; }
has_ggml_headers() {
    local place
    for place in include ggml/include ../include ../ggml/include ../../ggml/include .; do
        [ ! -f "$1/$place/ggml-backend.h" ] || return 0
    done
    return 1
}
