#!/usr/bin/env python3
"""Loads a server with clients that also hang up, send bad bodies and overflow the context.

Every answer must equal that of a second server, which took the same request alone and cold. At the
end no job or page may be held, and memory must not have grown.
"""

import argparse
import collections
import http.client
import json
import random
import re
import socket
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "bench"))

from serve import LOOPBACK, PATIENCE, fetch, serving  # noqa: E402

DECODER, EMBEDDER = "gemma4-e", "bert"
CONTEXT = 512
SERVER = [
    str(ROOT / "tests/fixtures/models" / DECODER),
    str(ROOT / "tests/fixtures/encoders" / EMBEDDER),
    *["--deterministic", "--device", "cpu", "--threads", "1", "--context", str(CONTEXT)],
    *["--streams", "32", "--max-body", "1MB"],  # fewer streams than clients
]
WORDS = ["the", "mill", "turns", "slowly", "and", "grain", "becomes", "flour", "é", "石臼"]
BAD_BODIES = [
    (b"", 400),
    (b'{"prompt": "cut', 400),
    (b"\xff\xfe\x00", 400),
    (b"[]", 400),
    (b"[" * 100_000, 400),
    (b'{"prompt": [99999999], "messages": 1, "input": 1}', 400),
    (b'{"prompt": "a", "max_tokens": "many", "max_output_tokens": -1}', 400),
    (b" " * 1_100_000, 413),
]
# What a stream's event adds to the text, and where the whole reply has it.
TEXT_ROUTES = {
    "/v1/completions": (
        lambda event: "".join(choice["text"] for choice in event["choices"]),
        lambda reply: reply["choices"][0]["text"],
    ),
    "/v1/chat/completions": (
        lambda event: "".join(choice["delta"].get("content") or "" for choice in event["choices"]),
        lambda reply: reply["choices"][0]["message"]["content"] or "",
    ),
    "/v1/messages": (
        lambda event: event.get("delta", {}).get("text", ""),
        lambda reply: "".join(block.get("text", "") for block in reply["content"]),
    ),
    "/v1/responses": (
        lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
        lambda reply: "".join(
            part["text"]
            for item in reply["output"]
            if item["type"] == "message"
            for part in item["content"]
        ),
    ),
}


def words(rng, count):
    return " ".join(rng.choices(WORDS, k=count))


def text_request(rng, route, prompt):
    body = {"model": DECODER, "temperature": 1, "seed": rng.randrange(1 << 30)}
    limit = rng.randint(4, 48)
    if route == "/v1/completions":
        # Long enough to need further pages, and so to preempt others.
        return body | {"prompt": prompt, "max_tokens": 4 * limit, "ignore_eos": True, "logprobs": 2}
    if route == "/v1/responses":
        return body | {"input": prompt, "max_output_tokens": limit, "store": False}
    return body | {"messages": [{"role": "user", "content": prompt}], "max_tokens": limit}


def make_cases(rng):
    """Prompts share beginnings of several lengths, so that the cache is reused in part."""
    openings = [words(rng, count) for count in (1, 20, 40, 60)]
    cases = [
        (route, text_request(rng, route, f"{rng.choice(openings)} {words(rng, 6)}"))
        for route in TEXT_ROUTES
        for _ in range(24)
    ]
    for count in range(1, 9):
        cases.append(
            ("/v1/embeddings", {"model": EMBEDDER, "input": [words(rng, 4) for _ in range(count)]})
        )
    return cases


def essence(route, reply):
    """What must not change from one run to another: text, logprobs and vectors."""
    if route == "/v1/embeddings":
        return reply["data"]
    return TEXT_ROUTES[route][1](reply), reply.get("choices")


