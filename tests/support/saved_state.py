"""Saved state as docs/reference/saved-state.md describes it, written without the product's code."""

import ctypes
import ctypes.util
import struct
from dataclasses import dataclass

SEGMENT, CHECKPOINT, CONVERSATION, END = 1, 2, 3, 4
BLOCK = 256
_HEADER = struct.Struct("<8sII16s16s16s16sQQQQQ")


class _Hash128(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


_xxhash = ctypes.CDLL(ctypes.util.find_library("xxhash"))
_xxhash.XXH3_64bits.restype = ctypes.c_uint64
_xxhash.XXH3_128bits.restype = _Hash128


def h64(data):
    return _xxhash.XXH3_64bits(data, ctypes.c_size_t(len(data)))


def h128(data):
    return bytes(_xxhash.XXH3_128bits(data, ctypes.c_size_t(len(data))))


def pack_tokens(tokens):
    return struct.pack(f"<{len(tokens)}I", *tokens)


def prefix_hash(tokens):
    prefix = bytes(16)
    for begin in range(0, len(tokens), BLOCK):
        prefix = h128(prefix + h128(pack_tokens(tokens[begin : begin + BLOCK])))
    return prefix


@dataclass
class Record:
    version: int
    kind: int
    model: bytes
    format: bytes
    drafter: bytes
    prefix: bytes
    begin: int
    end: int
    tokens: list
    payload: bytes

    def encode(self):
        tokens = pack_tokens(self.tokens)
        keys = (self.model, self.format, self.drafter, self.prefix)
        counts = (self.begin, self.end, len(self.payload), h64(tokens), h64(self.payload))
        header = _HEADER.pack(b"LOCKSTEP", self.version, self.kind, *keys, *counts)
        return header + struct.pack("<Q", h64(header)) + tokens + self.payload

    def file_name(self):
        name = h128(h128(self.encode()[:104]) + h128(pack_tokens(self.tokens)))
        return f"{name.hex()}-{self.begin}.state"


def read_records(data):
    """Asserts that each record, checksums included, is exactly as documented."""
    records = []
    while data:
        _, *fields, n_bytes, _, _ = _HEADER.unpack_from(data)
        kind, end = fields[1], fields[-1]
        n_tokens = (end - 1) % BLOCK + 1 if kind in (SEGMENT, CHECKPOINT) else end
        tokens = list(struct.unpack_from(f"<{n_tokens}I", data, 128))
        size = 128 + 4 * n_tokens + n_bytes
        records.append(Record(*fields, tokens, data[size - n_bytes : size]))
        assert records[-1].encode() == data[:size]
        data = data[size:]
    return records


def _string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    if isinstance(value, list):
        return struct.pack("<Q", len(value)) + b"".join(map(_value, value))
    if isinstance(value, str):
        return _string(value)
    return struct.pack("<f" if isinstance(value, float) else "<q", value)


def _xor(hashes):
    total = 0
    for part in hashes:
        total ^= int.from_bytes(part, "little")
    return total.to_bytes(16, "little")


def model_key(gguf_path):
    from gguf import GGUFReader

    reader = GGUFReader(gguf_path)
    family = reader.fields["general.architecture"].contents()
    parts = [
        _string(name) + _value(field.contents())
        for name, field in reader.fields.items()
        if name == "general.architecture" or name.startswith(f"{family}.")
    ]
    for tensor in reader.tensors:
        dims = [*tensor.shape.tolist(), 1, 1, 1][:4]
        rows = tensor.data.reshape(dims[1] * dims[2] * dims[3], -1)
        digest = _xor(
            h128(struct.pack("<Q", i) + h128(row.tobytes())) for i, row in enumerate(rows)
        )
        parts.append(_string(tensor.name) + struct.pack("<5Q", tensor.tensor_type, *dims) + digest)
    return _xor(map(h128, parts))
