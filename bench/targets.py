#!/usr/bin/env python3
"""Times the headline workloads on full-size random models, and writes their figures as JSON."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Workload:
    preset: str
    figure: str  # a key of `quern bench --json`
    options: str


def decode(preset: str, options: str = "") -> Workload:
    return Workload(preset, "decode_tok_s", f"--prompt 0 {options}")


def prefill(preset: str) -> Workload:
    return Workload(preset, "prefill_tok_s", "--prompt 8192 --gen 0")


# Workloads of one preset are adjacent, so that each model is written once.
WORKLOADS = {
    "oss-decode": decode("gpt-oss-20b"),
    "oss-deep-decode": decode("gpt-oss-20b", "--depth 32768"),
    "oss-prefill": prefill("gpt-oss-20b"),
    "oss-64-streams": decode("gpt-oss-20b", "--streams 64 --depth 512"),
    "oss-bf16-decode": decode("gpt-oss-20b-bf16"),
    "oss-120b-decode": decode("gpt-oss-120b"),
    "gemma-decode": decode("gemma-4-e4b-q4"),
    "gemma-prefill": prefill("gemma-4-e4b-q4"),
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def describe_memory(report: dict[str, Any], model: Path) -> str:
    sizes = {
        "peak": report["peak_bytes"],
        "file": model.stat().st_size,
        "cache": report["footprint"]["cache_bytes"],
    }
    return ", ".join(f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items())


def measure(keys: list[str], args: argparse.Namespace) -> dict[str, Any]:
    results = {}
    device = ""
    for preset, group in itertools.groupby(keys, lambda key: WORKLOADS[key].preset):
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            model = Path(folder) / f"{preset}.gguf"
            output_of(args.bin / "quern-synth", preset, model)
            for key in group:
                workload = WORKLOADS[key]
                options = ["--device", args.device, "--json", *workload.options.split()]
                report = json.loads(output_of(args.bin / "quern", "bench", model, *options))
                results[key] = round(report[workload.figure], 1)
                device = report["device_description"]
                print(
                    f"{key}: {results[key]} tok/s; {describe_memory(report, model)};"
                    f" first token after {report['first_token_seconds']:.2f} s",
                    file=sys.stderr,
                )
    return {"device": device, "results": results}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument(
        "--bin",
        type=Path,
        default=ROOT / "build/release/bin",
        help="the folder with quern and quern-synth",
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--scratch", type=Path, default=Path("/dev/shm"), help="holds one model at a time"
    )
    parser.add_argument("--commit", help="what the programs were built from; HEAD by default")
    parser.add_argument("--out", type=Path, help="standard output by default")
    args = parser.parse_args()
    if unknown := [key for key in args.keys if key not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]}; there are {', '.join(WORKLOADS)}")
    return args


def main() -> None:
    args = parse_arguments()
    keys = [key for key in WORKLOADS if key in args.keys or not args.keys]
    try:
        commit = args.commit or output_of("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        text = json.dumps({"commit": commit, **measure(keys, args)}, indent=2) + "\n"
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"targets.py: {error}")
    if args.out:
        args.out.write_text(text)
    else:
        sys.stdout.write(text)


if __name__ == "__main__":
    main()
