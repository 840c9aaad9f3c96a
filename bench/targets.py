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
    model: str  # a preset of quern-synth, and its options
    figure: str  # a key of `quern bench --json`
    options: str


def decode(model: str, options: str = "") -> Workload:
    return Workload(model, "decode_tok_s", f"--prompt 0 {options}")


def prefill(model: str, options: str = "") -> Workload:
    return Workload(model, "prefill_tok_s", f"--prompt 8192 --gen 0 {options}")


def embed_batch(preset: str) -> Workload:
    return Workload(f"{preset} --format safetensors", "embed_tok_s", "--prompt 512 --streams 64")


def embed_query(preset: str) -> Workload:
    return Workload(f"{preset} --format safetensors", "embed_ms", "--prompt 32 --streams 1")


def picture(figure: str, options: str = "") -> Workload:
    return Workload("z-image --format safetensors", figure, options)


SMALL_CARD = "--memory 10G --context 8192"

# Workloads of one model are adjacent, so that each is written once.
WORKLOADS = {
    "oss-decode": decode("gpt-oss-20b"),
    "oss-deep-decode": decode("gpt-oss-20b", "--depth 32768"),
    "oss-prefill": prefill("gpt-oss-20b"),
    "oss-64-streams": decode("gpt-oss-20b", "--streams 64 --depth 512"),
    "oss-10g-decode": decode("gpt-oss-20b", SMALL_CARD),
    "oss-10g-prefill": prefill("gpt-oss-20b", SMALL_CARD),
    "oss-bf16-decode": decode("gpt-oss-20b-bf16"),
    "oss-120b-decode": decode("gpt-oss-120b"),
    "gemma-decode": decode("gemma-4-e4b-q4"),
    "gemma-prefill": prefill("gemma-4-e4b-q4"),
    "vision-ms": Workload("gemma-4-e4b-q4", "vision_ms", "--vision"),
    "gemma-mlx-decode": decode("gemma-4-e4b-q4 --format mlx --type 4bit"),
    "embed-batch": embed_batch("embeddinggemma-300m"),
    "embed-ms": embed_query("embeddinggemma-300m"),
    "embed2-batch": embed_batch("embeddinggemma-2"),
    "embed2-ms": embed_query("embeddinggemma-2"),
    "image-step-ms": picture("image_step_ms"),
    "vae-ms": picture("vae_ms"),
    "image-seconds": picture("picture_seconds"),
    "image-fp8-step-ms": picture("image_step_ms", "--fp8"),
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def describe_costs(report: dict[str, Any]) -> str:
    sizes = {"peak": report["peak_bytes"]}
    if footprint := report.get("footprint"):
        sizes |= {"weights": footprint["weights_bytes"], "cache": footprint["cache_bytes"]}
    parts = [f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items()]
    if seconds := report.get("first_token_seconds"):
        parts.append(f"first token after {seconds:.2f} s")
    return ", ".join(parts)


def measure(keys: list[str], args: argparse.Namespace) -> dict[str, Any]:
    results = {}
    device = ""
    for model, group in itertools.groupby(keys, lambda key: WORKLOADS[key].model):
        with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
            preset, *synth_options = model.split()
            path = Path(folder) / (preset if "--format" in synth_options else f"{preset}.gguf")
            output_of(args.bin / "quern-synth", preset, path, *synth_options)
            reports = {}  # by options, since one run may give several figures
            for key in group:
                workload = WORKLOADS[key]
                options = ("--device", args.device, "--json", *workload.options.split())
                if options not in reports:
                    reports[options] = output_of(args.bin / "quern", "bench", path, *options)
                report = json.loads(reports[options])
                is_time = key.endswith(("-ms", "-seconds"))
                results[key] = round(report[workload.figure], 3 if is_time else 1)
                device = report["device_description"]
                print(f"{key}: {results[key]}; {describe_costs(report)}", file=sys.stderr)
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
