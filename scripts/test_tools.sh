#!/usr/bin/env bash
# test_tools.sh python|llama.cpp|aider: installs one of the tests' outside references under build/.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

install_python() {
    local stamp=$TEST_VENV/requirements.txt
    if [ -n "${VENV:-}" ] || cmp -s tests/requirements.txt "$stamp"; then
        "$TEST_VENV/bin/python" -m pytest --version
        return
    fi
    python3 -m venv "$TEST_VENV"
    # The tests import a small part of these packages, so compiling all of them is a waste.
    "$TEST_VENV/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check \
        --requirement tests/requirements.txt
    cp tests/requirements.txt "$stamp"
}

install_llama_cpp() {
    local conda
    if [ -n "${LLAMA_CPP_BIN:-}" ] || [ -x build/llama.cpp/bin/llama-server ]; then
        return
    fi
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            rm -rf build/llama.cpp
            "$conda" create --yes --quiet --prefix "$PWD/build/llama.cpp" \
                --override-channels --channel conda-forge llama.cpp
            return
        fi
    done
    echo "SKIPPED installing llama.cpp: there is no micromamba, mamba or conda"
}

# Its pins conflict with the tests' own, and it is large, so `make test` does not install it.
install_aider() {
    python3 -m venv build/aider
    build/aider/bin/python -m pip install --quiet --disable-pip-version-check aider-chat==0.86.2
}

case $1 in
aider) install_aider ;;
python) install_python ;;
llama.cpp) install_llama_cpp ;;
*) echo "unknown tool: $1" >&2 && exit 2 ;;
esac