class Client:
    def __init__(self, port, seed=0, solo=()):
        self.port = port
        self.rng = random.Random(seed)
        self.solo = solo
        self.connection = http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE)

    def post(self, route, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.connection.request("POST", route, data)
        return self.connection.getresponse()

    def expect(self, status, route, body):
        reply = self.post(route, body)
        text = reply.read()
        assert reply.status == status, f"{route} gave {reply.status}, not {status}: {text[:300]}"
        return text

    def answer(self, route, body):
        return essence(route, json.loads(self.expect(200, route, body)))

    def ask(self):
        route, body, expected = self.rng.choice(self.solo)
        assert self.answer(route, body) == expected, f"a wrong answer to {body}"

    def stream(self):
        route, body, expected = self.rng.choice([c for c in self.solo if c[0] in TEXT_ROUTES])
        lines = self.expect(200, route, body | {"stream": True}).split(b"\n")
        events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        text = "".join(map(TEXT_ROUTES[route][0], events))
        assert text == expected[0], f"a wrong stream for {body}"

    def fresh_request(self, length):
        route = self.rng.choice(list(TEXT_ROUTES))
        return route, text_request(self.rng, route, words(self.rng, length))

    def hang_up_while_waiting(self):
        route, body = self.fresh_request(self.rng.randint(1, 60))
        self.connection.request("POST", route, json.dumps(body))
        time.sleep(self.rng.choice([0, 0.001, 0.01, 0.1]))
        self.connection.close()

    def hang_up_in_a_stream(self):
        _, body = self.fresh_request(0)
        endless = {"prompt": words(self.rng, 30), "max_tokens": CONTEXT, "ignore_eos": True}
        with self.post("/v1/completions", body | endless | {"n": 2, "stream": True}) as reply:
            assert reply.status == 200, reply.read()
            reply.read(self.rng.randint(1, 2000))
        self.connection.close()

    def hang_up_in_the_body(self):
        with socket.create_connection((LOOPBACK, self.port)) as raw:
            head = (
                b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
            )
            raw.sendall((head + b" " * 100)[: self.rng.randrange(len(head) + 100)])

    def send_a_bad_body(self):
        body, status = self.rng.choice(BAD_BODIES)
        assert "error" in json.loads(self.expect(status, self.rng.choice(list(TEXT_ROUTES)), body))

    def overflow(self):
        text = self.expect(400, *self.fresh_request(2 * CONTEXT))
        assert str(CONTEXT).encode() in text, text

    def work(self, stop, pause):
        weights = {
            self.ask: 7,
            self.stream: 7,
            self.hang_up_while_waiting: 1,
            self.hang_up_in_a_stream: 2,
            self.hang_up_in_the_body: 1,
            self.send_a_bad_body: 1,
            self.overflow: 1,
        }
        done = collections.Counter()
        try:
            # Pauses end at the same moments for all, so that even a light load comes in crowds.
            while not stop.wait(-time.monotonic() % pause if pause else 0):
                (action,) = self.rng.choices(list(weights), list(weights.values()))
                action()
                done[action.__name__] += 1
        finally:
            stop.set()
        return done


def metrics(port):
    """Each metric, summed over its labels."""
    sums = collections.Counter()
    for line in fetch(port, "/metrics").splitlines():
        if not line.startswith("#"):
            name, value = line.rsplit(" ", 1)
            sums[name.partition("{")[0].removeprefix("quern_")] += float(value)
    return dict(sums)


def load(port, solo, args):
    stop = threading.Event()
    samples = []
    with ThreadPoolExecutor(args.clients) as pool:
        clients = [Client(port, seed, solo) for seed in range(args.clients)]
        futures = [pool.submit(client.work, stop, args.pause) for client in clients]
        try:
            deadline = time.monotonic() + args.seconds
            while time.monotonic() < deadline and not stop.wait(0.23):
                samples.append(metrics(port))
        finally:
            stop.set()
    return sum((future.result() for future in futures), collections.Counter()), samples


def once_idle(port):
    for _ in range(100):
        now = metrics(port)
        held = {name: now[name] for name in ("running", "queued", "cache_used_pages")}
        if not any(held.values()):
            return now
        time.sleep(0.1)
    raise AssertionError(f"still held with no client left: {held}")


def memory_by_quarter(samples):
    size = len(samples) // 4
    quarters = [samples[size * at : size * (at + 1)] for at in range(4)]
    return [round(statistics.median(s["host_memory_bytes"] for s in q) / 1e6, 1) for q in quarters]


def tight_memory(quern):
    """A limit with fewer pages than the streams want. The least depends on the machine."""
    command = [quern, "serve", *SERVER, "--port", "0", "--memory", "1kB"]
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE).stderr
    least = float(re.search(r"needs ([\d.]+) MB", refusal)[1])
    return ["--memory", f"{round(least) + 3}MB"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("quern", help="the program")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument(
        "--pause", type=float, default=0, help="seconds between a client's requests"
    )
    args = parser.parse_args()

    server = [*SERVER, *tight_memory(args.quern)]
    with serving(args.quern, [*server, "--no-prefix-cache"]) as port:
        alone = Client(port)
        solo = [(*case, alone.answer(*case)) for case in make_cases(random.Random(0))]
    assert len({str(answer) for *_, answer in solo}) > 0.9 * len(solo), "the answers are alike"

    with serving(args.quern, server) as port:
        done, samples = load(port, solo, args)
        totals = once_idle(port)
    memory = memory_by_quarter(samples)
    peaks = {
        name: max(s[name] for s in samples) for name in ("running", "queued", "cache_used_pages")
    }
    counts = {name: round(count) for name, count in totals.items() if name.endswith("_total")}
    print(json.dumps({"actions": done, "peaks": peaks, **counts, "memory_mb": memory}, indent=2))
    assert totals["failures_total"] == 0
    assert totals["cancellations_total"] > 0, "no disconnect cancelled a job"
    assert totals["preemptions_total"] > 0, "pages never ran short"
    assert totals["cached_tokens_total"] > 0, "the cache was never reused"
    # The first half fills the cache and the allocator's pools.
    assert memory[3] <= 1.03 * memory[2], f"memory grew: {memory}"


if __name__ == "__main__":
    main()
