"""What the scripts that time random models share: their options, the programs and the output."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent

Json = dict[str, Any]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def random_model(model: str, args: argparse.Namespace) -> Iterator[Path]:
    """Writes a preset of quern-synth, which its options may follow, and removes it afterwards."""
    preset, *options = model.split()
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        path = Path(folder) / (preset if "--format" in options else f"{preset}.gguf")
        output_of(args.bin / "quern-synth", preset, path, *options)
        yield path


def bench(path: Path, device: str, options: str, args: argparse.Namespace) -> Json:
    flags = ("--device", device, "--json", *options.split())
    report: Json = json.loads(output_of(args.bin / "quern", "bench", path, *flags))
    return report


def run(
    parser: argparse.ArgumentParser,
    workloads: Collection[str],
    measure: Callable[[list[str], argparse.Namespace], Json],
    scratch: Path,
) -> None:
    """Adds the shared options to a script's own, and writes what it measures."""
    parser.add_argument("keys", nargs="*", help=f"any of {', '.join(workloads)}; all by default")
    parser.add_argument(
        "--bin",
        type=Path,
        default=ROOT / "build/release/bin",
        help="the folder with quern and quern-synth",
    )
    parser.add_argument("--scratch", type=Path, default=scratch, help="holds one model at a time")
    parser.add_argument("--commit", help="what the programs were built from; HEAD by default")
    parser.add_argument("--out", type=Path, help="standard output by default")
    args = parser.parse_intermixed_args()
    if unknown := [key for key in args.keys if key not in workloads]:
        parser.error(f"unknown workload {unknown[0]}; there are {', '.join(workloads)}")
    keys = [key for key in workloads if key in args.keys or not args.keys]
    try:
        commit = args.commit or output_of("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        text = json.dumps({"commit": commit, **measure(keys, args)}, indent=2) + "\n"
        if args.out:
            args.out.write_text(text)
        else:
            sys.stdout.write(text)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"{parser.prog}: {error}")
