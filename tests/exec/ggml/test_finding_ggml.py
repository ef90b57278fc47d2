"""The packaged plug-in finds a user's ggml, and says why when it cannot use it or the card."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.places import BUILD, LOCKSTEP
from support.tiny_models import tiny_model

PORTABLE = BUILD / "lockstep_ggml-1.so"
CLEAN = {name: text for name, text in os.environ.items() if not name.startswith("LOCKSTEP_G")}


def compile_library(path, source="", *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def lockstep(*args, path=(), plugin=PORTABLE, within=(), cwd=None, **env):
    env = CLEAN | {"PATH": ":".join(map(str, path)), "LOCKSTEP_GPU_PLUGIN": str(plugin)} | env
    command = [*within, LOCKSTEP, *args]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=120)


def generate(*args, **options):
    flags = ["-m", tiny_model("qwen3"), "-p", "a", "-n", "3", "-t", "1", "--temp", "0"]
    return lockstep("run", *flags, *args, **options)


def used_folder(*args, **options):
    result = generate("-dev", "CPU", "-v", *args, **options)
    assert result.returncode == 0, result.stderr
    return Path(re.search(r"ggml 1\S+, from (.*)", result.stderr)[1])


@pytest.fixture(scope="module")
def libraries():
    """Of the ggml that the tests' plug-in is linked with."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    found = re.search(r"^GGML_LIBRARY:\w+=(.*)", cache, re.M)
    folder = found and Path(found[1]).parent
    if not (PORTABLE.exists() and folder and (folder / "libggml-base.so.1").exists()):
        pytest.skip("there is no plug-in on ggml 1.x")
    if (folder / "libggml-cpu.so").is_symlink() or len(list(folder.glob("libggml-*.so"))) > 3:
        pytest.skip("this ggml is not the tests' own, whose CPU and RPC backends are modules")
    return folder


@pytest.fixture
def install(libraries, tmp_path):
    def make(name="llama cpp", programs=".", shared=".", modules="."):
        root = tmp_path.resolve() / name
        for folder in (programs, shared, modules):
            (root / folder).mkdir(parents=True, exist_ok=True)
        for file in libraries.glob("libggml*"):
            is_module = file.name.endswith(".so") and not file.is_symlink()
            shutil.copy(file, root / (modules if is_module else shared), follow_symlinks=False)
        (root / programs / "llama-server").touch(0o755)
        return root

    return make


def link_in(folder, target):
    folder.mkdir()
    (folder / "llama-server").symlink_to(target)
    return folder


@pytest.mark.parametrize(
    "layout",
    [(".", ".", "."), ("bin", "bin", "bin"), ("bin", "lib", "bin"), ("bin", "lib64", "lib64")],
)
def test_ggml_is_found_beside_llama_server_or_by_name(install, tmp_path, layout):
    root = install("llama cpp", *layout)
    wanted = root / layout[1]
    assert (
        used_folder(path=[link_in(tmp_path / "links", root / layout[0] / "llama-server")]) == wanted
    )
    assert used_folder("--ggml", root.name, cwd=tmp_path) == wanted


def test_a_name_wins_over_the_path(install):
    first, second = install("first"), install("second")
    assert used_folder(path=[first, second]) == first
    assert used_folder(path=[first], LOCKSTEP_GGML=str(second)) == second
    assert used_folder("--ggml", first, path=[second], LOCKSTEP_GGML=str(second)) == first


def old_llama_cpp(folder):
    compile_library(folder / "libggml-base.so.0", 'const char *ggml_version() { return "0.9.4"; }')
    (folder / "llama-server").touch(0o755)
    return folder


def test_lockstep_itself_and_an_old_llama_cpp_are_passed_over(install, tmp_path):
    own, real = install("own"), install("real")
    (own / "llama-server").rename(own / "lockstep")
    (own / "llama-server").symlink_to("lockstep")
    assert used_folder(path=[own, old_llama_cpp(tmp_path / "old"), real]) == real


