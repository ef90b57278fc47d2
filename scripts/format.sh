#!/usr/bin/env bash
# Rewrites the C and Python sources in the project's layout.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

scripts/packages.sh install test
scripts/test_tools.sh python >/dev/null
sources '*.[ch]' | xargs clang-format -i
"$TEST_VENV/bin/ruff" check --quiet --select I --fix .
"$TEST_VENV/bin/ruff" format --quiet .
