#!/usr/bin/env bash
# fuzz.sh [TARGET...]: builds the fuzzer, and runs these targets or all, one after another, each for
# FUZZ_SECONDS of CPU time. The corpora grow in build/fuzz, and a later run goes on from them.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

WORK=build/fuzz
export FUZZ_SECONDS=${FUZZ_SECONDS:-600}

fuzz() {
    local log=$WORK/logs/$1.log
    mkdir -p "$WORK/corpus/$1"
    if FUZZ_TARGET=$1 "${fuzzer[@]}" -dict="tests/fuzz/dictionaries/$1.dict" -timeout=0 \
        -detect_leaks=0 -print_final_stats=1 -artifact_prefix="$WORK/findings/$1-" \
        "$WORK/corpus/$1" "tests/fuzz/corpus/$1" >"$log" 2>&1; then
        echo "$1: no finding in $(sed -n 's/^stat::number_of_executed_units: *//p' "$log") inputs"
    else
        grep -v '^#[0-9]' "$log" | tail -n 40
        echo "$1: FAILED, see $log"
        return 1
    fi
}

CC=clang cmake -S tests/fuzz -B "$WORK"
cmake --build "$WORK" --parallel "$JOBS"
mkdir -p "$WORK/logs" "$WORK/findings"
fuzzer=("$WORK/fuzzer")
# Older sanitizer runtimes crash at random under newer kernels' address randomisation.
if setarch -R true 2>/dev/null; then
    fuzzer=(setarch -R "${fuzzer[@]}")
fi
# libFuzzer ends without cleaning up.
TMPDIR=$(mktemp -d)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR ASAN_OPTIONS=quarantine_size_mb=32:malloc_context_size=2
export UBSAN_OPTIONS=print_stacktrace=1

targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <("${fuzzer[@]}")
status=0
for target in "${targets[@]}"; do
    fuzz "$target" || status=1
done
exit $status
