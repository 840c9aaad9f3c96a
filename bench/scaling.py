#!/usr/bin/env python3
"""Measures the processor time and memory that an input costs quern, and ten times that input.

The cost of the smallest possible input is taken off both, so that starting and loading do not hide
how the rest grows. It prints a table, and fails if the cost grows over twenty times.
"""

import argparse
import json
import math
import os
import random
import shutil
import struct
import subprocess
import sys
import tempfile
import wave
import zlib
from collections.abc import Callable
from pathlib import Path

from harness import ROOT

FIXTURES = ROOT / "tests/fixtures"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
ON_CPU = ["--device", "cpu", "--threads", "1"]
WORST_RATIO = 20
# Differences below these are noise.
LEAST_SECONDS, LEAST_BYTES = 0.02, 4e6

Arguments = list[str | Path]


def words(count: int) -> str:
    generator = random.Random(0)
    stock = ["".join(generator.choices("etaoinshré", k=1 + n % 9)) for n in range(50_000)]
    return " ".join(generator.choices(stock, k=count))


def text(folder: Path, count: int) -> Arguments:
    (folder / "text").write_text(words(count), encoding="utf-8")
    return ["tokenize", CHAT, "--file", folder / "text"]


def corpus(folder: Path, rows: int) -> Arguments:
    sentence = words(8)
    lines = "".join(f'{row};"{sentence} {row % 10}"\r\n' for row in range(rows))
    (folder / "a.csv").write_text("id;text\r\n" + lines, encoding="utf-16")
    files: Arguments = ["--file", folder / "a.csv", "--out", folder / "a.npy"]
    return ["embed", FIXTURES / "encoders/bert", *files, *ON_CPU]


def picture(folder: Path, count: int) -> Arguments:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    side = math.isqrt(count)
    pixels = (b"\0" + random.Random(0).randbytes(side) * 3) * side
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunks = map(chunk, [header, b"IDAT" + zlib.compress(pixels, 1), b"IEND"])
    (folder / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    model = FIXTURES / "models/gemma4-e"
    return ["run", model, "--image", folder / "a.png", "--image-tokens", "70", "-n", "1", *ON_CPU]


def sound(folder: Path, seconds: int) -> Arguments:
    with wave.open(str(folder / "a.wav"), "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        second = random.Random(0).randbytes(4 * 44100)
        for _ in range(seconds):
            file.writeframes(second)
    return ["inspect", folder / "a.wav", "--dump", folder / "a.npy"]


def tensors(folder: Path, count: int) -> Arguments:
    shutil.copytree(FIXTURES / "models/llama", folder, dirs_exist_ok=True)
    stored = (folder / "model.safetensors").read_bytes()
    size = int.from_bytes(stored[:8], "little")
    header, data = json.loads(stored[8 : 8 + size]), stored[8 + size :]
    for index in range(count):
        offsets = [len(data) + 4 * index, len(data) + 4 * index + 4]
        header[f"extra.{index}"] = {"dtype": "F32", "shape": [1], "data_offsets": offsets}
    encoded = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(
        len(encoded).to_bytes(8, "little") + encoded + data + bytes(4 * count)
    )
    return ["inspect", folder, *ON_CPU]


def schema(folder: Path, count: int) -> Arguments:
    choices = random.Random(0).sample(range(10**12), count)
    (folder / "a.json").write_text(json.dumps({"enum": choices}))
    model = FIXTURES / "models/gemma4-e"
    return ["run", model, "a", "--schema", folder / "a.json", "-n", "1", *ON_CPU]


# What is counted, how to make so many, and a usual number.
INPUTS: list[tuple[str, Callable[[Path, int], Arguments], int]] = [
    ("words to tokenize", text, 500_000),
    ("rows of a table to embed", corpus, 2_000),
    ("pixels in a PNG", picture, 12_000_000),
    ("seconds of stereo sound", sound, 300),
    ("tensors in a file", tensors, 10_000),
    ("choices in a schema", schema, 6_000),
]


def cost(program: Path, arguments: Arguments) -> tuple[float, float]:
    """Seconds and bytes. GNU time starts the program, as a child's peak includes its parent's."""
    timed: Arguments = ["time", "--format", "%U %S %M", program, *arguments]
    with open(os.devnull, "r+b") as nothing:
        result = subprocess.run(timed, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE)
    if result.returncode != 0:
        sys.exit(result.stderr.decode())
    user, system, kibibytes = map(float, result.stderr.split()[-3:])
    return user + system, kibibytes * 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="quern")
    program = parser.parse_args().program
    print(
        "| Input | Seconds | Ten times the input | MB | Ten times the input |\n"
        + "| --- " * 5
        + "|"
    )
    worst = 0.0
    for name, make, usual in INPUTS:
        costs = []
        for count in (1, usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder:
                arguments = make(Path(folder), count)
                costs.append(min(cost(program, arguments) for _ in range(3)))
        seconds, memory = ([each[part] - costs[0][part] for each in costs[1:]] for part in (0, 1))
        worst = max(worst, seconds[1] / max(seconds[0], LEAST_SECONDS))
        worst = max(worst, memory[1] / max(memory[0], LEAST_BYTES))
        cells = [f"{value:.2f}" for value in seconds] + [f"{value / 1e6:.0f}" for value in memory]
        print(f"| {usual:,} {name} | {' | '.join(cells)} |", flush=True)
    return 0 if worst <= WORST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
