"""Starts `quern serve` and opens its page in Chromium. See docs/page.md."""

import contextlib
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

playwright = pytest.importorskip("playwright.sync_api")

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {
        "viewport": {"width": 375, "height": 740},
        "device_scale_factor": 2,
        "is_mobile": True,
        "has_touch": True,
    },
}
PATIENCE_MS = 90_000

playwright.expect.set_options(timeout=PATIENCE_MS)


def is_healthy(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health"):
            return True
    except urllib.error.HTTPError:
        return False


@contextlib.contextmanager
def serving(*arguments):
    program = os.environ.get("QUERN", ROOT / "build/release/bin/quern")
    command = [program, "serve", *arguments, "--port", "0", "--device", "cpu", "--context", "2048"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("listening on "), "the server did not start"
            url = line.split()[-1].rstrip("/")
            while not is_healthy(url):
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


@pytest.fixture(scope="session")
def tiny_server():
    """A model that sees and hears, and one that draws. Their weights are random."""
    with serving(FIXTURES / "models/gemma4-e", FIXTURES / "pictures/z-image") as url:
        yield url


@pytest.fixture
def locked_server():
    with serving(FIXTURES / "models/gemma4-e", "--api-key", "sesame") as url:
        yield url


@pytest.fixture(scope="session")
def trained_server():
    home = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"))
    hub = Path(os.environ.get("HF_HUB_CACHE", home / "hub"))
    if not any(hub.glob("models--HuggingFaceTB--SmolLM2-135M-Instruct/snapshots/*/*.safetensors")):
        pytest.skip("needs `quern pull HuggingFaceTB/SmolLM2-135M-Instruct`")
    with serving("HuggingFaceTB/SmolLM2-135M-Instruct") as url:
        yield url


@pytest.fixture(scope="session")
def browser():
    with playwright.sync_playwright() as driver:
        path = shutil.which("chromium") or driver.chromium.executable_path
        if not Path(path).exists():
            pytest.skip("needs chromium on the PATH, or `playwright install chromium`")
        microphone = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        yield driver.chromium.launch(executable_path=path, args=microphone)


@pytest.fixture
def visit(browser, request):
    """Opens a page. The test fails if that throws, breaks its policy or asks anything elsewhere."""
    pages = []
    faults = []

    def refuse(route):
        faults.append(f"asked for {route.request.url}")
        route.abort()

    def read_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def open_page(url, screen="desktop", **options):
        permissions = ["clipboard-read", "clipboard-write"]
        page = browser.new_page(permissions=permissions, **SCREENS[screen], **options)
        pages.append(page)
        page.set_default_timeout(PATIENCE_MS)
        page.route(lambda address: not address.startswith(f"{url}/"), refuse)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", read_console)
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        if folder := os.environ.get("QUERN_SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{request.node.name}.png", animations="disabled")
        page.close()
    assert faults == []
