#!/usr/bin/env bash
# kit_pack.sh: writes build/lockstep-gpu-kit.tar.xz, with all that scripts/kit_run.sh needs on a
# machine that has only nvcc: our programs and their libraries, the tests with their models,
# Python, CMake, and the source of llama.cpp.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

KIT=$PWD/build/lockstep-gpu-kit
MAX_MIB=60
PYTHON=$TEST_VENV/bin/python
BUILD_TOOLS=(cmake==4.5.2 ninja==1.13.2 nvidia-nvml-dev==13.5.79)

pip_into() {
    "$PYTHON" -m pip install --quiet --no-compile --disable-pip-version-check --target "$@"
}

# copy_tree FROM TO TAR_ARGUMENT...
copy_tree() {
    mkdir -p "$2"
    tar -C "$1" --exclude=__pycache__ -c "${@:3}" | tar -C "$2" -x
}

pack_programs() {
    local tools
    mapfile -t tools < <(sources '*_tool.c' | grep -E '^tests/(draft|exec|format|model|sim)/' | sed 's|.*/||; s|\.c$||')
    cmake -S . -B build -DLOCKSTEP_TESTS=ON -DLOCKSTEP_TEST_GGML="$PWD/build/ggml/cpu" >/dev/null
    cmake --build build --parallel "$JOBS" --target lockstep machine_limits test_plugin "${tools[@]}"
    copy_tree build "$KIT/build" lockstep lockstep_ggml-1.so machine_limits "${tools[@]/#/tests/}"
    copy_tree . "$KIT" pyproject.toml bench tests/support tests/card tests/exec/ggml tests/model/{golden,trained}
    cp scripts/kit_run.sh "$KIT/run"
}

# Only torch can make the tiny models, so the checks run here once, and make those that they need.
pack_models() {
    LOCKSTEP_TINY_MODELS=$KIT/tiny TEST_GPU_DEVICES=CPU "$PYTHON" -m pytest -q \
        -m on_device tests/exec/ggml
    PYTHONPATH=tests "$PYTHON" -m support.shorten_floats "$KIT/tiny"
}

pack_python() {
    local library
    library=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    copy_tree "$library" "$KIT/python/lib/${library##*/}" --dereference --exclude={test,idlelib} \
        --exclude={site-packages,dist-packages,ensurepip,'config-*',tkinter,'_tkinter*','_test*'} .
    install -D "$(realpath "$PYTHON")" "$KIT/python/bin/python"
    pip_into "$KIT/python/packages" --constraint tests/requirements.txt gguf numpy pytest safetensors
    rm -rf "$KIT"/python/packages/numpy/{,*/}tests
}

pack_build_tools() {
    local wheels=$KIT/wheels
    pip_into "$wheels" "${BUILD_TOOLS[@]}"
    copy_tree "$wheels/cmake/data" "$KIT/tools" --exclude=Help bin/cmake share
    cp "$wheels/bin/ninja" "$KIT/tools/bin"
    # ggml includes it, and not every toolkit has it.
    install -D -m 644 "$wheels"/nvidia/*/include/nvml.h "$KIT/tools/include/nvml.h"
    rm -rf "$wheels"
    copy_tree build/ggml/source "$KIT/llama.cpp" \
        --exclude=ggml/src/ggml-{cann,hexagon,metal,opencl,openvino,sycl,vulkan,webgpu} \
        CMakeLists.txt LICENSE licenses cmake common \
        ggml include scripts src tools ui vendor
}

# All that our programs and Python load, but for the C and C++ libraries and ggml.
pack_libraries() {
    mkdir "$KIT/lib"
    find "$KIT/build" "$KIT/python/bin" "$KIT"/python/lib/*/lib-dynload -type f -exec ldd {} + |
        awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|gomp|ggml.*)\.so/ { print $3 }' |
        sort -u | xargs cp --dereference -t "$KIT/lib"
    find "$KIT/build" "$KIT/lib" "$KIT"/python/lib/*/lib-dynload "$KIT/tools/bin/cmake" -type f \
        -exec strip --strip-unneeded {} +
}

scripts/test_tools.sh python
scripts/ggml.sh cpu
rm -rf "$KIT"
pack_programs
pack_models
pack_python
pack_build_tools
pack_libraries
# The better match finder takes ten times as long on the weights.
XZ_OPT=--lzma2=preset=6,mf=hc4,depth=8,dict=32MiB tar -C build -cJf "$KIT.tar.xz" "${KIT##*/}"
size_mib=$(du -m "$KIT.tar.xz" | cut -f1)
echo "$KIT.tar.xz: $size_mib MiB"
((size_mib < MAX_MIB)) || { echo "That is more than the $MAX_MIB MiB that it may take" >&2 && exit 1; }
