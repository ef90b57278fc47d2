# A thin front for CMake and scripts/. docs/testing.md describes the test targets.

# A GGUF file, a Hugging Face folder, or owner/repo[:quant] on the hub.
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0
# More flags for `lockstep serve`, such as ARGS='--port 9000'.
ARGS ?=
export MODEL

.PHONY: all run test test-quick lint format clean

all:
	@scripts/packages.sh check build
	@scripts/build.sh

run:
	@scripts/packages.sh install build
	@scripts/build.sh
	@exec scripts/serve.sh $(ARGS)

test:
	@scripts/test.sh lint release asan tsan

test-quick:
	@scripts/test.sh release

lint:
	@scripts/test.sh lint

format:
	@scripts/format.sh

clean:
	rm -rf build
