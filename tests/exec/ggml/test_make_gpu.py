"""What `make gpu`, `make run` and `make package` pick, on machines whose programs are mocks."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.places import ROOT

pytestmark = pytest.mark.heavy  # no program of ours runs
TOOLS = "bash cat chmod cp dirname grep mkdir paste realpath rm sed sort touch"


class Machine:
    def __init__(self, root):
        self.root, self.bin = root, root / "bin"
        self.path = [self.bin]
        shutil.copytree(ROOT / "scripts", root / "scripts")
        self.bin.mkdir()
        for tool in TOOLS.split():
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.mock("bin/cmake")
        self.mock("bin/cpack")
        self.mock("build/lockstep")
        self.mock("scripts/build.sh")
        self.llama_cpp("conda", "vulkan", version="0.12.0", has_headers=True)
        self.llama_cpp("built", "cuda", has_headers=True)
        self.mock("scripts/test_tools.sh", "cp -r conda build/llama.cpp")
        self.mock("scripts/ggml.sh", "mkdir -p build/ggml; cp -r built build/ggml/$1")

    def mock(self, name, script=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "{path.name} $*" >> "{self.root}/calls"\n{script}\n')
        path.chmod(0o755)

    def llama_cpp(self, name, backend, version="1.0.0", has_headers=False):
        folder = self.root / name
        (folder / "include").mkdir(parents=True)
        files = ["libggml.so", f"libggml-base.so.{version}", f"libggml-{backend}.so"]
        for file in [*files, "llama-server", *["include/ggml-backend.h"] * has_headers]:
            (folder / file).touch(0o755)
        return folder

    def nvidia(self, capability, cuda="13.0"):
        answer = f'[ "$1" ] && echo {capability} || echo "| CUDA Version: {cuda} |"'
        self.mock("bin/nvidia-smi", answer)

    def nvcc(self, name, release, cards):
        listing = f"printf 'compute_%s\\n' {cards}"
        self.mock(name, f'[ $1 = --version ] && echo "release {release}, V" || {listing}')

    def run(self, script, *args, status=0, **env):
        env |= {"PATH": ":".join(map(str, self.path)), "CUDA_PATH": str(self.root / "cuda")}
        command = [self.root / "scripts" / script, *args]
        result = subprocess.run(command, env=env, capture_output=True, text=True, cwd=self.root)
        assert result.returncode == status, result.stderr
        calls = self.root / "calls"
        return result.stdout + result.stderr + (calls.read_text() if calls.exists() else "")


@pytest.fixture
def machine(tmp_path):
    if any(Path("/usr").glob("lib*/*/libggml.so")) or any(Path("/usr").glob("*/lib*/libggml.so")):
        pytest.skip("this system has a ggml of its own")
    return Machine(tmp_path.resolve())


def test_without_nvidia_it_is_vulkan(machine):
    output = machine.run("gpu.sh", "build")
    assert "Picked vulkan, from ggml 0.12.0" in output and "no NVIDIA driver" in output


def test_with_nvidia_it_builds_cuda_even_after_vulkan(machine):
    machine.run("gpu.sh", "build")
    (machine.root / "build/CMakeCache.txt").write_text(
        f"LOCKSTEP_GGML:PATH={machine.root}/build/llama.cpp\n"
    )
    machine.nvidia("8.9")
    machine.nvcc("bin/nvcc", "13.0", "75 89")
    machine.path.append(machine.llama_cpp("other", "vulkan"))
    output = machine.run("gpu.sh", "build")
    assert "Picked cuda" in output and "since there is an NVIDIA driver" in output
    assert f"COMPILER={machine.bin}/nvcc -DCMAKE_CUDA_ARCHITECTURES=89" in output
    assert "Picked vulkan" in machine.run("gpu.sh", "build", GGML="vulkan")
    assert "since the last build used it" in machine.run("gpu.sh", "build")


@pytest.mark.parametrize(("capability", "driver"), [("6.1", "13.0"), ("8.9", "12.4")])
def test_pascal_or_an_older_driver_gets_cuda_12(machine, capability, driver):
    machine.nvidia(capability, driver)
    machine.nvcc("bin/nvcc", "13.0", "75 89")
    output = machine.run("gpu.sh", "build")
    assert "CUDA 12 for a GTX 10xx" in output and "Picked vulkan" in output
    machine.mock("bin/micromamba", '[ $1 = create ] || { shift 3; exec "$@"; }')
    output = machine.run("gpu.sh", "build")
    assert "cuda-version=12.9" in output and "Picked cuda" in output
    machine.nvcc("cuda-12.8/bin/nvcc", "12.8", "61 89")
    assert f"COMPILER={machine.root}/cuda-12.8/bin/nvcc" in machine.run("gpu.sh", "build")


def test_a_toolkit_that_lacks_headers_is_not_used(machine):
    machine.nvidia("8.9")
    machine.mock("bin/nvcc", "[ $1 != -E ] && printf 'release 13.0\\ncompute_89\\n'")
    output = machine.run("gpu.sh", "build")
    assert "headers of cuBLAS and NVML" in output and "ggml.sh cuda" not in output


def test_the_users_llama_cpp_needs_only_headers(machine):
    machine.nvidia("8.9")
    machine.nvcc("bin/nvcc", "13.0", "89")
    release = machine.llama_cpp("my release", "cuda")
    machine.path += [machine.llama_cpp("old", "cuda", "0.9.4", has_headers=True), release]
    output = machine.run("gpu.sh", "build")
    assert f"Picked cuda, from ggml 1.0.0 in {release}" in output
    assert "ggml.sh source" in output and "ggml.sh cuda" not in output


def test_make_run_adds_the_plugin_only_for_a_llama_cpp_with_a_gpu_backend(machine):
    machine.path.append(machine.llama_cpp("plain", "cpu"))
    assert machine.run("gpu.sh", "offer") == ""
    machine.path.append(machine.llama_cpp("release", "vulkan"))
    assert "-DLOCKSTEP_GGML_HEADERS=" in machine.run("gpu.sh", "offer")
    machine.mock("scripts/ggml.sh", "exit 1")
    assert "there is no plug-in" in machine.run("gpu.sh", "offer")


def test_a_package_is_never_made_without_the_plugin(machine):
    machine.mock("scripts/ggml.sh", "exit 1")
    assert "cpack" not in machine.run("install.sh", "package", status=1)
    assert "Installing without it" in machine.run("install.sh", "install", "/nowhere")
    machine.mock("scripts/ggml.sh")
    output = machine.run("install.sh", "package")
    assert output.index("-DLOCKSTEP_GGML_HEADERS=") < output.index("cpack")
