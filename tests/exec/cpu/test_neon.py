"""The Arm build, under qemu-user, gives the very bits that this machine's does."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType as Type
from support.model_tools import READ_ONLY_TYPES, convert, with_random_blocks
from support.newer_types import NewerType, with_newer_blocks
from support.places import tool
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).resolve().parents[3]
COMPILER, EMULATOR = "aarch64-linux-gnu-gcc", "qemu-aarch64"
FLAGS = ["-std=c11", "-D_GNU_SOURCE", "-ffp-contract=off", "-fno-math-errno", "-Wall", "-Wextra"]
FLAGS += ["-Werror", "-ffunction-sections", "-Isrc", "-Iinclude", "-idirafter", "/usr/include"]
# No library is needed for Arm: xxHash is inlined, and the tool never reaches its calls of Nettle.
FLAGS += ["-DXXH_INLINE_ALL=", "-DXXH_VECTOR=0"]
KERNEL_FLAGS = {
    "neon": ["-O2", "-march=armv8.2-a+dotprod"],
    "i8mm": ["-O2", "-march=armv8.2-a+dotprod+i8mm"],
}
CPUS = {"neon": "neoverse-n1", "i8mm": "max"}
WRITTEN_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "MXFP4"]
N_TOKENS = 70
MODULES = ["base", "quant", "format", "ledger", "program", "model"]
MODULES += ["exec/numerics", "exec/state", "exec/cpu"]


@pytest.fixture(scope="module")
def arm_tool(tmp_path_factory):
    for program in (COMPILER, EMULATOR):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
    folder = tmp_path_factory.mktemp("arm")
    sources = [ROOT / "tests/exec/cpu/exact_tool.c"]
    for module in MODULES:
        sources += (ROOT / "src" / module).rglob("*.c")

    def compile_one(source):
        out = folder / f"{source.parent.name}-{source.stem}.o"
        extra = KERNEL_FLAGS.get(source.parent.name, [])
        subprocess.run([COMPILER, *FLAGS, *extra, "-c", source, "-o", out], cwd=ROOT, check=True)
        return out

    with ThreadPoolExecutor(2) as compilers:
        objects = list(compilers.map(compile_one, sources))
    unused = [f"-Wl,--defsym=nettle_base64_decode_{f}=abort" for f in ["init", "update", "final"]]
    link = [COMPILER, "-static", "-Wl,--gc-sections", *objects, *unused, "-lm"]
    link += ["-o", folder / "exact_tool"]
    subprocess.run(link, check=True)
    return folder / "exact_tool"


def hashes(command, model, quant, cache=(), isa=""):
    arguments = [*command, model, quant, N_TOKENS, 2, 7, *cache]
    return subprocess.run(
        [str(argument) for argument in arguments],
        env={**os.environ, "LOCKSTEP_ISA": isa},
        capture_output=True,
        text=True,
    )


def assert_same_bits(arm_tool, model, quant, cache=(), isas=("neon",)):
    wanted = hashes([tool("exact_tool")], model, quant, cache).stdout.split()
    assert len(set(wanted)) > N_TOKENS / 3
    for isa in isas:
        got = hashes([EMULATOR, "-cpu", CPUS[isa], arm_tool], model, quant, cache, isa)
        assert got.stdout.split() == wanted, got.stderr


@pytest.mark.parametrize(
    "kind, quant, cache",
    [
        ("qwen35moe", "F32", ("f16", "f16")),
        ("gemma4e", "F16", ("q8_0", "q8_0")),
        ("gptoss", "MXFP4_MOE", ("q5_0", "q4_1")),
        ("gpt2", "BF16", ("q4_0", "bf16")),
        ("qwen2", "Q4_0", ("bf16", "q5_1")),
        ("deepseek3", "Q8_0", ("f16", "f16")),
        ("deepseek3", "F16", ("q5_0", "f16")),
        ("laguna", "Q8_0", ("f16", "f16")),
        ("qwen4-mtp", "Q8_0", ("f16", "q5_1")),
    ],
)
def test_every_op_and_cache_type_gives_the_same_bits(arm_tool, kind, quant, cache):
    assert_same_bits(arm_tool, tiny_model(kind), quant, cache)


@pytest.mark.parametrize("names", [WRITTEN_TYPES, READ_ONLY_TYPES])
def test_every_weight_type_gives_the_same_bits(arm_tool, names, tmp_path):
    source = convert(tiny_model("llama"), tmp_path / "f32.gguf")
    model = with_random_blocks(source, tmp_path / "mixed.gguf", [Type[name] for name in names])
    assert_same_bits(arm_tool, model, "-", isas=CPUS)


def test_the_newer_weight_types_give_the_same_bits(arm_tool, tmp_path):
    source = convert(tiny_model("llama"), tmp_path / "f32.gguf")
    model, _ = with_newer_blocks(source, tmp_path / "mixed.gguf", list(NewerType))
    assert_same_bits(arm_tool, model, "-", isas=CPUS)


@pytest.mark.parametrize("cpu, isa", [("cortex-a72", "neon"), ("neoverse-n1", "i8mm")])
def test_an_arm_cpu_that_lacks_a_set_is_told_so(arm_tool, cpu, isa):
    old = [EMULATOR, "-cpu", cpu, arm_tool]
    assert f"this CPU lacks {isa}" in hashes(old, tiny_model("qwen2"), "Q8_0", isa=isa).stderr
