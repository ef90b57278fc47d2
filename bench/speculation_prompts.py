"""The workloads of speculation.py: a request, how its reply begins, and the tokens to time."""

from typing import NamedTuple

FILE = '''\
import csv
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Item:
    name: str
    price: float
    count: int = 0


class Inventory:
    """Keeps the items of a small shop, by name."""

    def __init__(self, path):
        self.path = Path(path)
        self.items = {}

    def load(self):
        with self.path.open(newline="") as file:
            for row in csv.DictReader(file):
                item = Item(row["name"], float(row["price"]), int(row["count"]))
                self.items[item.name] = item

    def add(self, name, price, count=1):
        if count <= 0:
            raise ValueError(f"cannot add {count} of {name}")
        item = self.items.setdefault(name, Item(name, price))
        item.count += count
        return item

    def sell(self, name, count=1):
        item = self.items.get(name)
        if item is None or item.count < count:
            raise KeyError(f"fewer than {count} of {name} in stock")
        item.count -= count
        return item.price * count

    def total_value(self):
        return sum(item.price * item.count for item in self.items.values())

    def running_low(self, threshold=3):
        return sorted(item.name for item in self.items.values() if item.count < threshold)
'''


class Workload(NamedTuple):
    request: str
    opening: str
    n_tokens: int


WORKLOADS = {
    "prose": Workload(
        "Write a long essay on how the printing press changed life in European towns.", "", 160
    ),
    "new code": Workload(
        "Write a Python module with a least-recently-used cache whose entries expire. Include "
        "docstrings and unit tests.",
        "```python\n",
        160,
    ),
    # A small model left to itself copies the file unchanged, so the opening makes the first edit.
    "rewrite": Workload(
        f"```python\n{FILE}```\n\nRename `count` to `quantity` everywhere in this file, change "
        "nothing else, and print the whole file.",
        "```python\n" + FILE[: FILE.index("count: int")] + "quantity: int = 0\n",
        320,
    ),
}
