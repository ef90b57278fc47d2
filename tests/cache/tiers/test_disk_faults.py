"""A cache folder whose lock is held for ever, or whose disk fails for a while."""

import fcntl
import resource

import pytest
from minimal_model import KINDS, model_path
from support.server import Server, wait_for

FIRST = [10 + i * 7 % 300 for i in range(600)]
SECOND = FIRST + list(range(100, 400))
OTHER = list(range(50, 350))


@pytest.fixture(params=KINDS)
def serve(request, tmp_path):
    flags = ["-m", model_path(request.param, tmp_path), "-c", 4096, "-t", 1]
    return lambda: Server(*flags, "--cache-dir", tmp_path / "cache", "--slot-save-path", tmp_path)


def n_cached(server, prompt, slot=0):
    return server.post("/completion", prompt=prompt, n_predict=1, id_slot=slot)["timings"][
        "cache_n"
    ]


def limit_files(server, n_bytes):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (n_bytes, resource.RLIM_INFINITY))


def test_a_suspended_writer_holds_up_nothing(serve, tmp_path):
    folder = tmp_path / "cache"
    folder.mkdir()
    partial, orphan = folder / "lockstep.0.partial", folder / "lockstep.1.partial"
    orphan.touch()
    with (folder / "lockstep.lock").open("w") as lock, partial.open("w") as written:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fcntl.flock(written, fcntl.LOCK_EX)
        with serve() as server:
            n_cached(server, OTHER, slot=1)
            server.post("/slots/1?action=erase")
            n_cached(server, FIRST)
        assert partial.exists() and not orphan.exists()
        with serve() as server:
            assert n_cached(server, SECOND) == len(FIRST)
            assert n_cached(server, OTHER) == 0


@pytest.mark.parametrize("turns", [[FIRST], [FIRST, SECOND], [FIRST, OTHER]])
def test_every_turn_is_saved_once_the_disk_has_healed(serve, turns):
    with serve() as server:
        limit_files(server, len(server.log()) + 1000)  # the log is a file too
        n_cached(server, turns[0])
        server.wait_for_log("the disk cache keeps less")
        limit_files(server, resource.RLIM_INFINITY)
        for prompt in turns[1:]:
            n_cached(server, prompt)
    with serve() as server:
        assert [n_cached(server, [*turn, 7]) for turn in turns] == list(map(len, turns))


def test_an_idle_server_tries_again_by_itself(serve, tmp_path):
    lock = tmp_path / "cache" / "lockstep.lock"
    with serve() as server:
        lock.unlink()
        lock.mkdir()
        n_cached(server, FIRST)
        server.wait_for_log("the disk cache keeps less")
        lock.rmdir()
        wait_for(lambda: list(lock.parent.glob("*-0.state")), "the first segment")


@pytest.mark.parametrize("lost", ["*.state", "*-256.state"])
def test_one_turn_writes_again_what_the_folder_has_lost(serve, lost, tmp_path):
    folder = tmp_path / "cache"
    with serve() as server:
        n_cached(server, FIRST)
        wait_for(lambda: all(list(folder.glob(f"*-{at}.state")) for at in (0, 256, 512)), "writes")
        for path in folder.glob(lost):
            path.unlink()
        n_cached(server, SECOND)
    with serve() as server:
        assert n_cached(server, [*SECOND, 7]) == len(SECOND)


@pytest.mark.parametrize("n_others", [8, 16])
def test_one_turn_brings_back_what_the_cap_has_pushed_out(n_others, tmp_path):
    flags = ["-m", model_path("recurrent", tmp_path), "-c", 65536, "-t", 1]
    flags += ["--cache-dir", tmp_path / "cache", "--cache-dir-size", 2]
    with Server(*flags) as server:
        n_cached(server, FIRST * 4)
        for other in range(n_others):
            n_cached(server, [20 + other, *OTHER * 5])
        n_cached(server, FIRST * 4 + OTHER)
    with Server(*flags) as server:
        assert n_cached(server, [*FIRST * 4, *OTHER, 7]) == 4 * len(FIRST) + len(OTHER)
