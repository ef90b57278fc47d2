#!/usr/bin/env bash
# test.sh STAGE...: installs what the tests need and runs the stages lint, release, asan and tsan.
# A failure stops only what depends on it. The last line is "N passed, N failed".
# ONLY, a regular expression, narrows every stage to the files whose paths match.
# shellcheck disable=SC2317 # most functions are called through `step`
set -uo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=scripts/steps.sh
. scripts/steps.sh

declare -A FOLDER=([release]=build [asan]=build/asan [tsan]=build/tsan)
declare -A SANITIZE=([release]='' [asan]='address,undefined' [tsan]=thread)
declare -A TESTS=([release]=. [asan]=. [tsan]='^tests/(engine/.*\.c|(http|server)/.*|.*/test_(pool|tokenizer)\.c)$')
declare -A MARKS=([release]='' [asan]='not heavy' [tsan]='not heavy')
UNIT_LIMIT_S=600
PYTEST_LIMIT_S=2700

chosen() { sources "$1" | grep -E -- "${ONLY:-.}"; }
tests_of() { chosen "$2" | grep '^tests/' | grep -E -- "${TESTS[$1]}"; }
names() { sed 's|.*/||; s|\.c$||'; }

configure() {
    cmake -S . -B "${FOLDER[$1]}" -DLOCKSTEP_TESTS=ON -DLOCKSTEP_WERROR=ON \
        -DLOCKSTEP_SANITIZE="${SANITIZE[$1]}"
}

build() {
    local targets=(all)
    # A Python test may drive the tool of any folder.
    if [ "${TESTS[$1]}${ONLY:-}" != . ]; then
        mapfile -t targets < <({ tests_of "$1" 'test_*.c'; sources '*_tool.c' | grep '^tests/'; } | names)
        targets+=(lockstep)
    fi
    configure "$1" && cmake --build "${FOLDER[$1]}" --parallel "$JOBS" --target "${targets[@]}"
}

# in_build STAGE LIMIT_S COMMAND...: sanitizers report to files, so that none is lost in a server
# whose output and exit status a test ignores. UBSan cannot, so it aborts, and ASan reports that.
in_build() {
    local options="log_path=$LOGS/$1-report:exitcode=99" fixed_addresses=()
    # Older sanitizer runtimes crash at random under newer kernels' address randomisation.
    if [ -n "${SANITIZE[$1]}" ] && setarch -R true 2>/dev/null; then
        fixed_addresses=(setarch -R)
    fi
    ASAN_OPTIONS=$options:handle_abort=1:allocator_may_return_null=1 \
        UBSAN_OPTIONS=$options:abort_on_error=1:print_stacktrace=1 \
        TSAN_OPTIONS=$options:halt_on_error=1:allocator_may_return_null=1 \
        TEST_SANITIZER=${SANITIZE[$1]} LOCKSTEP_BUILD=$PWD/${FOLDER[$1]} CMOCKA_MESSAGE_OUTPUT=TAP \
        timeout --foreground --kill-after=20 "$2" "${fixed_addresses[@]}" "${@:3}"
}

run_units() {
    local name
    for name in $(tests_of "$1" 'test_*.c' | names); do
        step "$1 $name" count_tap in_build "$1" "$UNIT_LIMIT_S" "${FOLDER[$1]}/tests/$name"
    done
}

