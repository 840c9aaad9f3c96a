#!/usr/bin/env python3
"""Times the headline workloads on full-size random models, and writes their figures as JSON."""

import argparse
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import harness


@dataclass(frozen=True)
class Workload:
    model: str  # a preset of quern-synth, and its options
    figure: str  # a key of `quern bench --json`
    options: str
    device: str | None = None  # in place of --device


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
    "image-11g-step-ms": picture("image_step_ms", "--quantize q8 --memory 11G"),
}
WORKLOADS |= {
    f"vulkan-{key}": replace(WORKLOADS[key], device="vulkan")
    for key in ("oss-decode", "oss-prefill", "gemma-decode", "embed-batch", "image-step-ms")
}


def describe_costs(report: harness.Json) -> str:
    sizes = {"peak": report["peak_bytes"]}
    if footprint := report.get("footprint"):
        sizes |= {"weights": footprint["weights_bytes"], "cache": footprint["cache_bytes"]}
    parts = [f"{name} {size / 1e9:.2f} GB" for name, size in sizes.items()]
    if seconds := report.get("first_token_seconds"):
        parts.append(f"first token after {seconds:.2f} s")
    return ", ".join(parts)


def measure(keys: list[str], args: argparse.Namespace) -> harness.Json:
    results = {}
    device = ""
    for model in dict.fromkeys(WORKLOADS[key].model for key in keys):
        with harness.random_model(model, args) as path:
            reports = {}  # one run may give several figures
            for key in (key for key in keys if WORKLOADS[key].model == model):
                workload = WORKLOADS[key]
                run = (workload.device or args.device, workload.options)
                if run not in reports:
                    reports[run] = harness.bench(path, *run, args)
                report = reports[run]
                is_time = key.endswith(("-ms", "-seconds"))
                results[key] = round(report[workload.figure], 3 if is_time else 1)
                device = device or report["device_description"]
                print(f"{key}: {results[key]}; {describe_costs(report)}", file=sys.stderr)
    return {"device": device, "results": results}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    harness.run(parser, WORKLOADS, measure, scratch=Path("/dev/shm"))


if __name__ == "__main__":
    main()
