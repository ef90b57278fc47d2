"""Decoding and resizing give Pillow's pixels, and a file that cannot be read gets its cause."""

import io
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.pictures import damaged_png, noise, png_chunk, raw_png, saved, word
from support.places import tool

FILTERS = [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS]


@pytest.fixture
def decode(tmp_path):
    """A file's pixels, or the line that says why there are none."""

    def run(file, *resizing):
        (tmp_path / "file").write_bytes(file)
        command = [tool("image_tool"), tmp_path / "file", *map(str, resizing)]
        line, _, pixels = subprocess.check_output(command, timeout=60).partition(b"\n")
        if not pixels:
            return line.decode()
        width, height = map(int, line.split()[1:])
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)

    return run


def by_pillow(file):
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    white = Image.new("RGBA", picture.size, "white")
    return np.asarray(Image.alpha_composite(white, picture).convert("RGB"))


def rows_of(pixels):
    return b"".join(b"\0" + row.tobytes() for row in pixels if row.size)


def deep_png(colour, channels):
    pixels = np.random.default_rng(1).integers(0, 1 << 15, (9, 7, channels)).astype(">u2")
    return raw_png(7, 9, zlib.compress(rows_of(pixels)), depth=16, colour=colour)


def interlaced_png():
    pixels = np.asarray(noise())
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    rows = [rows_of(pixels[y::down, x::right]) for y, x, down, right in [*passes, (1, 0, 2, 1)]]
    return raw_png(37, 23, zlib.compress(b"".join(rows)), interlace=1)


def animated(kind, **options):
    return saved(noise(), kind, save_all=True, append_images=[noise(seed=1)], **options)


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F], tags[0x112] = "A camera", orientation
    return tags.tobytes()


def dark(mode):
    return noise(mode="RGBA").convert("RGB").convert(mode)


