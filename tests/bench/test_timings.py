"""Runs the scripts that time a corpus and the server on tiny models. QUERN names the program."""

import json
import os
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DECODER = ROOT / "tests/fixtures/models/gemma4-dense"
EMBEDDER = ROOT / "tests/fixtures/encoders/gemma1"
PAINTER = ROOT / "tests/fixtures/pictures/z-image"


def run_script(name, *arguments):
    script = [sys.executable, "-B", ROOT / "bench" / name, os.environ["QUERN"]]
    options = ["--device", "cpu", "--threads", "1"]
    return subprocess.run([*script, *arguments, *options], capture_output=True, text=True)


class Timings(unittest.TestCase):
    def lines_of(self, name, *arguments):
        done = run_script(name, *arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def test_the_same_corpus_goes_to_both_formats(self):
        array, text = self.lines_of("corpus.py", EMBEDDER, "--lines", "20", "--truncate")
        self.assertEqual((array["format"], text["format"]), ("npy", "jsonl"))
        self.assertEqual((array["rows"], text["rows"]), (20, 20))
        self.assertEqual(array["tokens"], text["tokens"])
        self.assertGreater(array["tokens"], 20 * 10)

    def test_a_failure_of_quern_is_passed_on(self):
        done = run_script("corpus.py", ROOT / "no-such-model.gguf", "--lines", "1")
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn("no-such-model.gguf", done.stderr)

    def test_streams_are_timed_over_at_least_the_steps_asked_for(self):
        load = ["--streams", "1,3", "--depth", "8", "--gen", "16", "--runs", "1"]
        lines = self.lines_of("serve.py", DECODER, *load)
        self.assertEqual([(line["streams"], line["depth"]) for line in lines], [(1, 0), (3, 8)])
        for line in lines:
            self.assertGreaterEqual(line["steps"], 16)
            self.assertGreater(line["share_of_bench"], 0)

    def test_pictures_are_timed_alone_and_the_first_size_beside_a_stream(self):
        load = ["--sizes", "64x64,128x128", "--gen", "32", "--runs", "1"]
        lines = self.lines_of("serve_pictures.py", DECODER, PAINTER, *load)
        kinds = [(line["size"], "http_tok_s" in line) for line in lines]
        self.assertEqual(kinds, [("64x64", False), ("64x64", True), ("128x128", False)])
        self.assertGreater(lines[1]["longest_gap_ms"], 0)


if __name__ == "__main__":
    unittest.main()
