#!/usr/bin/env python3
"""Times `quern embed` on a file of short English lines, once for each format of output."""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

SUMMARY = re.compile(r"\[(\d+) rows?, (\d+) tokens in ([\d.]+) s at (\d+) tok/s")


def write_corpus(path: Path, lines: int) -> None:
    words = re.findall(r"[A-Za-z]+", (harness.ROOT / "LICENSE").read_text())
    generator = random.Random(0)
    texts = (" ".join(generator.choices(words, k=generator.randint(10, 70))) for _ in range(lines))
    path.write_text("".join(f"{text}\n" for text in texts))


def time_embedding(command: list[str | Path]) -> harness.Json:
    """Takes quern's own clock, which leaves loading out."""
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
    summary = SUMMARY.search(done.stderr)
    if done.returncode != 0 or summary is None:
        sys.exit(done.stderr or f"quern ended with {done.returncode}")
    rows, tokens, seconds, rate = summary.groups()
    return {"rows": int(rows), "tokens": int(tokens), "seconds": float(seconds), "tok_s": int(rate)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `quern embed`.", allow_abbrev=False
    )
    parser.add_argument("quern", help="the program")
    parser.add_argument("model")
    parser.add_argument("--lines", type=int, default=100_000, help="of 10 to 70 words")
    args, options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder) / "lines.txt"
        write_corpus(corpus, args.lines)
        for suffix in ("npy", "jsonl"):
            files = ("--file", corpus, "--out", Path(folder) / f"vectors.{suffix}")
            figures = time_embedding([args.quern, "embed", args.model, *files, *options])
            print(json.dumps({"format": suffix, **figures}), flush=True)


if __name__ == "__main__":
    main()
