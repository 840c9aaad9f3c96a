"""Makes tests/fixtures/media/pictures: small files of every kind, with checksums of the pixels that
transformers loads from them, and its sizes and resized bytes for pictures made by a formula.
"""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import Gemma4ImageProcessor
from transformers.image_transforms import convert_to_rgb
from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size

FIXTURES = Path(__file__).parent.parent / "fixtures" / "media" / "pictures"
RANDOM = np.random.default_rng(0)
WIDTH, HEIGHT = 19, 11
ORIENTATION = 0x112
# PNG's colour types: name, number, channels, depths.
PNG_TYPES = [
    ("grey", 0, 1, (1, 2, 4, 8, 16)),
    ("rgb", 2, 3, (8, 16)),
    ("palette", 3, 1, (1, 2, 4, 8)),
    ("grey-alpha", 4, 2, (8, 16)),
    ("rgba", 6, 4, (8, 16)),
]
BUDGETS = (70, 140, 280, 560, 1120)
SHAPES = [(1, 1), (512, 512), (640, 480), (1920, 1080), (4032, 3024), (4000, 2), (2, 4000)]
SHAPES += [(71, 1), (281, 1), (3, 3359), (960, 672), (480, 336), (144, 1000), (65535, 3)]
# Width, height, budget: shrunk, enlarged, one of each, and with either side or both unchanged.
RESIZES = [(2016, 1512, 280), (1000, 333, 70), (37, 23, 140), (1, 1, 70), (4000, 2, 70)]
RESIZES += [(2, 4000, 280), (768, 770, 280), (770, 768, 280), (768, 768, 280), (640, 480, 1120)]


def noise(mode, size=(WIDTH, HEIGHT)):
    return Image.frombytes(mode, size, RANDOM.bytes(size[0] * size[1] * len(mode)))


def saved(image, kind, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
        options["exif"].endian = "<>"[orientation % 2]
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def loaded(image):
    return convert_to_rgb(ImageOps.exif_transpose(image), return_numpy=True)


def png_chunk(tag, data):
    return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))


def png_file(samples, colour_type, depth, extra=b"", interlaced=False):
    """Pillow writes neither all depths nor interlaced files."""
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
    passes = [*passes, (0, 1, 1, 2)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for x, y, across, down in passes for row in samples[y::down, x::across]]
    shifts = np.arange(depth)[::-1]
    data = b"".join(b"\0" + np.packbits(row[..., None] >> shifts & 1).tobytes() for row in rows)
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, depth, colour_type, 0, 0, interlaced)
    body = png_chunk(b"IHDR", header) + extra + png_chunk(b"IDAT", zlib.compress(data))
    return b"\x89PNG\r\n\x1a\n" + body + png_chunk(b"IEND", b"")


def plain_picture(samples, depth, key=None):
    """What a grey or RGB file means. Pillow clips 16-bit grey, and misses some transparent keys."""
    values = samples >> 8 if depth == 16 else samples * 255 // (2**depth - 1)
    values = np.where((samples == key).all(axis=-1, keepdims=True), 255, values)
    return np.broadcast_to(values, (HEIGHT, WIDTH, 3)).astype(np.uint8)


def pngs():
    for name, number, channels, depths in PNG_TYPES:
        for depth in depths:
            samples = RANDOM.integers(2**depth, size=(HEIGHT, WIDTH, channels))
            plain = name in ("grey", "rgb")
            palette = png_chunk(b"PLTE", RANDOM.bytes(3 << depth)) if name == "palette" else b""
            expected = plain_picture(samples, depth) if (name, depth) == ("grey", 16) else None
            yield f"{name}-{depth}.png", png_file(samples, number, depth, palette), expected
            if plain or palette:
                key = samples[0, 0]
                alphas = key.astype(">u2").tobytes() if plain else RANDOM.bytes(2**depth - 1)
                file = png_file(samples, number, depth, palette + png_chunk(b"tRNS", alphas), True)
                expected = plain_picture(samples, depth, key) if plain else None
                yield f"{name}-{depth}-transparent-interlaced.png", file, expected


def other_files():
    rgb, rgba = noise("RGB"), noise("RGBA")
    for orientation in range(1, 9):
        yield f"orientation-{orientation}.jpg", saved(rgb, "JPEG", orientation)
    yield "progressive.jpg", saved(rgb, "JPEG", progressive=True)
    yield "grey.jpg", saved(noise("L"), "JPEG")
    cmyk = saved(noise("CMYK"), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    yield "cmyk.jpg", cmyk
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    yield "really-png.jpg", saved(noise("RGB", (1, 1)), "PNG")
    yield "4000x2.png", saved(rgb.resize((4000, 2), Image.NEAREST), "PNG")
    turned = saved(noise("RGB", (3, 70)), "PNG", 6)
    yield "orientation-6.png", turned
    start, end = turned.index(b"eXIf") - 4, turned.index(b"IDAT") - 4
    yield "late-exif.png", turned[:start] + turned[end:-12] + turned[start:end] + turned[-12:]
    yield "lossy.webp", saved(rgb, "WEBP")
    yield "lossy-alpha.webp", saved(rgba, "WEBP")
    yield "lossless-alpha-orientation-7.webp", saved(rgba, "WEBP", 7, lossless=True)
    inset = Image.new("RGBA", rgba.size)
    inset.paste(noise("RGB", (8, 4)), (6, 4))
    animation = {"save_all": True, "append_images": [rgba]}
    yield "animated.webp", saved(inset, "WEBP", lossless=True, **animation)
    yield "interlaced.gif", saved(noise("RGB", (17, 19)).quantize(16), "GIF")
    yield "animated-transparent.gif", saved(rgb.quantize(8), "GIF", transparency=3, **animation)


def pattern(width, height):
    """The same as in tests/media/picture_test.cpp."""
    y, x, c = np.ogrid[:height, :width, :3]
    return ((x * x // 7 + y * y // 5 + x * y // 3 + 85 * c) % 256).astype(np.uint8)


def summary(pixels):
    return {"size": pixels.shape[1::-1], "crc32": zlib.crc32(pixels.tobytes())}


def resized(width, height, budget):
    processor = Gemma4ImageProcessor()
    image = torch.from_numpy(pattern(width, height)).permute(2, 0, 1)
    result = processor.aspect_ratio_preserving_resize(image, 16, 9 * budget, 3, processor.resample)
    return {"from": (width, height), "budget": budget, **summary(result.permute(1, 2, 0).numpy())}


def main():
    FIXTURES.mkdir(parents=True, exist_ok=True)
    files = {}
    for name, file, pixels in [*pngs(), *((*entry, None) for entry in other_files())]:
        (FIXTURES / name).write_bytes(file)
        files[name] = summary(loaded(Image.open(FIXTURES / name)) if pixels is None else pixels)
    sizes = [
        [(w, h), budget, get_aspect_ratio_preserving_size(h, w, 16, 9 * budget, 3)[::-1]]
        for w, h in SHAPES
        for budget in BUDGETS
    ]
    expected = {"files": files, "sizes": sizes, "resized": [resized(*case) for case in RESIZES]}
    (FIXTURES / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
