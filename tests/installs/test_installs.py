"""Each way to install quern, tried as a user would: outside the checkout, with the system's tools.

`./dev installs` fills dist/ first. The git URL is of this checkout's last commit.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
ASK = ROOT / "examples/python/ask.py"

# What it takes to reach the hub and the package indexes, and to compile no file twice.
KEPT = re.compile(
    r"HOME|LANG|LC_.*|HF_.*|PIP_.*|.*_(PROXY|proxy|CA_BUNDLE)|SSL_CERT_.*|XDG_.*|CCACHE_DIR"
)
CLEAN = {name: value for name, value in os.environ.items() if KEPT.fullmatch(name)} | {
    "PATH": "/usr/bin:/bin"
}
PYTHON = os.environ["WHEEL_PYTHON"]


def run(*command, cwd="/", **variables):
    words = list(map(str, command))
    variables = {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        words, cwd=cwd, env=CLEAN | variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def assert_self_contained(folder):
    """Nothing but the C library and its unwinder comes from elsewhere."""
    system = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|gcc_s)\.so|ld-linux")
    binaries = [*folder.glob("bin/*"), *folder.glob("lib/*.so*"), *folder.glob("*.so")]
    assert len(binaries) >= 2
    for binary in binaries:
        for name, path in re.findall(r"(\S+) => (.*?)(?: \(0x|$)", run("ldd", binary), re.M):
            assert system.match(name) or Path(path).resolve().is_relative_to(folder), (binary, name)


def assert_serves_python(environment):
    python = environment / "bin/python"
    assert "Paris" in run(python, ASK, MODEL, QUESTION)
    assert "Paris" in run(environment / "bin/quern", "run", MODEL, QUESTION, "--temp", 0)
    package = next(environment.glob("lib/*/site-packages/quern"))
    assert_self_contained(package)
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()

    torch = run(os.environ["TORCH_PYTHON"], "-c", "import site; print(site.getsitepackages()[0])")
    for first, second in [("torch", "quern"), ("quern", "torch")]:
        program = f"""import ssl, {first}, {second}
print(quern.load({MODEL!r}).chat({QUESTION!r}, 20, 0), torch.ones(3).sum())"""
        said = run(
            os.environ["TORCH_PYTHON"],
            "-c",
            program,
            PYTHONPATH=f"{torch.strip()}:{package.parent}",
        )
        assert "Paris" in said and "tensor(3.)" in said


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    run("tar", "-xf", next(ROOT.glob("dist/*.tar.gz")), "--strip-components=1", cwd=folder)
    return folder


@pytest.fixture
def environment(tmp_path):
    run(PYTHON, "-m", "venv", tmp_path / "venv")
    return tmp_path / "venv"


def test_the_archive_runs_from_anywhere_and_downloads(archive, tmp_path):
    moved = shutil.copytree(archive, tmp_path / "an éléphant's folder", symlinks=True)
    assert_self_contained(moved)
    hub = tmp_path / "hub"
    assert "Paris" in run(
        moved / "bin/quern", "run", MODEL, QUESTION, "--temp", 0, HF_HUB_CACHE=hub
    )
    assert list(hub.glob("models--*"))
    assert "is missing" not in run(moved / "bin/quern", "devices")
    assert "complete " in (moved / "share/bash-completion/completions/quern").read_text()
    assert "LGPL" in (moved / "share/licenses/libsndfile/ABOUT").read_text()


@pytest.mark.skipif(
    not shutil.which("cuobjdump") or "CUDAARCHS" in os.environ,
    reason="it needs cuobjdump, and a package for every GPU",
)
def test_the_archive_has_code_for_every_gpu(archive):
    def code_in(module):
        listing = run(
            shutil.which("cuobjdump"), "--list-elf", "--list-ptx", archive / "lib" / module
        )
        return set(re.findall(r"sm_\w+\.\w+", listing))

    assert code_in("libquern-cuda.so") == {f"sm_{each}.cubin" for each in (80, 86, 89, "90a", 120)}
    assert code_in("libquern-cuda-ptx.so") == {"sm_80.ptx"}


def test_a_c_program_builds_through_pkg_config(archive, tmp_path):
    flags = run(
        "pkg-config", "--cflags", "--libs", "quern", PKG_CONFIG_PATH=archive / "lib/pkgconfig"
    )
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, ROOT / "examples/c/complete.c", *flags.split(), "-o", tmp_path / "complete")
    assert run(tmp_path / "complete", MODEL, "The capital of France is").startswith(" Paris")


def test_a_cpp_program_builds_through_find_package(archive, tmp_path):
    source = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source")
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={archive}", cwd=source)
    run("cmake", "--build", "build", cwd=source)
    assert "Paris" in run(source / "build/ask", MODEL, QUESTION)


def test_a_plain_installation_runs(tmp_path):
    run(shutil.which("cmake"), "--install", ROOT / "build/release", "--prefix", tmp_path)
    assert "Paris" in run(tmp_path / "bin/quern", "run", MODEL, QUESTION, "--temp", 0)
    assert (tmp_path / "lib/cmake/quern/quern-config.cmake").exists()


def test_the_wheel_installs(environment):
    run(environment / "bin/pip", "install", next(ROOT.glob("dist/*.whl")))
    assert_serves_python(environment)


def test_pip_builds_a_git_url_with_no_conda_tool(environment):
    assert not any(
        shutil.which(tool, path=CLEAN["PATH"]) for tool in ("micromamba", "mamba", "conda")
    )
    run(environment / "bin/pip", "install", "--no-cache-dir", f"git+{ROOT.as_uri()}")
    assert_serves_python(environment)