run_pytest() {
    local files
    mapfile -t files < <(tests_of "$1" 'test_*.py')
    if [ ${#files[@]} -gt 0 ]; then
        step "$1 pytest" count_pytest in_build "$1" "$PYTEST_LIMIT_S" "$TEST_VENV/bin/python" \
            -m pytest -q --color=no --tb=short --durations=10 -p no:cacheprovider \
            --junitxml="$LOGS/$1-times.xml" --continue-on-collection-errors -m "${MARKS[$1]}" "${files[@]}"
    fi
}

no_reports() { ! find "$LOGS" -name '*-report.*' -exec head -v -n 40 {} + | grep ''; }

# for_each PATTERN COMMAND...: runs the command on the chosen files with such a name.
for_each() { { chosen "$1" || true; } | xargs -r "${@:2}"; }
# tidy GREP_FLAG: the plug-in's files (-e), which need ggml's headers, or all others (-v).
tidy() {
    configure release && { chosen '*.c' | grep -v '^tests/card/' | grep "$1" '^src/exec/ggml/plugin/' || true; } |
        xargs -r -P "$JOBS" -n 4 clang-tidy -p build --quiet
}
# tidy_card: the simulated card, which needs ggml's source, and in part CUDA's headers.
tidy_card() {
    local ggml=build/ggml/source/ggml cuda left_out='^$'
    cuda=$(dirname "$(any_nvcc)")/../include
    if [ ! -d "$ggml" ]; then
        echo "SKIPPED linting tests/card: there is no source of ggml"
        return
    elif [ ! -f "$cuda/cuda.h" ]; then
        echo "SKIPPED linting tests/card/cuda: there is no CUDA toolkit"
        left_out=/cuda/
    fi
    { chosen '*.c' | grep '^tests/card/' | grep -v "$left_out" || true; } |
        xargs -r -P "$JOBS" -I FILE clang-tidy --quiet FILE -- -std=c11 -D_GNU_SOURCE -Itests/card \
            -isystem "$ggml/include" -isystem "$ggml/src" -isystem "$cuda"
}
type_check() { { chosen '*.py' | grep -v '^tests/' || true; } | xargs -r "$TEST_VENV/bin/mypy"; }

lint_c_and_shell() {
    step clang-format count_as_one for_each '*.[ch]' clang-format --dry-run --Werror
    step clang-tidy count_as_one tidy -v
    step shellcheck count_as_one for_each '*.sh' shellcheck --external-sources .ci/run
}

# A Node that is not Debian's does not look where Debian puts eslint's modules. The default format
# needs packages that eslint only recommends.
lint_javascript() {
    step eslint count_as_one for_each '*.js' env NODE_PATH=/usr/share/nodejs eslint --format unix
}

lint_python() {
    step "ruff check" count_as_one for_each '*.py' "$TEST_VENV/bin/ruff" check
    step "ruff format" count_as_one for_each '*.py' "$TEST_VENV/bin/ruff" format --check
    step mypy count_as_one type_check
}

# A failed download of llama.cpp leaves its tests to skip, as on a machine that cannot have it.
install_llama_cpp() {
    scripts/test_tools.sh llama.cpp || echo "SKIPPED installing llama.cpp: see $LOGS"
}

install_ggml() { scripts/ggml.sh cpu || echo "SKIPPED building ggml: see $LOGS"; }

# The plug-in for tests/exec/ggml: the one of `make gpu`, or else one on the tests' own ggml.
build_plugin() {
    local ggml=$PWD/build/ggml/cpu target=lockstep_ggml
    if ! grep -q '^LOCKSTEP_GGML:PATH=.' build/CMakeCache.txt; then
        if [ ! -f "$ggml/include/ggml-backend.h" ]; then
            echo "SKIPPED the GPU plug-in: there is no ggml"
            return
        fi
        target=test_plugin
        cmake -S . -B build -DLOCKSTEP_TEST_GGML="$(realpath "$ggml")" || return
    fi
    cmake --build build --parallel "$JOBS" --target "$target" && { ! $1 || { tidy -e && tidy_card; }; }
}

main() {
    local stage python_job built=() lints=false
    step "system packages" count_nothing scripts/packages.sh install test || return
    in_background step "python packages" count_nothing scripts/test_tools.sh python
    python_job=$!
    if [ "$*" != lint ]; then
        in_background step "llama.cpp" count_nothing install_llama_cpp
        [[ " $* " != *" release "* ]] || in_background step ggml count_nothing install_ggml
    fi
    for stage; do
        if [ "$stage" = lint ]; then
            lints=true
            lint_c_and_shell
            lint_javascript
        elif step "$stage build" count_nothing build "$stage"; then
            built+=("$stage")
            run_units "$stage"
        fi
    done
    if wait "$python_job"; then
        wait
        if $lints; then
            lint_python
        fi
        if [[ " ${built[*]} " = *" release "* ]]; then
            step "GPU plug-in" count_nothing build_plugin "$lints"
        fi
        if [ -d build/ggml/source ]; then
            export LLAMA_CPP_SOURCE=${LLAMA_CPP_SOURCE:-$PWD/build/ggml/source}
        fi
        # Most of pytest's time is one Python thread, so the stages run side by side.
        for stage in "${built[@]}"; do
            in_background run_pytest "$stage"
        done
    fi
    wait
    step "sanitizer reports" count_nothing no_reports
}

start_steps
main "$@"
finish_steps
