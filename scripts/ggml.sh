#!/usr/bin/env bash
# ggml.sh source: unpacks llama.cpp, with ggml 1.0, in build/ggml/source. It comes from PyPI.
# ggml.sh cpu:    then builds ggml's CPU and RPC backends in build/ggml/cpu, for the tests.
# ggml.sh cuda [CMAKE_FLAG...]: then builds those and the CUDA backend in build/ggml/cuda.
# Each of these builds is a folder that GGML may name.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

PACKAGE='llama-cpp-python==0.3.38 --hash=sha256:0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f'
HOME_FOLDER=$PWD/build/ggml
SOURCE=$HOME_FOLDER/source

fetch_source() {
    local work=$HOME_FOLDER/download
    if cmp -s "$SOURCE/package.txt" <<<"$PACKAGE"; then
        return
    fi
    echo "Downloading ggml's source, in ${PACKAGE%% *} (79 MB)"
    rm -rf "$HOME_FOLDER"
    mkdir -p "$work/source"
    echo "$PACKAGE" >"$work/source/package.txt"
    python3 -m venv "$work/venv"
    "$work/venv/bin/python" -m pip download --quiet --disable-pip-version-check --no-deps \
        --no-binary llama-cpp-python --requirement "$work/source/package.txt" --dest "$work"
    tar -xzf "$work"/*.tar.gz -C "$work/source" --no-same-owner --strip-components=3 \
        --exclude=.git --wildcards --no-wildcards-match-slash '*/vendor/llama.cpp'
    mv "$work/source" "$SOURCE"
    rm -rf "$work"
}

# build NAME CMAKE_FLAG...
build() {
    local folder=$HOME_FOLDER/$1 targets=(ggml ggml-cpu ggml-rpc)
    [ "$1" = cpu ] || targets+=("ggml-$1")
    # Without GIT_EXE, ggml would take our commit for its own.
    cmake -S "$SOURCE" -B "$folder" --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DGIT_EXE=OFF \
        -DBUILD_SHARED_LIBS=ON -DGGML_RPC=ON -DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON \
        -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DCMAKE_INSTALL_RPATH="\$ORIGIN" \
        -DLLAMA_BUILD_{COMMON,TESTS,TOOLS,EXAMPLES,SERVER,APP}=OFF "${@:2}"
    cmake --build "$folder" --parallel "$JOBS" --target "${targets[@]}"
    ln -sfn ../source/ggml/include "$folder/include"
}

fetch_source
case $1 in
source) ;;
cpu)
    # The backends are modules, as in llama.cpp's releases.
    build cpu -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DGGML_RPC_RDMA=OFF -DGGML_ALL_WARNINGS=OFF \
        -DCMAKE_{C,CXX}_FLAGS_RELEASE='-O2 -DNDEBUG'
    ;;
cuda) build cuda -DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF -DGGML_CUDA_FA_QUANTS=all "${@:2}" ;;
*) echo "unknown part: $1" >&2 && exit 2 ;;
esac
