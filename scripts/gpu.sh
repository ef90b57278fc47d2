#!/usr/bin/env bash
# gpu.sh build: builds lockstep with the GPU plug-in, on the ggml that GGML names, or the one that it
#               was built on before, or the system's, or else conda-forge's, which it installs.
# gpu.sh test:  then runs every check on each GPU, and the benchmark if PEER names llama.cpp's
#               programs. DEVICES picks others: DEVICES='CPU Vulkan0'.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

find_ggml() {
    local prefix
    for prefix in /usr/local /usr "${CONDA_PREFIX:-/usr}" "$PWD/build/llama.cpp"; do
        if [ -f "$prefix/include/ggml-backend.h" ]; then
            echo "$prefix"
            return
        fi
    done
}

build() {
    local ggml=${GGML:-}
    [ -n "$ggml" ] || ggml=$(sed -n 's/^LOCKSTEP_GGML:[A-Z]*=//p' build/CMakeCache.txt 2>/dev/null || true)
    [ -n "$ggml" ] || ggml=$(find_ggml)
    if [ -z "$ggml" ]; then
        echo "Installing conda-forge's ggml in build/llama.cpp"
        LLAMA_CPP_BIN='' scripts/test_tools.sh llama.cpp
        ggml=$(find_ggml)
    fi
    if [ -z "$ggml" ]; then
        echo "There is no ggml. Name one with GGML=FOLDER, or install micromamba: see docs/guides/gpu.md" >&2
        exit 1
    fi
    cmake -S . -B build -DLOCKSTEP_GGML="$(realpath "$ggml")" >/dev/null
    scripts/build.sh
    build/lockstep serve --list-devices
}

check() {
    local devices=${DEVICES:-} device
    [ -n "$devices" ] || devices=$(build/lockstep serve --list-devices | sed -n 's/^  \([A-Za-z]*[0-9][0-9]*\): .*/\1/p')
    if [ -z "$devices" ]; then
        echo "SKIPPED the GPU: there is none, so ggml's CPU backend stands in"
        devices=CPU
    fi
    scripts/packages.sh install test
    scripts/test_tools.sh python
    cmake -S . -B build -DLOCKSTEP_TESTS=ON >/dev/null
    cmake --build build --parallel "$JOBS" --target twin_tool placement_tool drafter_tool sim_tool
    TEST_GPU_DEVICES=$devices "$TEST_VENV/bin/python" -m pytest -q tests/exec/ggml
    if [ -z "${PEER:-}" ]; then
        echo "SKIPPED the benchmark: set PEER to the folder of llama-bench, built on the same ggml"
        return
    fi
    for device in $devices; do
        "$TEST_VENV/bin/python" bench/gpu.py --device "$device" --peer "$PEER"
    done
}

build
if [ "$1" = test ]; then
    check
fi
