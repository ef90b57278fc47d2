"""Lengthens a saved slot, so that a benchmark gets a deep context without computing it.

A program computes a short conversation and saves it. The long one repeats its tokens, and with them
its keys and values. Recurrent state and sliding windows move to the new end as they are. So every
program attends to keys of its own making, in the same order, and does the work of the full depth.
"""

import ctypes
import ctypes.util
import json
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

BLOCK_TOKENS = 256  # of lockstep's files; both lengths are multiples of it
SEGMENT, CHECKPOINT, CONVERSATION, END = 1, 2, 3, 4


def repeated(items: bytes, n_old: int, n_new: int) -> bytes:
    return (items * -(-n_new // n_old))[: len(items) // n_old * n_new]


class Rewriter:
    """Reads a file from its start, and collects the new one."""

    def __init__(self, path: Path, n_old: int, n_new: int) -> None:
        self.data, self.offset = path.read_bytes(), 0
        self.n_old, self.n_new = n_old, n_new
        self.parts: list[bytes] = []

    @property
    def is_done(self) -> bool:
        return self.offset == len(self.data)

    def peek(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from(f"<{layout}", self.data, self.offset)

    def take(self, n_bytes: int) -> bytes:
        if self.offset + n_bytes > len(self.data):
            raise ValueError("the slot's format is not the expected one")
        self.offset += n_bytes
        return self.data[self.offset - n_bytes : self.offset]

    def copy(self, layout: str) -> tuple[int, ...]:
        numbers = self.peek(layout)
        self.parts.append(self.take(struct.calcsize(f"<{layout}")))
        return numbers

    def copy_until(self, marker: bytes | None) -> None:
        """Or to the end, if it never comes."""
        found = -1 if marker is None else self.data.find(marker, self.offset)
        self.parts.append(self.take((len(self.data) if found < 0 else found) - self.offset))

    def raise_count(self) -> int:
        """Of tokens, or a position. Returns the old one."""
        (count,) = struct.unpack("<i", self.take(4))
        self.parts.append(struct.pack("<i", count + self.n_new - self.n_old))
        return int(count)

    def repeat(self, item_bytes: int) -> None:
        self.parts.append(repeated(self.take(self.n_old * item_bytes), self.n_old, self.n_new))

    def cells(self, n_words: int) -> int:
        """A peer's list of cells, each of which starts with its position. Returns the old count."""
        (n_cells,) = struct.unpack("<I", self.take(4))
        old = np.frombuffer(self.take(4 * n_cells * n_words), "<i4").reshape(n_cells, n_words)
        if n_cells == self.n_old:
            new, positions = np.resize(old, (self.n_new, n_words)), np.arange(self.n_new)
        else:
            new, positions = old.copy(), old[:, 0] + self.n_new - self.n_old
        new[:, (old == old[:, :1]).all(axis=0)] = positions[:, None]
        self.parts += [struct.pack("<I", len(new)), new.tobytes()]
        return int(n_cells)

    def layers(self, n_layers: int, n_cells: int) -> None:
        """A peer's keys or values: for each layer a type, a row's size, and the rows."""
        for _ in range(n_layers):
            _, row_bytes = self.copy("iQ")
            if n_cells == self.n_old:
                self.repeat(row_bytes)
            else:
                self.parts.append(self.take(n_cells * row_bytes))


def llama_cpp_cache(file: Rewriter) -> None:
    _, _, position, _, _, second = file.peek("6i")
    file.copy("I")
    # A cell has three more words on models with M-RoPE or n-grams.
    n_cells = file.cells(3 if second == position + 1 else 6)
    _, n_layers, _, _ = file.copy("4I")
    file.layers(n_layers, n_cells)
    if not file.is_done:  # latents and indexes have no values
        file.layers(n_layers, n_cells)


def llama_cpp(file: Rewriter, _old: Path, _new: Path) -> None:
    file.copy("2I")
    n_words = file.raise_count()
    file.copy("2i")
    file.raise_count()
    file.repeat(4)
    file.copy(f"{n_words - file.n_old - 3}I")
    while not file.is_done:
        if file.peek("4I")[3] == 1:  # a cell's number of sequences, which recurrent state omits
            llama_cpp_cache(file)
        else:
            file.copy("I")
            file.raise_count()
            file.copy_until(struct.pack("<4I", 1, file.n_old, 0, 1))


def ik(file: Rewriter, old: Path, new: Path) -> None:
    file.copy("2I")
    file.raise_count()
    file.repeat(4)
    n_cells = file.cells(2)
    value_layout, n_layers = file.copy("2I")
    file.layers(n_layers, n_cells)
    if value_layout == 0:
        file.layers(n_layers, n_cells)
    file.copy_until(None)
    listed = json.loads(Path(f"{old}.tokens.json").read_text())
    listed["tokens"] = np.resize(listed["tokens"], file.n_new).tolist()
    Path(f"{new}.tokens.json").write_text(json.dumps(listed))


class Hash128(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


class Records:
    """Writes lockstep's records, as docs/reference/saved-state.md describes them."""

    def __init__(self, first_header: bytes, tokens: bytes) -> None:
        self.library = ctypes.CDLL(ctypes.util.find_library("xxhash"))
        self.library.XXH3_64bits.restype = ctypes.c_uint64
        self.library.XXH3_128bits.restype = Hash128
        self.version, self.keys, self.tokens = first_header[:12], first_header[16:64], tokens
        self.prefixes = [bytes(16)]
        for begin in range(0, len(tokens), 4 * BLOCK_TOKENS):
            block = self.h128(tokens[begin : begin + 4 * BLOCK_TOKENS])
            self.prefixes.append(self.h128(self.prefixes[-1] + block))

    def h64(self, data: bytes) -> bytes:
        return struct.pack("<Q", self.library.XXH3_64bits(data, ctypes.c_size_t(len(data))))

    def h128(self, data: bytes) -> bytes:
        return bytes(self.library.XXH3_128bits(data, ctypes.c_size_t(len(data))))

    def make(self, kind: int, begin: int, end: int, payload: bytes = b"") -> bytes:
        block = (end - 1) // BLOCK_TOKENS if kind in (SEGMENT, CHECKPOINT) else 0
        listed = self.tokens[4 * BLOCK_TOKENS * block : 4 * end]
        header = self.version + struct.pack("<I", kind) + self.keys + self.prefixes[block]
        header += struct.pack("<3Q", begin, end, len(payload))
        header += self.h64(listed) + self.h64(payload)
        return header + self.h64(header) + listed + payload


def lockstep(file: Rewriter, _old: Path, _new: Path) -> None:
    n_old, n_new = file.n_old, file.n_new
    records = Records(file.take(128), repeated(file.take(4 * n_old), n_old, n_new))
    entries, checkpoints = b"", []
    while not file.is_done:
        kind, _, end, n_bytes = struct.unpack_from("<12xI64x3Q", file.take(128))
        file.take(0 if kind == END else 4 * ((end - 1) % BLOCK_TOKENS + 1))
        payload = file.take(n_bytes)
        if kind == SEGMENT:
            entries += payload
        elif kind == CHECKPOINT and end == n_old:
            checkpoints.append(records.make(CHECKPOINT, n_new, n_new, payload))
    file.parts.append(records.make(CONVERSATION, 0, n_new))
    entry_bytes = len(entries) // n_old
    for begin in range(0, n_new, BLOCK_TOKENS):
        payload = entries[begin % n_old * entry_bytes :][: BLOCK_TOKENS * entry_bytes]
        file.parts.append(records.make(SEGMENT, begin, begin + BLOCK_TOKENS, payload))
    file.parts += [*checkpoints, records.make(END, 0, 0)]


FORMATS: dict[str, Callable[[Rewriter, Path, Path], None]] = {
    "lockstep": lockstep,
    "llama.cpp": llama_cpp,
    "ik": ik,
}


def lengthen(saved_as: str, old: Path, n_old: int, new: Path, n_new: int) -> None:
    """The old conversation must be longer than any sliding window."""
    file = Rewriter(old, n_old, n_new)
    FORMATS[saved_as](file, old, new)
    with new.open("wb") as output:
        output.writelines(file.parts)
