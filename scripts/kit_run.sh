#!/usr/bin/env bash
# run [PART...]: the kit's one command. It builds ggml and llama.cpp for this machine's card, checks
# lockstep on it, and times the two. It needs nvcc with its C++ compiler, and no network.
#
# Each part writes results/PART.log. With no argument, all parts that have not yet ended are run, so
# a run that was stopped goes on. DEVICE=CPU takes ggml's CPU backend in place of a card.
# shellcheck disable=SC2317 # the parts are called by name
set -uo pipefail
cd "$(dirname "$0")" || exit
KIT=$PWD
PARTS=(ggml peer checks models plain experts drafting cpu)
DEVICE=${DEVICE:-CUDA0}
PEER=$KIT/peer/bin
MODELS=$KIT/models
# More flags for bench/gpu.py, such as '--rounds 1'.
read -ra BENCH_ARGS <<<"${BENCH_ARGS:-}"

export PATH=$KIT/tools/bin:$PATH:/usr/local/cuda/bin
export LOCKSTEP_GGML=$PEER TEST_GPU_PLUGIN=$KIT/build/lockstep_ggml-1.so
export LOCKSTEP_TINY_MODELS=$KIT/tiny

# Only the kit's own programs get its libraries.
python() {
    PYTHONHOME=$KIT/python PYTHONPATH=$KIT/python/packages PYTHONUNBUFFERED=1 \
        LD_LIBRARY_PATH=$KIT/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} python/bin/python "$@"
}
lockstep() { LD_LIBRARY_PATH=$KIT/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} build/lockstep "$@"; }
bench() {
    python bench/gpu.py --device "$DEVICE" --peer "$PEER" --folder "$MODELS" --offline \
        --parts "$1" "${BENCH_ARGS[@]}"
}

part_ggml() {
    local cuda=(-DGGML_CUDA=OFF)
    if [ "$DEVICE" != CPU ]; then
        nvidia-smi || return
        cuda=(-DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=native -DGGML_CUDA_NCCL=OFF
            -DCMAKE_CUDA_FLAGS="-I$KIT/tools/include"
            -DGGML_CUDA_FA_QUANTS='f16-f16;bf16-bf16;q8_0-q8_0;q4_0-q4_0;q5_0-q4_1')
    fi
    cmake -S llama.cpp -B peer -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON \
        -DGGML_RPC=ON -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
        -DLLAMA_BUILD_APP=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF "${cuda[@]}" &&
        cmake --build peer --target ggml && lockstep serve --list-devices
}

part_peer() { cmake --build peer --target llama-bench llama-server; }

part_checks() {
    HF_HUB_OFFLINE=1 TEST_GPU_DEVICES=$DEVICE python -m pytest -q --tb=short \
        -m on_device tests/exec/ggml
}

part_models() {
    local name path status=0
    for name in qwen3-0.6b-q8_0 qwen3-coder-next-ud-q4_k_xl gpt-oss-20b-mxfp4 gemma-4-31b-q4_k_s; do
        path=$(python bench/random_model.py "$name" "$MODELS") &&
            lockstep check -m "$path" -dev "$DEVICE" -c 32768 || status=1
    done
    return $status
}

part_plain() { bench plain; }
part_experts() { bench experts; }
part_drafting() { bench drafting; }

# The native executor on this machine's cores.
part_cpu() {
    CUDA_VISIBLE_DEVICES='' LOCKSTEP_GGML='' LOCKSTEP_GPU_PLUGIN=none python bench/compare.py --llama "$PEER" \
        --folder "$MODELS" --results results/cpu.json --groups short \
        --models qwen3-0.6b-q8_0 qwen3-coder-next-ud-q4_k_xl
}

# A check or a benchmark has ended also if it failed. All parts need the two builds.
run_part() {
    local began=$SECONDS status
    "part_$1" 2>&1 | tee "results/$1.log"
    status=$?
    echo "$1: status $status after $((SECONDS - began)) s" | tee "results/$1.ended"
    if ((status != 0)) && [[ $1 = ggml || $1 = peer ]]; then
        rm "results/$1.ended"
        exit 1
    fi
}

mkdir -p results
for part; do
    if [[ " ${PARTS[*]} " != *" $part "* ]]; then
        echo "There is no part '$part'. The parts are: ${PARTS[*]}" >&2
        exit 2
    fi
    rm -f "results/$part.ended"
done
for part in "${PARTS[@]}"; do
    if [[ ! -f results/$part.ended && ($# = 0 || $part = ggml || " $* " = *" $part "*) ]]; then
        run_part "$part"
    fi
done
echo
cat results/*.ended
! grep -qv ': status 0 ' results/*.ended
