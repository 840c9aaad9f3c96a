#!/usr/bin/env python3
"""Times streamed decoding over HTTP, beside `quern bench` on the same model."""

import argparse
import contextlib
import itertools
import json
import random
import selectors
import socket
import statistics
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

LOOPBACK = "127.0.0.1"
PATIENCE = 600  # seconds


@contextlib.contextmanager
def serving(quern: str, arguments: Sequence[str]) -> Iterator[int]:
    """Gives the port of a server whose models have loaded, and checks that it ends cleanly."""
    command = [quern, "serve", *arguments, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            if line := server.stdout.readline():
                port = int(line.rpartition(":")[2])
                while server.poll() is None and not is_healthy(port):
                    time.sleep(0.05)
            if not line or server.poll() is not None:
                sys.exit("the server did not start")
            yield port
        finally:
            server.terminate()
    if server.returncode != 0:
        sys.exit(f"the server ended with {server.returncode}")


def fetch(port: int, path: str, body: dict[str, Any] | None = None) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://{LOOPBACK}:{port}{path}", data, headers)
    with direct.open(request, timeout=PATIENCE) as reply:
        return str(reply.read().decode())


def is_healthy(port: int) -> bool:
    try:
        return bool(fetch(port, "/health"))
    except (urllib.error.URLError, ConnectionError):
        return False


@dataclass
class Stream:
    """Only takes down what arrives, and when, so that the client is not what is timed."""

    sent: float
    blocks: list[tuple[float, bytes]] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # of the events that have text
    tokens: int = 0

    def parse(self) -> None:
        pending = b""
        for arrived, block in self.blocks:
            *events, pending = (pending + block).split(b"\n\n")
            for event in events:
                data = event.partition(b"data: ")[2]
                chunk = json.loads(data) if data.startswith(b"{") else {}
                if any(choice["text"] for choice in chunk.get("choices", [])):
                    self.times.append(arrived)
                if usage := chunk.get("usage"):
                    assert usage["prompt_tokens_details"]["cached_tokens"] == 0
                    self.tokens = usage["completion_tokens"]
        if not self.tokens or not self.times:
            sys.exit(f"a stream failed: {b''.join(block for _, block in self.blocks)[-500:]!r}")

    def tokens_between(self, start: float, end: float) -> float:
        # A token that is part of a character, or has no text, has no event of its own.
        return sum(start < at <= end for at in self.times) * self.tokens / len(self.times)


@dataclass(frozen=True)
class Client:
    port: int
    vocabulary: int
    ids: random.Random

    def request(self, prompt_tokens: int, tokens: int) -> bytes:
        body = json.dumps(
            {
                "prompt": self.ids.choices(range(self.vocabulary), k=prompt_tokens),
                "max_tokens": tokens,
                "ignore_eos": True,
                "temperature": 1,
                "top_k": 0,
                "top_p": 1,
                "min_p": 0,
                "stream": True,
                "stream_options": {"include_usage": True},
            }
        )
        return (
            f"POST /v1/completions HTTP/1.1\r\nHost: {LOOPBACK}\r\nConnection: close\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    def run(self, count: int, prompt_tokens: int, tokens: int) -> list[Stream]:
        requests = [self.request(prompt_tokens, tokens) for _ in range(count)]
        connections = [socket.create_connection((LOOPBACK, self.port)) for _ in requests]
        streams = []
        with selectors.DefaultSelector() as selector:
            for connection, request in zip(connections, requests, strict=True):
                streams.append(Stream(sent=time.perf_counter()))
                connection.sendall(request)
                selector.register(connection, selectors.EVENT_READ, (connection, streams[-1]))
            while selector.get_map():
                for key, _ in selector.select(PATIENCE) or sys.exit("the server is silent"):
                    connection, stream = key.data
                    if block := connection.recv(1 << 16):
                        stream.blocks.append((time.perf_counter(), block))
                    else:
                        selector.unregister(connection)
                        connection.close()
        for stream in streams:
            stream.parse()
            if stream.tokens < tokens:
                sys.exit(
                    f"a stream ended after {stream.tokens} of {tokens} tokens: raise --context"
                )
        return streams


class Window:
    """The time in which all streams decode: after the last has begun, until the first ends."""

    def __init__(self, streams: list[Stream]) -> None:
        self.start = max(stream.times[0] for stream in streams)
        self.end = min(stream.times[-1] for stream in streams)
        self.streams = streams
        self.tokens = sum(stream.tokens_between(self.start, self.end) for stream in streams)
        self.steps = round(self.tokens / len(streams))

    def rate(self) -> float:
        return self.tokens / (self.end - self.start)

    def gaps(self, since: float) -> list[float]:
        pairs = (pair for stream in self.streams for pair in itertools.pairwise(stream.times))
        return [later - earlier for earlier, later in pairs if earlier >= since]


def percentile_ms(seconds: Sequence[float], share: float) -> float:
    return round(1000 * sorted(seconds)[min(int(share * len(seconds)), len(seconds) - 1)], 3)


def measure(client: Client, count: int, depth: int, steps: int, runs: int) -> dict[str, Any]:
    # Early streams decode while later ones read their prompts, so they need more tokens than the
    # window has steps. The warm-up finds out how many.
    tokens = steps + 1
    windows: list[Window] = []
    warm = False
    while len(windows) < runs:
        window = Window(client.run(count, depth + 1, tokens))
        if window.steps < steps:
            tokens += steps - window.steps + steps // 16 if window.steps else 2 * tokens
        elif warm:
            windows.append(window)
        warm = True
    streams = [stream for window in windows for stream in window.streams]
    waits = [stream.times[0] - stream.sent for stream in streams]
    gaps = [gap for window in windows for gap in window.gaps(since=window.start)]
    return {
        "streams": count,
        "depth": depth,
        "steps": min(window.steps for window in windows),
        "http_tok_s": round(statistics.median(window.rate() for window in windows), 1),
        "events_per_token": round(
            sum(len(stream.times) for stream in streams) / sum(s.tokens for s in streams), 3
        ),
        "first_token_ms_p50": percentile_ms(waits, 0.5),
        "first_token_ms_p99": percentile_ms(waits, 0.99),
        "gap_ms_p50": percentile_ms(gaps, 0.5),
        "gap_ms_p99": percentile_ms(gaps, 0.99),
        "gap_with_prefill_ms_p99": percentile_ms([g for w in windows for g in w.gaps(0)], 0.99),
    }


def lone_first_token_ms(client: Client, prompt_tokens: int, runs: int) -> float:
    streams = [client.run(1, prompt_tokens, 8)[0] for _ in range(runs + 1)][1:]
    return percentile_ms([stream.times[0] - stream.sent for stream in streams], 0.5)


def json_of(*command: object) -> Any:
    words = [*map(str, command), "--json"]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def vocabulary_of(quern: str, model: str) -> int:
    return int(json_of(quern, "inspect", model, "--device", "cpu")["vocabulary"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other options, such as --deterministic, go to both `serve` and `bench`.",
        allow_abbrev=False,
    )
    parser.add_argument("quern", help="the program")
    parser.add_argument("model")
    parser.add_argument("--streams", default="1,64", help="a line of JSON is printed for each")
    parser.add_argument("--depth", type=int, default=512, help="before each of several streams")
    parser.add_argument("--gen", type=int, default=128, help="the fewest steps to time")
    parser.add_argument("--runs", type=int, default=5, help="after a warm-up")
    parser.add_argument("--no-bench", action="store_true", help="leave `quern bench` out")
    args, shared = parser.parse_known_args()

    counts = [int(count) for count in args.streams.split(",")]
    vocabulary = vocabulary_of(args.quern, args.model)
    results = []
    options = [args.model, "--no-prefix-cache", "--streams", str(max(counts)), *shared]
    with serving(args.quern, options) as port:
        client = Client(port, vocabulary, random.Random(0))
        for count in counts:
            depth = args.depth if count > 1 else 0
            results.append(measure(client, count, depth, args.gen, args.runs))
            if count == 1:
                wait = lone_first_token_ms(client, args.depth + 1, args.runs)
                results[-1]["first_token_after_prompt_ms"] = wait
    # The server has ended by now, so that the two do not share the device's memory.
    for result in results:
        if not args.no_bench:
            load = ["--streams", result["streams"], "--depth", result["depth"], "--prompt", 0]
            timing = ["--gen", args.gen, "--runs", args.runs]
            rate = json_of(args.quern, "bench", args.model, *load, *timing, *shared)["decode_tok_s"]
            result["bench_tok_s"] = round(rate, 1)
            result["share_of_bench"] = round(result["http_tok_s"] / rate, 3)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
