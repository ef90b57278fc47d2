"""Image files as programs save them, made from seeds."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageDraw, ImageFont


def noise(width=37, height=23, mode="RGB", seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 4), dtype=np.uint8)
    if mode == "RGBA":
        pixels[..., :3] //= 2  # dark, so that it is laid on white
        return Image.fromarray(pixels)
    return Image.fromarray(pixels[..., :3]).convert(mode)


def word(text, size=(512, 512), ink="black", ground="white"):
    picture = Image.new("RGBA", size, ground)
    font = ImageFont.load_default(size[0] // 5)
    ImageDraw.Draw(picture).text((size[0] / 2, size[1] / 2), text, ink, font, anchor="mm")
    return picture


def saved(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def to_base64(file):
    return base64.b64encode(file).decode()


def data_url(file, media_type="image/png"):
    return f"data:{media_type};base64,{to_base64(file)}"


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(width, height, stream, depth=8, colour=2, interlace=0, before=b"", after=b""):
    """What Pillow cannot write. `stream` is the compressed rows."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    chunks = [png_chunk(b"IHDR", header), before, png_chunk(b"IDAT", stream), after]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + png_chunk(b"IEND", b"")


def damaged_png(width=37, height=23):
    """Its headers are good, so only decoding shows that it is damaged."""
    return raw_png(width, height, zlib.compress(bytes(width)))
