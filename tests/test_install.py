"""What `make install` and `make package` give works with the source and the build out of reach."""

import glob
import os
import re
import shutil
import subprocess
import tarfile

import pytest
from support.model_tools import run
from support.places import BUILD, LOCKSTEP, ROOT
from support.server import Server
from support.tiny_models import tiny_model

pytestmark = pytest.mark.heavy
HIDE = 'mount -t tmpfs none "$1"; mount -t tmpfs none "$2"; shift 2; cd /; exec "$@"'


@pytest.fixture(scope="module")
def without_source():
    """A command line that runs the rest of itself where the two folders are empty."""
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", HIDE, "sh", BUILD, ROOT]
    probe = subprocess.run([*command, "test", "!", "-e", ROOT / "src"], capture_output=True)
    if probe.returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    return command


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shutil.copytree(tiny_model("qwen3"), tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--build", BUILD, "--target", "installable")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def check_it_serves(without_source, prefix, model):
    with Server("-m", model, program=[*without_source, prefix / "bin/lockstep", "serve"]) as server:
        reply = server.post("/completion", prompt="Hello", n_predict=4, ignore_eos=True)
        assert reply["tokens_predicted"] == 4
        assert b"<html" in server.send("GET", "/").getresponse().read()
    if (BUILD / "lockstep_ggml.so").exists():
        program = [*without_source, "env", "-u", "LOCKSTEP_GPU_PLUGIN", prefix / "bin/lockstep"]
        flags = ["-m", model, "-p", "Hello", "-n", 4, "-dev", "CPU", "-ngl", "all", "-v"]
        assert b"ggml " in run(*program, "run", *flags).stderr
    if (BUILD / "lockstep_ggml-1.so").exists():
        assert (prefix / "lib/lockstep/lockstep_ggml-1.so").exists()
        program = [*without_source, "env", "-u", "LOCKSTEP_GPU_PLUGIN", prefix / "bin/lockstep"]
        libraries = re.search(
            r"^GGML_LIBRARY:\w+=(.*)/", (BUILD / "CMakeCache.txt").read_text(), re.M
        )
        if libraries and os.path.exists(f"{libraries[1]}/libggml.so.1"):
            release = model.parent / "release"
            release.mkdir(exist_ok=True)
            for library in glob.glob(f"{libraries[1]}/libggml*"):
                shutil.copy(library, release)
            assert b" CPU: " in run(*program, "serve", "--list-devices", "--ggml", release).stdout
    for path in [
        "share/man/man1/lockstep.1",
        "share/bash-completion/completions/lockstep",
        "share/zsh/site-functions/_lockstep",
        "share/fish/vendor_completions.d/lockstep.fish",
        "share/doc/lockstep/LICENSE",
        "lib/liblockstep.so",
    ]:
        assert (prefix / path).stat().st_size > 0


def test_an_installed_copy_serves(without_source, prefix, model):
    check_it_serves(without_source, prefix, model)


def test_the_packages_serve(without_source, prefix, model, tmp_path):
    quick = "-DCPACK_DEBIAN_COMPRESSION_TYPE=none"
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, quick)
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as archive:
        run("tar", "-xf", archive.name, "-C", tmp_path)
        check_it_serves(without_source, tmp_path / archive.next().name.split("/")[0], model)
    if shutil.which("dpkg-shlibdeps") is None:
        pytest.skip("dpkg-dev is not installed, so there is no .deb")
    (package,) = tmp_path.glob("*.deb")
    assert b"libpcre2" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, tmp_path / "deb")
    check_it_serves(without_source, tmp_path / "deb/usr", model)


@pytest.mark.parametrize(("name", "table"), [("liblockstep.so", "-D"), ("liblockstep.a", "-g")])
def test_a_library_exports_the_header_and_nothing_else(prefix, name, table):
    declared = re.findall(r"\b(ls_\w+)\(", (prefix / "include/lockstep.h").read_text())
    listing = run("nm", table, "--defined-only", prefix / "lib" / name).stdout.decode()
    assert set(re.findall(r"^\w+ \w (\S+)", listing, re.M)) == set(declared)


@pytest.mark.parametrize("is_static", [False, True])
def test_the_example_generates_text(without_source, prefix, model, tmp_path, is_static):
    query = ["pkg-config", "--cflags", "--libs", "lockstep", *["--static"] * is_static]
    env = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = subprocess.check_output(query, env=env, text=True)
    flags = flags.replace("-llockstep", "-l:liblockstep.a") if is_static else flags
    source, program = prefix / "share/doc/lockstep/examples/generate.c", tmp_path / "generate"
    run(*without_source, "cc", source, *flags.split(), "-o", program)
    search = [] if is_static else ["env", f"LD_LIBRARY_PATH={prefix}/lib"]
    text = run(*without_source, *search, program, model, "Hello").stdout
    wanted = run(LOCKSTEP, "run", "-m", model, "-p", "Hello", "-no-cnv", "--temp", 0, "-n", 64)
    assert len(text) > 20 and text == wanted.stdout
