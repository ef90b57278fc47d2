#!/usr/bin/env bash
# install.sh install PREFIX | package: builds, then installs, or writes build/packages.
# The GPU plug-in in them needs ggml's headers: those in the folder that GGML names, or those of
# `make gpu`, or else PyPI's.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

configure() { cmake -S . -B build "$@" >/dev/null; }

# `make GGML=RELEASE gpu install` names a folder that has no headers, and has got them already.
if [ -n "${GGML:-}" ] && has_ggml_headers "$(expand_path "$GGML")" &&
    [ "$(expand_path "$GGML")" != "$(cached LOCKSTEP_GGML)" ]; then
    configure -DLOCKSTEP_GGML_HEADERS="$(expand_path "$GGML")" ||
        { configure -DLOCKSTEP_GGML_HEADERS= && exit 1; }
else
    configure
fi
if [ -z "$(cached has_portable_plugin)" ]; then
    if scripts/ggml.sh source; then
        configure -DLOCKSTEP_GGML_HEADERS="$PWD/build/ggml/source"
    else
        echo "The plug-in that uses a llama.cpp's GPU libraries needs ggml's headers. Install" \
            "python3-venv for PyPI's, or name llama.cpp's source with GGML=FOLDER." >&2
        [ "$1" = install ] || exit 1
        echo "Installing without it." >&2
    fi
fi
cmake --build build --parallel "$JOBS" --target installable
if [ "$1" = package ]; then
    cpack --config build/CPackConfig.cmake
else
    cmake --install build --prefix "${2/#\~\//${HOME:-}/}"
fi