def test_an_old_ggml_is_refused_with_what_to_get(tmp_path):
    old, plugin = old_llama_cpp(tmp_path / "old"), tmp_path / PORTABLE.name
    wanted = "has ggml 0.9.4: get a release of llama.cpp with ggml 1.x"
    named = generate("--ggml", old, plugin=plugin)
    assert named.returncode == 1 and wanted in named.stderr
    found = generate("-ngl", "99", path=[old], plugin=plugin)
    assert found.returncode == 0 and wanted in found.stderr


def test_a_named_program_stands_for_its_folder(install):
    root = install()
    assert used_folder("--ggml", root / "llama-server") == root


@pytest.mark.parametrize(
    ("name", "wanted"), [(".", "no libggml-base.so in"), ("x", "cannot resolve")]
)
def test_a_named_folder_without_ggml_is_an_error(tmp_path, name, wanted):
    result = generate("--ggml", tmp_path / name, plugin=tmp_path / PORTABLE.name)
    assert result.returncode == 1 and wanted in result.stderr


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        (
            'const char *ggml_version() { return "2.0.0"; }',
            "has ggml 2.0.0, and the plug-in is for",
        ),
        ("long ggml_tensor_overhead() { return 400; }", "with other ops or tensors"),
    ],
)
def test_a_ggml_of_another_abi_is_refused(install, tmp_path, source, wanted):
    other = compile_library(tmp_path / "other.so", source)
    result = generate("--ggml", install(), LD_PRELOAD=str(other))
    assert result.returncode == 1 and wanted in result.stderr


def needs(module, library, *flags):
    """A backend that is linked with `library`."""
    source = "void needed(void); void *ggml_backend_init(void) { needed(); return 0; }"
    compile_library(module, source, f"-L{library.parent}", f"-l:{library.name}", *flags)


def test_nothing_is_loaded_from_the_working_directory(install, tmp_path):
    root, project = install(), install("project")
    marks = """#include <stdio.h>
        __attribute__((constructor)) void needed(void) { fputs("it has run", stderr); }"""
    compile_library(project / "libggml-cpu-x.so", marks)
    # An empty entry, as CMake leaves in a build folder.
    needs(root / "libggml-cuda.so", compile_library(project / "libx.so", marks), "-Wl,-rpath,/x:")
    result = lockstep("serve", "--list-devices", path=["", ".", root], cwd=project)
    assert " CPU: " in result.stdout and "libx.so: cannot open" in result.stderr
    assert "it has run" not in result.stderr
    for module in root.glob("libggml-[cr]*.so"):
        module.unlink()
    result = lockstep("serve", "--list-devices", path=[root], cwd=project)
    assert "has no backend for this CPU" in result.stdout and "it has run" not in result.stderr


# A machine with a card


def with_devices(*commands, user="--map-root-user"):
    """Runs the rest of the command line where /dev has only what these commands make."""
    script = "; ".join(["mount -t tmpfs none /dev", "cd /dev", *commands, 'exec "$@"'])
    unshare = shutil.which("unshare")
    within = [unshare, "--map-root-user", "--mount", "/bin/sh", "-ec"]
    within += [f"PATH=$PATH:/usr/bin:/bin; {script}", "sh"]
    if user != "--map-root-user":
        within += [unshare, user]
    if unshare is None or subprocess.run([*within, "true"], capture_output=True).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    return within


def warnings(result):
    assert result.returncode == 0, result.stderr
    return [line for line in result.stderr.splitlines() if "warning" in line]


def notice_beside_a_card(**options):
    assert warnings(generate(within=with_devices(), **options)) == []
    card = with_devices("touch nvidiactl")
    assert warnings(generate("-ngl", "0", within=card, **options)) == []
    (notice,) = warnings(generate(within=card, **options))
    assert "the CPU runs the model although there is an NVIDIA GPU, since" in notice
    return notice


