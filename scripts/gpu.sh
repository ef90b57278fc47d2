#!/usr/bin/env bash
# gpu.sh build: builds lockstep with the GPU plug-in, on the ggml that GGML names: a folder, `cuda`
#               or `vulkan`. Without it, on the one that it was built on before, or an installed one
#               that suits the card, or else as for `cuda` or `vulkan`.
# gpu.sh offer: for `make run`: adds the plug-in if the PATH has a llama.cpp that it can use.
# gpu.sh test:  then runs every check on each GPU, and the benchmark if PEER names llama.cpp's
#               programs. DEVICES picks others: DEVICES='CPU Vulkan0'.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

GPU_BACKENDS='cuda hip sycl vulkan'
# The last CUDA that compiles for Pascal. It also has Blackwell, and runs on drivers from 525 on.
TOOLKIT=(cuda-version=12.9 cuda-nvcc cuda-cudart-dev cuda-driver-dev cuda-nvml-dev libcublas-dev)

# files_of ROOT PATTERN: the libraries of a prefix, a build folder or a release.
files_of() {
    local place
    for place in . lib lib64 'lib/*-linux-gnu' 'lib/*-linux-gnu/ggml/*' bin src build/bin; do
        compgen -G "$1/$place/$2" || true
    done
}
version_of() { files_of "$1" 'libggml-base.so.*.*.*' | sed -n '$s/.*\.so\.//p'; }

# backend_of ROOT BACKENDS: the first of these that it has.
backend_of() {
    local backend
    for backend in $2; do
        [ -z "$(files_of "$1" "libggml-$backend.so*")" ] || { echo "$backend" && return; }
    done
    return 1
}

is_usable() {
    case $(version_of "$1") in
    1.*) true ;;
    0.?.* | 0.1[01].* | '') false ;;
    *) has_ggml_headers "$1" ;;
    esac
}

# The folders of each llama-server on the PATH that is not lockstep.
on_the_path() {
    local program
    { type -aP llama-server || true; } | while read -r program; do
        [[ $program == /* ]] || continue
        program=$(realpath "$program")
        [ "${program##*/}" = lockstep ] || dirname "$program" | sed 's|/bin$||'
    done
}

# find_installed BACKENDS: an installed ggml that has one of them.
find_installed() {
    local root
    while read -r root; do
        if is_usable "$root" && backend_of "$root" "$1" >/dev/null; then
            echo "$root" && return
        fi
    done < <(on_the_path && printf '%s\n' /usr/local /usr "${CONDA_PREFIX:-/usr}")
}

# Each card's compute capability, such as 61. Nothing without NVIDIA's driver.
nvidia_cards() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -n 's/^\([0-9]*\)\.\([0-9]\)\r*$/\1\2/p' | sort -u
}

