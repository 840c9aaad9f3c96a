#!/usr/bin/env python3
"""Times pictures over HTTP, alone and beside a stream of text from the same server."""

import argparse
import json
import random
import statistics
import sys
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import serve


def picture_seconds(port: int, size: str) -> float:
    start = time.perf_counter()
    try:
        serve.fetch(
            port, "/v1/images/generations", {"prompt": "a water mill at dawn", "size": size}
        )
    except urllib.error.HTTPError as error:
        sys.exit(f"a picture failed: {error.read().decode()}")
    return time.perf_counter() - start


def alone(port: int, size: str, runs: int) -> dict[str, Any]:
    seconds = [picture_seconds(port, size) for _ in range(runs + 1)][1:]
    return {"size": size, "picture_seconds": round(statistics.median(seconds), 3)}


def beside_a_stream(client: serve.Client, size: str, tokens: int, runs: int) -> dict[str, Any]:
    """Streams follow one another for as long as the pictures take."""
    client.run(1, 1, tokens)
    windows: list[serve.Window] = []
    with ThreadPoolExecutor(1) as pool:
        pictures = pool.submit(lambda: [picture_seconds(client.port, size) for _ in range(runs)])
        while not windows or not pictures.done():
            windows.append(serve.Window(client.run(1, 1, tokens)))
    # The last stream outlived the pictures.
    windows = windows[:-1] or windows
    seconds = sum(window.end - window.start for window in windows)
    return {
        "size": size,
        "picture_seconds": round(statistics.median(pictures.result()), 3),
        "http_tok_s": round(sum(window.tokens for window in windows) / seconds, 1),
        "longest_gap_ms": serve.percentile_ms([g for w in windows for g in w.gaps(0)], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `quern serve`.", allow_abbrev=False
    )
    parser.add_argument("quern", help="the program")
    parser.add_argument("model", help="a language model")
    parser.add_argument("picture_model")
    parser.add_argument(
        "--sizes", default="1024x1024,2048x2048", help="the first is also timed beside a stream"
    )
    parser.add_argument("--gen", type=int, default=256, help="the tokens of each stream")
    parser.add_argument("--runs", type=int, default=5, help="after a warm-up")
    args, options = parser.parse_known_args()

    sizes = args.sizes.split(",")
    vocabulary = serve.vocabulary_of(args.quern, args.model)
    models = [args.model, args.picture_model]
    with serve.serving(args.quern, [*models, "--no-prefix-cache", *options]) as port:
        client = serve.Client(port, vocabulary, random.Random(0))
        for size in sizes:
            print(json.dumps(alone(port, size, args.runs)), flush=True)
            if size == sizes[0]:
                print(json.dumps(beside_a_stream(client, size, args.gen, args.runs)), flush=True)


if __name__ == "__main__":
    main()
