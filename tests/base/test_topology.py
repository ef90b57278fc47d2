"""Cores, their speeds and NUMA nodes, from made-up /sys trees; and placement on this machine."""

import json
import os
import subprocess

import pytest
from support.places import tool

CLOCK = "cpufreq/cpuinfo_max_freq"


def read(*args):
    command = [tool("topology_tool"), *args]
    return json.loads(subprocess.check_output(command, timeout=120))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def write_cores(root, *kinds):
    """Each kind is a count of cores, their hardware threads, and the files of each."""
    first = 0
    for n_cores, n_threads, files in kinds:
        for _ in range(n_cores):
            cpus = range(first, first + n_threads)
            own = files | {"topology/thread_siblings_list": ",".join(map(str, cpus))}
            for cpu in cpus:
                write(root / f"sys/devices/system/cpu/cpu{cpu}", own)
            first += n_threads


def test_intels_efficient_cores_count_half_of_their_clock(tmp_path):
    write_cores(
        tmp_path,
        (2, 2, {CLOCK: 4800000, "cpu_capacity": 1024}),
        (4, 2, {CLOCK: 4500000, "cpu_capacity": 1005}),
        (8, 1, {CLOCK: 3800000, "cpu_capacity": 700}),
        (2, 1, {CLOCK: 2500000, "cpu_capacity": 450}),
    )
    write(tmp_path, {"sys/devices/cpu_atom/cpus": "12-21"})
    found = read(tmp_path, "0-21")
    assert found["cores"] == [100] * 6 + [39] * 8 + [26] * 2
    assert found["cpus"][:23] == [100] * 12 + [39] * 8 + [26] * 2 + [0]
    assert found["useful"] == 14
    assert read(tmp_path, "12-19")["cores"] == [100] * 8
    assert read(tmp_path, "1,3,13")["cores"] == [100, 100, 39]


def test_efficient_cores_are_slow_without_clocks_too(tmp_path):
    write_cores(tmp_path, (2, 2, {}), (4, 1, {}))
    write(tmp_path, {"sys/devices/cpu_atom/cpus": "4-7"})
    assert read(tmp_path, "0-7")["cores"] == [100] * 2 + [50] * 4


@pytest.mark.parametrize(
    ("kinds", "speeds"),
    [
        pytest.param(
            [
                (4, 1, {"cpu_capacity": 414, CLOCK: 1800000}),
                (4, 1, {"cpu_capacity": 1024, CLOCK: 2400000}),
            ],
            [100] * 4 + [40] * 4,
            id="big.LITTLE",
        ),
        pytest.param(
            [
                (4, 2, {"cpu_capacity": 1024, CLOCK: 5100000}),
                (8, 2, {"cpu_capacity": 1024, CLOCK: 3300000}),
            ],
            [100] * 4 + [64] * 8,
            id="compact cores",
        ),
        pytest.param(
            [(8, 2, {CLOCK: 5250000}), (8, 2, {CLOCK: 5750000})], [100] * 16, id="unequal dies"
        ),
        pytest.param([(2, 1, {CLOCK: 3000000}), (2, 1, {})], [100] * 4, id="missing clocks"),
        pytest.param([(2, 1, {CLOCK: 9}), (2, 1, {CLOCK: "<unknown>"})], [100] * 4, id="no number"),
    ],
)
def test_cores_are_listed_by_speed(tmp_path, kinds, speeds):
    write_cores(tmp_path, *kinds)
    found = read(tmp_path, f"0-{sum(n * n_threads for n, n_threads, _ in kinds) - 1}")
    assert (found["cores"], found["useful"]) == (speeds, len(speeds))


def test_without_sys_each_cpu_is_a_core(tmp_path):
    found = read(tmp_path, "0-2,70,1023-5000")
    assert (found["cores"], found["nodes"]) == ([100] * 5, [])


@pytest.mark.parametrize(
    ("cpus", "allowed", "nodes"),
    [("0-15", "0-4", [0, 1, 3]), ("0-1,8", "0-4", [0]), ("0-15", "1-4", [1, 3])],
)
def test_nodes_need_a_usable_cpu_and_usable_memory(tmp_path, cpus, allowed, nodes):
    """Node 2 has no memory, and node 4 has no CPU."""
    lists = ["0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15", ""]
    files = {f"node{node}/cpulist": text for node, text in enumerate(lists)}
    write(tmp_path / "sys/devices/system/node", files | {"has_memory": "0-1,3-4"})
    write(tmp_path, {"proc/self/status": f"Mems_allowed:\t1f\nMems_allowed_list:\t{allowed}"})
    assert read(tmp_path, cpus)["nodes"] == nodes


def test_each_thread_keeps_to_cores_of_its_speed():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    assert read("place")["cpus"] == [cpus[1], cpus[0]]


def test_pages_are_interleaved_unless_the_process_has_a_policy():
    default, interleave = 0, 3
    policies = read("place")["policies"]
    if -1 in policies:
        pytest.skip("this system offers no memory policies")
    assert policies == [interleave, default]
