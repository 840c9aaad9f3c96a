"""Runs bench/cpu.py on stand-ins that print fixed figures and record how they were called."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "bench/cpu.py"

REPORT = {
    "device_description": "AVX2, 3 threads",
    "prefill_tok_s": 50.0,
    "decode_tok_s": 8.0,
    "embed_tok_s": 30.0,
    "bandwidth_share": 0.9,
    "bandwidth_bytes_s": 20e9,
    "peak_bytes": 3e9,
    "footprint": {"cache_bytes": 0.1e9},
    "load_seconds": 1.5,
}


def peer_test(gen, flash, samples):
    fixed = {"cpu_info": "A processor", "build_commit": "abc"}
    return fixed | {"n_gen": gen, "flash_attn": flash, "samples_ts": samples}


# The setting with the best median differs by phase, and is never the one with the best mean.
PEER_TESTS = [
    peer_test(0, 0, [10, 90, 11]),
    peer_test(16, 0, [5, 5, 1]),
    peer_test(0, 1, [20, 19, 21]),
    peer_test(16, 1, [4, 4, 40]),
]


class CpuBenchmark(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.stand_in("quern-synth", "", then='truncate --size=2GB "$2"')
        self.stand_in("quern", json.dumps(REPORT))
        self.stand_in("llama-bench", json.dumps(PEER_TESTS))

    def stand_in(self, name, output, then=""):
        path = self.folder / name
        lines = ["#!/bin/sh", 'echo "$@" >>"$0.calls"', f"echo '{output}'", then]
        path.write_text("\n".join(lines))
        path.chmod(0o755)

    def calls(self, name):
        return (self.folder / f"{name}.calls").read_text().splitlines()

    def run_script(self, *options):
        fixed = ["--bin", self.folder, "--scratch", self.folder, "--commit", "c", "--threads", "3"]
        command = [sys.executable, SCRIPT, self.folder / "llama-bench", *fixed, *options]
        return subprocess.run(command, capture_output=True, text=True)

    def test_compares_with_the_peers_best_median(self):
        done = self.run_script()
        results = json.loads(done.stdout)["results"]
        self.assertEqual([row["ratio"] for row in results.values()], [2.5, 1.6, 2.5, 1.6, 1.5])
        self.assertEqual([row["peer_flash"] for row in results.values()], [1, 0, 1, 0, 1])
        for line in (
            "oss-decode: 8.0 tok/s against 5.0, 1.60 times; target 1.15 met; 90% of 20.0 GB/s",
            "gemma-prefill: 50.0 tok/s against 20.0, 2.50 times; target 2.8 MISSED",
            "gpt-oss-20b: peak 3.00 GB; bound 2.70 GB MISSED",
        ):
            self.assertIn(line, done.stderr)

    def test_gives_both_engines_the_same_work(self):
        self.run_script("oss-decode", "embed", "--gen", "16", "--runs", "2")
        files = [call.split()[1] for call in self.calls("quern-synth")]
        work = [(0, 16, 0), (512, 0, 1)]
        for file, (prompt, gen, embeds), ours, theirs in zip(
            files, work, self.calls("quern"), self.calls("llama-bench"), strict=True
        ):
            self.assertIn(f"{file} --device cpu", ours)
            self.assertIn(f"--prompt {prompt} --gen {gen} --threads 3 --runs 2", ours)
            self.assertIn(f"{file} -p {prompt} -n {gen} -t 3 -r 2 -embd {embeds}", theirs)
            self.assertFalse(Path(file).parent.exists())

    def test_names_what_is_wrong_with_the_peer(self):
        for output, complaint in (("a table", "did not print JSON"), ("[]", "no embed test")):
            self.stand_in("llama-bench", output)
            done = self.run_script("embed")
            self.assertEqual(done.returncode, 1)
            self.assertIn(complaint, done.stderr)
        (self.folder / "llama-bench").unlink()
        self.assertIn("llama-bench is not a program", self.run_script().stderr)


if __name__ == "__main__":
    unittest.main()
