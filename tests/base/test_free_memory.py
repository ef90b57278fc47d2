"""Free memory under control groups, read from imitations of /proc and /sys."""

import subprocess

import pytest
from support.places import tool

MIB = 1 << 20
V2 = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"


def v1_mounts(top):
    return (
        f"35 30 0:31 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        f"36 30 0:32 {top} /sys/fs/cgroup/memory rw master:9 - cgroup cgroup rw,memory\n"
        "37 30 0:33 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    )


def v2(group, limit, used=0, cached=0, name="max"):
    return {
        f"{group}/memory.{name}": limit * MIB if limit else "max",
        f"{group}/memory.current": used * MIB,
        f"{group}/memory.stat": f"anon 1\ninactive_file {cached * MIB}\nactive_file {cached * MIB}",
    }


def v1(group, limit, used=0, cached=0):
    return {
        f"memory/{group}/memory.limit_in_bytes": limit * MIB if limit else 9223372036854771712,
        f"memory/{group}/memory.usage_in_bytes": used * MIB,
        f"memory/{group}/memory.stat": f"inactive_file 1\ntotal_inactive_file {cached * MIB}",
    }


CASES = {
    "no groups": ("", "", {}, 8000),
    "no limit": (V2, "0::/a", v2("a", None, 100), 8000),
    "a limit above what is free": (V2, "0::/a", v2("a", 9000), 8000),
    "a container's root": (V2, "0::/", v2(".", 1000, 300), 700),
    "the page cache is free": (V2, "0::/a", v2("a", 1000, 900, cached=250), 600),
    "its own nested group": (V2, "0::/a/b", v2("a", 4000) | v2("a/b", 500, 100), 400),
    "a crowded ancestor": (V2, "0::/a/b/c", v2("a", 4000, 3900) | v2("a/b/c", 500), 100),
    "a sibling does not count": (V2, "0::/a/b", v2("a/c", 10) | v2("a/b", 500), 500),
    "the throttling limit": (V2, "0::/a", v2("a", 900) | v2("a", 600, name="high"), 600),
    "past the limit": (V2, "0::/a", v2("a", 100, 120), 0),
    "v1": (
        v1_mounts("/"),
        "5:cpu,cpuacct:/x\n4:memory:/a/b\n0::/y",
        v1(".", None) | v1("a", 2000, 900, cached=400) | v1("a/b", None) | v1("x", 1),
        1500,
    ),
    "v1, nested in a container": (
        v1_mounts("/docker/1f"),
        "4:memory:/docker/1f/job",
        v1(".", 2000) | v1("job", 300),
        300,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_tightest_limit_counts(case, tmp_path):
    mounts, groups, limits, free_mib = CASES[case]
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()} | {
        "proc/meminfo": f"MemTotal: 16000000 kB\nMemAvailable:    {8000 * 1024} kB",
        "proc/self/mountinfo": "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts,
        "proc/self/cgroup": groups,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert int(subprocess.check_output([tool("free_memory_tool"), tmp_path])) == free_mib * MIB
