"""The models that the tests load, and the command line that they are compared with."""

import subprocess
import sys

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# Random weights.
GEMMA = "tests/fixtures/models/gemma4-e"
MEDIA_EMBEDDER = "tests/fixtures/encoders/gemma2"
PAINTER = "tests/fixtures/pictures/z-image"
PICTURE = "tests/fixtures/models/gemma4-media/wide.png"
CLIP = "tests/fixtures/models/gemma4-media/clip.wav"


def command(*arguments):
    words = [sys.executable, "-m", "quern", *map(str, arguments)]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def on_cpu(*arguments):
    return command(*arguments, "--device", "cpu", "--deterministic")
