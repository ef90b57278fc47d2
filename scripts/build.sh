#!/usr/bin/env bash
# Builds build/lockstep, with whatever options that folder was configured with before.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

cmake -S . -B build >/dev/null
echo "Building build/lockstep"
cmake --build build --parallel "$JOBS" --target lockstep
