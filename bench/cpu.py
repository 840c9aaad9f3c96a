#!/usr/bin/env python3
"""Times quern and llama.cpp on the CPU, on the same files and threads, and writes their ratios."""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import harness


@dataclass(frozen=True)
class Workload:
    model: str  # a preset of quern-synth
    phase: str  # as `quern bench --json` names it
    target: float  # times llama.cpp


# Workloads of one model are adjacent, so that each engine loads it once.
WORKLOADS = {
    "oss-prefill": Workload("gpt-oss-20b", "prefill", 2.3),
    "oss-decode": Workload("gpt-oss-20b", "decode", 1.15),
    "gemma-prefill": Workload("gemma-4-e4b-q4", "prefill", 2.8),
    "gemma-decode": Workload("gemma-4-e4b-q4", "decode", 1.15),
    "embed": Workload("embeddinggemma-q8", "embed", 2.0),
}
PROMPT_TOKENS = {"prefill": 256, "embed": 512}


@dataclass(frozen=True)
class Load:
    """What both engines do with one model. No tokens leave a phase out."""

    path: Path
    prompt: int
    gen: int
    embeds: bool


def load_of(path: Path, phases: set[str], gen: int) -> Load:
    prompt = max(PROMPT_TOKENS.get(phase, 0) for phase in phases)
    return Load(path, prompt, gen if "decode" in phases else 0, "embed" in phases)


def time_quern(load: Load, args: argparse.Namespace) -> harness.Json:
    options = f"--prompt {load.prompt} --gen {load.gen} --threads {args.threads} --runs {args.runs}"
    return harness.bench(load.path, "cpu", options, args)


def time_peer(load: Load, args: argparse.Namespace) -> list[harness.Json]:
    """One test for each phase and each combination of the peer's settings."""
    options = (
        f"-p {load.prompt} -n {load.gen} -t {args.threads} -r {args.runs} -embd {load.embeds:d} "
        f"-ngl 0 -dev none -o json {args.peer_options}"
    )
    text = harness.output_of(args.llama_bench, "-m", load.path, *options.split())
    try:
        tests: list[harness.Json] = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{args.llama_bench} did not print JSON: {error}") from None
    return tests


def best_of_peer(tests: list[harness.Json], phase: str) -> harness.Json:
    rates = [
        {"peer_tok_s": statistics.median(test["samples_ts"]), "peer_flash": test["flash_attn"]}
        for test in tests
        if (test["n_gen"] > 0) == (phase == "decode")
    ]
    if not rates:
        raise ValueError(f"llama-bench reported no {phase} test")
    return max(rates, key=lambda rate: rate["peer_tok_s"])


def compare(workload: Workload, report: harness.Json, tests: list[harness.Json]) -> harness.Json:
    rate = report[f"{workload.phase}_tok_s"]
    peer = best_of_peer(tests, workload.phase)
    row = {"tok_s": rate, **peer, "ratio": rate / peer["peer_tok_s"], "target": workload.target}
    if workload.phase == "decode":
        row["bandwidth_share"] = report["bandwidth_share"]
        row["bandwidth_gb_s"] = report["bandwidth_bytes_s"] / 1e9
    return {name: round(value, 3) for name, value in row.items()}


def costs_of(report: harness.Json, weights_bytes: int) -> harness.Json:
    return {
        "peak_bytes": report["peak_bytes"],
        "bound_bytes": round(1.05 * weights_bytes + report["footprint"]["cache_bytes"] + 0.5e9),
        "load_seconds": round(report["load_seconds"], 2),
    }


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def describe_row(row: harness.Json) -> str:
    text = (
        f"{row['tok_s']:.1f} tok/s against {row['peer_tok_s']:.1f}, {row['ratio']:.2f} times; "
        f"target {row['target']} {verdict(row['ratio'] >= row['target'])}"
    )
    if "bandwidth_share" in row:
        text += f"; {row['bandwidth_share']:.0%} of {row['bandwidth_gb_s']:.1f} GB/s"
    return text


def describe_costs(costs: harness.Json) -> str:
    peak, bound = costs["peak_bytes"], costs["bound_bytes"]
    return (
        f"peak {peak / 1e9:.2f} GB; bound {bound / 1e9:.2f} GB {verdict(peak <= bound)}; "
        f"loaded in {costs['load_seconds']} s"
    )


def file_of(model: str, args: argparse.Namespace) -> contextlib.AbstractContextManager[Path]:
    if args.models:
        return contextlib.nullcontext(args.models / f"{model}.gguf")
    return harness.random_model(model, args)


def measure(keys: list[str], args: argparse.Namespace) -> harness.Json:
    results, models = {}, {}
    for model, group in itertools.groupby(keys, lambda key: WORKLOADS[key].model):
        workloads = {key: WORKLOADS[key] for key in group}
        with file_of(model, args) as path:
            load = load_of(path, {workload.phase for workload in workloads.values()}, args.gen)
            report, tests = time_quern(load, args), time_peer(load, args)
            models[model] = costs_of(report, path.stat().st_size)
        for key, workload in workloads.items():
            results[key] = compare(workload, report, tests)
            print(f"{key}: {describe_row(results[key])}", file=sys.stderr)
        print(f"{model}: {describe_costs(models[model])}", file=sys.stderr)
    return {
        "processor": tests[0]["cpu_info"],
        "device": report["device_description"],
        "peer_commit": args.peer_commit or tests[0]["build_commit"],
        "peer_options": args.peer_options,
        "runs": args.runs,
        "decode_steps": args.gen,
        "results": results,
        "models": models,
    }


def program(text: str) -> Path:
    path = Path(text).absolute()
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return path


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=program, help="llama.cpp's, built for this machine")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=positive, default=5, help="to take the median of")
    parser.add_argument("--gen", type=positive, default=128, help="steps to decode")
    parser.add_argument(
        "--peer-options",
        default="-fa off,on",
        help="for llama-bench; of the values in a list, the fastest counts (default: %(default)s)",
    )
    parser.add_argument("--peer-commit", help="for a llama-bench that does not know its own")
    parser.add_argument("--models", type=Path, help="a folder of PRESET.gguf files to use as given")
    # Not in memory, where each engine needs room for its own copy.
    harness.run(parser, WORKLOADS, measure, scratch=Path("/var/tmp"))


if __name__ == "__main__":
    main()
