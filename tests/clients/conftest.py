"""`quern serve` on loopback, and the official clients pointed at it.

QUERN names the program. Trained models come from the Hugging Face cache, or are downloaded.
"""

import os
import platform
import subprocess
import time
import urllib.error
import urllib.request

import anthropic
import openai
import pytest
from served import API_KEY, CHAT, MODELS, PROGRAM, ROOT


def wait_until_serving(url, process):
    deadline = time.monotonic() + 600
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return urllib.request.urlopen(f"{url}/health").close()
        except urllib.error.HTTPError:
            time.sleep(0.2)
    pytest.fail("the server did not come up")


def serve(*arguments, **variables):
    options = ["--port", "0", "--api-key", API_KEY, "--context", "2048", "--deterministic"]
    command = [PROGRAM, "serve", *arguments, *options]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            address = process.stdout.readline().split()[-1]  # "listening on URL"
            wait_until_serving(address, process)
            yield address
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="session")
def url():
    yield from serve(*MODELS)


@pytest.fixture
def f32_url():
    """To compare with f32: GPUs and the best instruction sets round activations to bf16."""
    plain = "AVX2" if platform.machine() == "x86_64" else "NEON"
    yield from serve(CHAT, "--device", "cpu", QUERN_CPU_ISA=plain)


# Both clients hold every reply and event to their own types, which they otherwise do not check.
STRICT = {"api_key": API_KEY, "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(scope="session")
def gpt(url):
    with openai.OpenAI(base_url=f"{url}/v1", **STRICT) as client:
        yield client


@pytest.fixture(scope="session")
def claude(url):
    with anthropic.Anthropic(base_url=url, **STRICT) as client:
        yield client
