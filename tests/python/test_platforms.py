"""What ./dev asks conda-forge for on other systems, shown by stand-ins for its tools."""

import os
import subprocess

import pytest


@pytest.mark.parametrize(
    ("system", "wanted", "unwanted"),
    [
        ("Linux x86_64", {"gxx_linux-64", "sysroot_linux-64"}, {"moltenvk", "libvulkan-loader"}),
        ("Linux aarch64", {"gxx_linux-aarch64", "sysroot_linux-aarch64"}, {"clangxx_osx-arm64"}),
        (
            "Darwin arm64",
            {"clangxx_osx-arm64", "moltenvk", "libvulkan-loader"},
            {"gxx_osx-arm64", "patchelf"},
        ),
    ],
)
def test_each_system_gets_its_own_packages(tmp_path, system, wanted, unwanted):
    for name, script in {"uname": f"echo {system}", "micromamba": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    said = subprocess.run(
        ["tools/install", "--prefix", tmp_path / "env", "build", "vulkan", "package"],
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        check=True,
        capture_output=True,
        text=True,
    ).stderr
    names = {word.partition("=")[0] for word in said.split()}
    everywhere = {"cmake", "shaderc", "conda-forge/linux-64::vulkan-memory-allocator"}
    assert names >= wanted | everywhere and not names & (unwanted | {"#"})