@pytest.mark.heavy
def test_beside_a_card_a_missing_plugin_is_named(tmp_path):
    program = shutil.copy(LOCKSTEP, tmp_path)
    within = [*with_devices("touch dxg"), "/bin/sh", "-c", f'shift; exec "{program}" "$@"', "sh"]
    (notice,) = warnings(generate(within=within, plugin=""))
    assert "although there is a" in notice and "(`make gpu` builds it)" in notice


def test_beside_a_card_a_missing_ggml_or_backend_is_named(install):
    assert "no libggml-base.so beside a llama-server" in notice_beside_a_card()
    assert "has no backend for any" in notice_beside_a_card(path=[install()])


def test_beside_a_card_a_missing_cudart_is_named(install, tmp_path):
    root = install()
    runtime = compile_library(tmp_path / "libcudart.so.12", "void needed(void) {}")
    needs(root / "libggml-cuda.so", runtime)
    notice = notice_beside_a_card(path=[root])
    assert re.search("libggml-cuda.so does not load: libcudart.so.12.*cudart archive", notice)


def test_beside_a_card_a_newer_glibc_is_named(install, tmp_path):
    root, versions = install(), tmp_path / "versions"

    def system_library(version):
        versions.write_text(f"GLIBC_{version} {{ needed; }};")
        flag = f"-Wl,--version-script={versions}"
        return compile_library(root / "libsystem.so", "void needed(void) {}", flag)

    needs(root / "libggml-cuda.so", system_library("9.99"), "-Wl,-rpath,$ORIGIN")
    system_library("2.0")
    assert re.search("GLIBC_9.99' not found.*for a newer system", notice_beside_a_card(path=[root]))


@pytest.mark.heavy
def test_a_card_that_the_user_may_not_open_is_named(tmp_path):
    within = with_devices("touch nvidiactl", "chmod 0 nvidiactl", user="--map-user=1000")
    found = warnings(generate(within=within, plugin=tmp_path / PORTABLE.name))
    assert "may not open /dev/nvidiactl" in found[1]


# Slow paths

PICKY_DEVICE = r"""
#include <dlfcn.h>
#include <ggml-backend.h>
void ggml_log_internal(enum ggml_log_level level, const char *format, ...);
bool ggml_backend_dev_supports_op(ggml_backend_dev_t device, const struct ggml_tensor *node) {
    static int n_calls;
    ggml_log_internal(GGML_LOG_LEVEL_WARN, "call %d is odd\n", n_calls++);
    ggml_log_internal(GGML_LOG_LEVEL_WARN, "no kernel for K/V types q5_0-q4_1, converting. "
                                           "Add it to GGML_CUDA_FA_QUANTS\n");
    __typeof__(ggml_backend_dev_supports_op) *real =
        dlsym(dlopen("libggml-base.so.1", RTLD_NOW), __func__);
    return node->op == GGML_OP_FLASH_ATTN_EXT ? %s : real(device, node);
}
"""


@pytest.mark.parametrize(
    ("rule", "remedy"),
    [
        ("node->src[1]->type == node->src[2]->type", "use -ctk q8_0 -ctv q8_0"),
        ("node->src[1]->type == GGML_TYPE_F16", "use -ctk f16 -ctv f16"),
        ("false", "use a newer ggml"),
    ],
)
def test_warnings_and_slow_paths_come_once_with_a_remedy(libraries, tmp_path, rule, remedy):
    source = PICKY_DEVICE.replace("%s", rule)
    picky = compile_library(tmp_path / "picky.so", source, f"-I{libraries.parent / 'include'}")
    flags = ["--ggml", libraries, "-dev", "CPU", "-ctk", "q5_0", "-ctv", "q4_1"]
    odd, kernel, attention = warnings(generate(*flags, LD_PRELOAD=str(picky)))
    assert "ggml: call 0 is odd" in odd
    assert "slow path: " in kernel and "q5_0 and q4_1" in kernel and "FA_QUANTS=all" in kernel
    assert "slow path: CPU cannot run" in attention and remedy in attention
