#!/usr/bin/env bash
# test_cuda.sh [ARGUMENT...]: compiles the host code of ggml's CUDA backend, links it with the
# simulated card, and runs tests/card/compare.py. docs/internals/simulated-card.md has the variables.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

BUILD=$PWD/build/simulated
CUDA_HOST=$(realpath -m "${CUDA_HOST:-build/cuda-host/objects}")
NVCC=$(any_nvcc)

# put FILE: writes the standard input there, and leaves an equal file's time alone.
put() {
    local text
    text=$(cat)
    cmp -s "$1" <<<"$text" || { mkdir -p "$(dirname "$1")" && echo "$text" >"$1"; }
}

# No device code is generated. The host's code still chooses kernels as if there were some for each
# of these architectures, even with an nvcc that has dropped the oldest.
compile_host_code() {
    local headers
    headers=$(dirname "$CUDA_HOST")
    printf '%s\n' '#undef __CUDA_ARCH_LIST__' '#define __CUDA_ARCH_LIST__ 610,750,800,860,890,900' |
        put "$headers/archs.h"
    put "$headers/include/nvml.h" <tests/card/cuda/include/nvml.h
    cmake -S "$1" -B "$CUDA_HOST" --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DGIT_EXE=OFF \
        -DBUILD_SHARED_LIBS=ON -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DGGML_CUDA=ON \
        -DGGML_CUDA_NCCL=OFF -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,APP}=OFF \
        -DCMAKE_CUDA_COMPILER="$NVCC" -DCMAKE_CUDA_ARCHITECTURES=89-virtual \
        -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared \
        -DCMAKE_CUDA_FLAGS="-fdevice-syntax-only -O0 -include $headers/archs.h"
    CPATH=$headers/include cmake --build "$CUDA_HOST" --parallel "$JOBS" --target ggml-cuda
}

if [ -z "$NVCC" ]; then
    echo "make test-cuda needs nvcc, from the CUDA toolkit, but no card or driver" >&2
    exit 1
fi
if [ -n "${LLAMA_CPP_SOURCE:-}" ] && [ -z "${GGML:-}" ]; then
    echo "With LLAMA_CPP_SOURCE, set GGML to a build of that source without CUDA" >&2
    exit 1
fi
scripts/packages.sh install test
scripts/test_tools.sh python
if [ -z "${LLAMA_CPP_SOURCE:-}" ]; then
    scripts/ggml.sh cpu
    LLAMA_CPP_SOURCE=build/ggml/source GGML=build/ggml/cpu
fi
compile_host_code "$(realpath "$LLAMA_CPP_SOURCE")"
cmake -S . -B "$BUILD" --log-level=WARNING -DLOCKSTEP_TESTS=ON \
    -DLOCKSTEP_TEST_GGML="$(realpath "$GGML")" -DLOCKSTEP_CUDA_HOST="$CUDA_HOST" \
    -DLOCKSTEP_LLAMA_CPP_SOURCE="$(realpath "$LLAMA_CPP_SOURCE")" -DCUDAToolkit_ROOT="${NVCC%/bin/*}"
cmake --build "$BUILD" --parallel "$JOBS" --target lockstep test_plugin card_cuda

[ $# -gt 0 ] || set -- --every-capability
export LOCKSTEP_GPU_PLUGIN=$BUILD/tests/lockstep_ggml.so PYTHONPATH=tests:bench
if [ "$1" = probe ]; then
    exec "$TEST_VENV/bin/python" -m card.probe "${@:2}"
fi
exec "$TEST_VENV/bin/python" -m card.compare ${PEER:+--peer "$PEER/llama-server"} "$@"
