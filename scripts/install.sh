#!/usr/bin/env bash
# install.sh install PREFIX | package: builds, then installs, or writes build/packages.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

cmake -S . -B build >/dev/null
cmake --build build --parallel "$JOBS" --target installable
if [ "$1" = package ]; then
    cpack --config build/CPackConfig.cmake
else
    # Some shells leave the tilde of PREFIX=~/.local as it is.
    cmake --install build --prefix "${2/#\~\//$HOME/}"
fi
