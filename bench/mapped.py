"""Decoding with a model's experts left in the file's mapping, as when it is larger than RAM.

The file is in the page cache, so this times the products and not the disk.
"""

import json
import re
import subprocess

from measures import N_DECODED, Figures, Program
from shapes import Shape, tensors_of

MIB = 1 << 20
# Without repacking, which would take a copy of the experts.
PEER_FLAGS = {"ik": [], "llama.cpp": ["--repack", "0"]}
LEAST_MAPPED_SHARE = 0.75
# The first run takes most of the page faults, and the second counts.
LENGTHS = ["-n", f"{3 * N_DECODED},{N_DECODED}"]


def run(program: Program, flags: list[str]) -> subprocess.CompletedProcess[str]:
    command = [*program.bench, *flags, "-p", "0", "-r", "1", "-o", "json"]
    return subprocess.run(command, check=True, capture_output=True, text=True)


def logged_mib(pattern: str, log: str) -> float:
    found = re.search(pattern, log)
    return float(found[1]) if found else 0


def run_lockstep(program: Program, common: list[str], shape: Shape) -> str:
    """Leaves room for the other weights, and for as much page cache, which the plan sets aside."""
    sizes = {tensor.name: tensor.n_bytes / MIB for tensor in tensors_of(shape)}
    experts = sum(size for name, size in sizes.items() if "_exps.weight" in name)
    tables = sum(size for name, size in sizes.items() if "token_embd" in name and not shape.is_tied)
    others = sum(sizes.values()) - experts - tables
    probe = run(program, [*common, "-n", "1", "-v", "-fitt", str(1 << 30)])
    margin = logged_mib(r"(\d+) MiB are free", probe.stderr) - 2.5 * others
    result = run(program, [*common, *LENGTHS, "-v", "-fitt", str(round(margin))])
    mapped = logged_mib(r"mapped weights +([\d.]+)", result.stderr) - tables
    if not LEAST_MAPPED_SHARE * experts <= mapped <= experts + 1:
        raise RuntimeError(f"{mapped:.0f} MiB stayed mapped, and the experts have {experts:.0f}")
    return result.stdout


def decode(program: Program, common: list[str], shape: Shape) -> Figures:
    if shape.n_used_experts == 0 or program.name not in ("lockstep", *PEER_FLAGS):
        return {}
    if program.name == "lockstep":
        text = run_lockstep(program, common, shape)
    else:
        text = run(program, [*common, *LENGTHS, *PEER_FLAGS[program.name]]).stdout
    return {"decode, mapped": json.loads(text[text.index("[\n") :])[-1]["avg_ts"]}