FILES = {
    **{f"PNG {mode}": saved(noise(mode=mode)) for mode in ["RGB", "RGBA", "L", "1", "P"]},
    "PNG grey with alpha": saved(noise(mode="RGBA").convert("LA")),
    "PNG of 4 colours": saved(noise().quantize(4), bits=2),
    "PNG palette with alpha": saved(dark("P"), transparency=bytes(range(0, 256, 4))),
    "PNG with a transparent colour": saved(dark("RGB"), transparency=dark("RGB").getpixel((3, 3))),
    "PNG with a transparent grey": saved(dark("L"), transparency=60),
    "PNG of 16 bits": deep_png(2, 3),
    "PNG of 16 bits with alpha": deep_png(6, 4),
    "PNG interlaced": interlaced_png(),
    "PNG animated": animated("PNG"),
    "PNG with a bad profile": saved(noise(), icc_profile=b"not a profile"),
    "PNG without its end": saved(noise())[:-12],
    "PNG with bytes after it": saved(noise()) + b"what a cropping tool left behind",
    "PNG with EXIF last": saved(noise())[:-12] + png_chunk(b"eXIf", exif(6)[6:]),
    **{f"JPEG {mode}": saved(noise(mode=mode), "JPEG") for mode in ["RGB", "L"]},
    "JPEG CMYK": saved(Image.frombytes("CMYK", (37, 23), noise(mode="RGBA").tobytes()), "JPEG"),
    "JPEG 4:4:4": saved(noise(), "JPEG", subsampling=0),
    "JPEG 4:2:2": saved(noise(), "JPEG", subsampling=1),
    "JPEG in RGB": saved(noise(), "JPEG", keep_rgb=True),
    "JPEG progressive": saved(noise(), "JPEG", progressive=True),
    "JPEG with restarts": saved(noise(), "JPEG", restart_marker_blocks=1),
    "JPEG with XMP": saved(noise(), "JPEG", xmp=b"<x/>", exif=exif(8, "<")),
    "JPEG of two pictures": animated("MPO"),
    "WebP lossy": saved(noise(), "WEBP"),
    "WebP lossless": saved(noise(), "WEBP", lossless=True),
    "WebP with alpha": saved(noise(mode="RGBA"), "WEBP"),
    "WebP animated": animated("WEBP"),
    "GIF": saved(noise(), "GIF", interlace=False),
    "GIF interlaced": saved(noise(), "GIF", interlace=True),
    "GIF transparent": saved(dark("P"), "GIF", transparency=dark("P").getpixel((3, 3))),
    "GIF animated": animated("GIF", comment="x" * 600, loop=0),
    **{f"JPEG turned {n}": saved(noise(37, 70), "JPEG", exif=exif(n)) for n in range(10)},
    **{f"{kind} turned": saved(noise(), kind, exif=exif(6, "<")) for kind in ["PNG", "WEBP"]},
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_pillows_pixels(decode, name):
    np.testing.assert_array_equal(decode(FILES[name]), by_pillow(FILES[name]))


def test_deep_grey_is_scaled_where_pillow_clips_it(decode):
    file = deep_png(0, 1)
    assert (decode(file)[..., 0] == np.asarray(Image.open(io.BytesIO(file))) >> 8).all()


def test_a_jpeg_that_lacks_only_its_end_marker_is_whole(decode):
    np.testing.assert_array_equal(decode(FILES["JPEG RGB"][:-2]), by_pillow(FILES["JPEG RGB"]))


@pytest.mark.parametrize(("ink", "level", "ground"), [("black", 0, 255), ("#ccc", 204, 128)])
@pytest.mark.parametrize("kind", ["PNG", "WEBP", "GIF"])
def test_text_on_a_transparent_ground_shows(decode, kind, ink, level, ground):
    picture = word("HELLO", (200, 60), ink, ground=(level, level, level, 0))
    alpha = np.asarray(picture)[..., 3]
    pixels = decode(saved(picture, kind, lossless=True))
    assert (pixels[alpha == 0] == ground).all() and (pixels[alpha == 255] == level).all()


def with_scans(count):
    file = FILES["JPEG progressive"]
    begin = file.index(b"\xff\xda")
    end = file.index(b"\xff\xc4", begin)
    return file[:begin] + file[begin:end] * count + file[end:]


def with_surplus():
    """One pixel, and then compressed bytes without end."""
    return raw_png(1, 1, zlib.compress(bytes(4) + np.random.default_rng(0).bytes(1 << 18), 1))


def half(name):
    return FILES[name][: len(FILES[name]) * 3 // 4]


UNREAD = ", and only PNG, JPEG, WebP and GIF are read"
TOO_LARGE = " pixels, and the limits are 67108864 in all and 32768 on a side"
REFUSALS = [
    (b"", "probe: the file is empty"),
    (b"hello", "probe: the file is in no known format" + UNREAD),
    *[(saved(noise(), k), f"probe: the file is {k}{UNREAD}") for k in ["BMP", "TIFF", "ICO"]],
    (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf", "probe: the file is AVIF" + UNREAD),
    (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "probe: the file is HEIC" + UNREAD),
    (b'\xef\xbb\xbf<?xml version="1.0"?>\r\n<svg/>', "probe: the file is SVG" + UNREAD),
    (half("PNG RGB"), "probe: the PNG file is cut short"),
    (half("WebP lossy"), "probe: the WebP file is cut short"),
    (FILES["JPEG RGB"][:100], "probe: the JPEG file is cut short"),
    (half("JPEG RGB"), "decode: the JPEG file is cut short"),
    (half("JPEG progressive"), "decode: the JPEG file is cut short"),
    (half("GIF"), "decode: the GIF file is cut short"),
    (damaged_png(), "decode: the PNG file is damaged"),
    (with_surplus(), "decode: the PNG file is damaged"),
    (with_scans(70), "decode: the JPEG file has more than the limit of 64 scans"),
    (raw_png(0, 5, b""), "probe: the PNG file has no pixels"),
    (raw_png(8193, 8192, b""), "probe: the image has 8193 x 8192" + TOO_LARGE),
    (raw_png(1, 32769, b""), "probe: the image has 1 x 32769" + TOO_LARGE),
    (
        b"GIF89a" + struct.pack("<HH", 9000, 9000) + FILES["GIF"][10:],
        "probe: the image has 9000 x 9000" + TOO_LARGE,
    ),
]


@pytest.mark.parametrize(("file", "line"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_file_that_cannot_be_read_gets_its_cause(decode, file, line):
    assert decode(file) == line


def test_a_file_past_the_limit_of_bytes_is_not_read(decode):
    line = decode(FILES["PNG RGB"].ljust((32 << 20) + 1))
    assert line == "probe: the file has 33554433 bytes, and the limit is 32 MiB"


@pytest.mark.parametrize("method", range(3))
def test_resizing_gives_pillows_pixels(decode, method):
    rng = np.random.default_rng(method)
    fixed = [(1, 1, 40, 3), (300, 200, 1, 1), (50, 40, 50, 40), (50, 40, 50, 90), (50, 40, 7, 40)]
    for sizes in [*fixed, (3, 400, 20, 30), *rng.integers(1, 200, (12, 4)).tolist()]:
        picture = noise(*sizes[:2])
        expected = np.asarray(picture.resize(sizes[2:], FILTERS[method]))
        np.testing.assert_array_equal(decode(saved(picture), method, *sizes[2:]), expected)
