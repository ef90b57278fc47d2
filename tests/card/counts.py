"""Sums up the card's trace."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Counts:
    totals: Counter = field(default_factory=Counter)
    kernels: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)  # fallbacks, invalid launches and hazards
    cells: dict = field(default_factory=dict)  # by head width: the most that a row attended over
    peak_bytes: int = 0

    def __getitem__(self, name):
        return self.totals[name]

    def add(self, line):
        totals = self.totals
        match line.split():
            case ["graph", kind, _, n_launches]:
                totals.update({"graphs": 1, kind: 1, "launches": int(n_launches)})
            case ["kernel", name, count]:
                totals["kernels"] += int(count)
                self.kernels[name] += int(count)
            case ["launch", name]:
                totals.update(["launches", "kernels"])
                self.kernels[name] += 1
            case [("up" | "down") as way, n_bytes, memory]:
                totals.update({f"copies {way}": 1, f"bytes {way}": int(n_bytes)})
                totals.update({f"{memory} copies": 1, f"{memory} bytes": int(n_bytes)})
            case ["move", n_bytes]:
                totals.update({"launches": 1, "moves": 1, "bytes moved": int(n_bytes)})
            case ["logits", model, n_rows]:
                totals.update({f"{model} passes": 1, f"{model} rows": int(n_rows)})
            case ["attention", width, _, n_cells]:
                self.cells[int(width)] = max(self.cells.get(int(width), 0), int(n_cells))
            case ["memory", n_bytes]:
                self.peak_bytes = max(self.peak_bytes, int(n_bytes))
            case ["pinned", n_bytes]:
                totals["bytes pinned"] += int(n_bytes)
            case ["fallback" | "invalid" | "hazard", *_]:
                self.faults[line] += 1
            case [event, *_]:
                totals[{"wait": "waits", "host": "host graphs"}.get(event, event)] += 1


def count(lines):
    counts = Counts()
    for line in lines:
        counts.add(line)
    return counts


def rounds(lines):
    """The lines from each graph with the target's logits up to the next. What comes before the
    first and after the last is left out, and so is the first, which may end a prompt."""
    starts, graph = [], 0
    for index, line in enumerate(lines):
        graph = index if line.startswith("graph") else graph
        if line.startswith("logits target"):
            starts.append(graph)
    return [lines[begin:end] for begin, end in zip(starts[1:], starts[2:], strict=False)]