# Whether this nvcc has the headers that ggml needs, compiles for every card, and is not too
# new for the driver.
suits_the_cards() {
    local card ours drivers
    "$1" -E -x cu --pre-include nvml.h,cublas_v2.h /dev/null >/dev/null 2>&1 || return 1
    for card in $(nvidia_cards); do
        "$1" --list-gpu-arch 2>/dev/null | grep -x "compute_$card" >/dev/null || return 1
    done
    ours=$("$1" --version 2>/dev/null | sed -n 's/.*release \([0-9]*\).*/\1/p') || return 1
    drivers=$(nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: *\([0-9]*\).*/\1/p' || true)
    ((${ours:-99} <= ${drivers:-$ours}))
}

find_nvcc() {
    local nvcc
    for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" "${CUDA_PATH:-/usr/local/cuda}"{,-*}/bin/nvcc; do
        if [ -x "$nvcc" ] && suits_the_cards "$nvcc"; then
            echo "$nvcc" && return
        fi
    done
}

find_conda() { command -v micromamba || command -v mamba || command -v conda || true; }
can_build_cuda() { [ -n "$(find_nvcc)$(find_conda)" ]; }

build_cuda() {
    local nvcc conda cards within=() toolkit=$PWD/build/cuda-toolkit
    nvcc=$(find_nvcc) conda=$(find_conda) cards=$(nvidia_cards | paste -sd';')
    if [ -z "$nvcc" ]; then
        [ -n "$conda" ] || { explain_cuda && exit 1; }
        nvcc=$toolkit/bin/nvcc within=("$conda" run --prefix "$toolkit")
        if [ ! -x "$nvcc" ]; then
            echo "No nvcc here suits the card: installing conda-forge's CUDA 12.9 in build/cuda-toolkit"
            "$conda" create --yes --quiet --prefix "$toolkit" --override-channels \
                --channel conda-forge "${TOOLKIT[@]}"
        fi
    fi
    # CMake would forget its flags on meeting another compiler.
    grep -qsF "=$nvcc" build/ggml/cuda/CMakeCache.txt || rm -rf build/ggml/cuda
    echo "Building ggml's CUDA backend with $nvcc. That takes a while, once."
    "${within[@]}" scripts/ggml.sh cuda -DCMAKE_CUDA_COMPILER="$nvcc" \
        ${cards:+"-DCMAKE_CUDA_ARCHITECTURES=$cards"}
    ggml=$PWD/build/ggml/cuda
}

explain_cuda() {
    echo "CUDA needs an nvcc that suits this card and its driver (CUDA 12 for a GTX 10xx)," \
        "with the headers of cuBLAS and NVML, or micromamba to install one. Or unpack llama.cpp's" \
        "release for CUDA with its cudart archive, and run: make gpu GGML=FOLDER" >&2
}

install_vulkan() {
    ggml=$PWD/build/llama.cpp
    has_ggml_headers "$ggml" || echo "Installing conda-forge's ggml in build/llama.cpp"
    LLAMA_CPP_BIN='' scripts/test_tools.sh llama.cpp
    has_ggml_headers "$ggml" || ggml=$(find_installed cpu)
    if [ -z "$ggml" ]; then
        echo "There is no ggml. Unpack a release of llama.cpp and name it with GGML=FOLDER, or" \
            "install micromamba: see docs/guides/gpu.md" >&2
        exit 1
    fi
}

# Sets `ggml`, to a folder, `cuda` or `vulkan`, and `reason`.
choose() {
    ggml=${GGML:-} reason="GGML names it"
    [ -z "$ggml" ] || return 0
    ggml=$(cached LOCKSTEP_GGML) reason="the last build used it"
    # conda-forge's was chosen for want of a better one, unless it was named.
    if [ -d "$ggml" ] && [[ $ggml != "$PWD/build/llama.cpp" || -f build/vulkan-was-named ]]; then
        return
    fi
    if [ -n "$(nvidia_cards)" ]; then
        ggml=$(find_installed cuda) reason="there is an NVIDIA driver"
        [ -n "$ggml" ] || ! can_build_cuda || ggml=cuda
        [ -z "$ggml" ] || return 0
        explain_cuda
        reason="CUDA cannot be built here, though it is often faster on this card"
    else
        reason="there is no NVIDIA driver"
    fi
    ggml=$(find_installed "$GPU_BACKENDS")
    ggml=${ggml:-vulkan}
}

build() {
    local ggml reason backend headers=()
    choose
    case $ggml in
    cuda) build_cuda ;;
    vulkan) install_vulkan ;;
    *) ggml=$(expand_path "$ggml") ;;
    esac
    if [ -z "$(files_of "$ggml" libggml.so)" ]; then
        echo "$ggml lacks ggml's shared libraries" >&2 && exit 1
    fi
    if [[ $(version_of "$ggml") == 1.* ]] && ! has_ggml_headers "$ggml"; then
        scripts/ggml.sh source
        headers=("-DLOCKSTEP_GGML_HEADERS=$PWD/build/ggml/source")
    fi
    cmake -S . -B build -DLOCKSTEP_GGML="$ggml" "${headers[@]}" >/dev/null
    [[ -z ${GGML:-} || $ggml != "$PWD/build/llama.cpp" ]] || touch build/vulkan-was-named
    scripts/build.sh
    backend=$(backend_of "$ggml" "$GPU_BACKENDS" || echo "no GPU backend")
    echo "Picked $backend, from ggml $(version_of "$ggml") in $ggml, since $reason"
    build/lockstep serve --list-devices
}

offer() {
    local root
    [ -z "$(cached LOCKSTEP_GGML)$(cached has_portable_plugin)" ] || return 0
    while read -r root; do
        if [[ $(version_of "$root") == 1.* ]] && backend_of "$root" "$GPU_BACKENDS" >/dev/null; then
            echo "Adding the GPU plug-in, for the llama.cpp in $root"
            scripts/ggml.sh source || { echo "That failed, so there is no plug-in" >&2 && return; }
            cmake -S . -B build -DLOCKSTEP_GGML_HEADERS="$PWD/build/ggml/source" >/dev/null
            return
        fi
    done < <(on_the_path)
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

case $1 in
offer) offer ;;
build) build ;;
test) build; check ;;
esac
