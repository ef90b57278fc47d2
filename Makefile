# A thin front for CMake and scripts/. docs/internals/testing.md describes the test targets.

# A GGUF file, a Hugging Face folder, or owner/repo[:quant] on the hub.
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0
# More flags for `lockstep serve`, such as ARGS='--port 9000'.
ARGS ?=
export MODEL
# For `make install`, which also honours DESTDIR.
PREFIX ?= /usr/local
# For `make simulate`. SIM_ARGS='--model PATH' runs the native executor.
SEED ?= 1000
STEPS ?= 1000000
SIM_ARGS ?=
# For `make soak`.
SOAK_SECONDS ?= 1200
# For `make fuzz`: CPU time for each target, and the targets if not all.
FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?=

# For `make gpu`: the folder of a llama.cpp or a ggml, or `cuda` or `vulkan`. See docs/guides/gpu.md.
GGML ?=
export GGML

.PHONY: all gpu test-gpu test-cuda gpu-kit run install package test test-quick simulate soak fuzz lint format clean

all:
	@scripts/packages.sh check build
	@scripts/build.sh

gpu:
	@scripts/packages.sh check build
	@scripts/gpu.sh build

run:
	@scripts/packages.sh install build
	@scripts/gpu.sh offer
	@scripts/build.sh
	@exec scripts/serve.sh $(ARGS)

install:
	@scripts/packages.sh check build
	@scripts/install.sh install "$(PREFIX)"

package:
	@scripts/packages.sh check build
	@scripts/install.sh package

test:
	@scripts/test.sh lint release asan tsan

test-quick:
	@scripts/test.sh release

test-gpu:
	@scripts/packages.sh check build
	@scripts/gpu.sh test

test-cuda:
	@scripts/packages.sh check build
	@scripts/test_cuda.sh $(ARGS)

gpu-kit:
	@scripts/packages.sh install test
	@scripts/kit_pack.sh

simulate:
	@scripts/packages.sh install test
	@cmake -S . -B build -DLOCKSTEP_TESTS=ON
	@cmake --build build --parallel "$${JOBS:-$$(nproc)}" --target sim_tool
	build/tests/sim_tool --seed $(SEED) --steps $(STEPS) $(SIM_ARGS)

soak: all
	@scripts/test_tools.sh python
	PYTHONPATH=tests:bench "$${VENV:-build/venv}/bin/python" -m support.soak --seconds $(SOAK_SECONDS)

fuzz:
	@scripts/packages.sh install fuzz
	@FUZZ_SECONDS=$(FUZZ_SECONDS) scripts/fuzz.sh $(FUZZ_TARGETS)

lint:
	@scripts/test.sh lint

format:
	@scripts/format.sh

clean:
	rm -rf build
