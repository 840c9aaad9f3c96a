"""pip's way in: it installs the compiler and libraries in .env, and calls scikit-build-core."""

import os
import subprocess
import sys
from pathlib import Path

from scikit_build_core import build

ROOT = Path(__file__).resolve().parent.parent

Settings = dict[str, str | list[str]]

build_sdist = build.build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel


def prepend_to_path(folder: Path) -> None:
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    if sys.platform != "linux":
        sys.exit("quern's wheel is for Linux, and WSL2. On macOS, build a checkout with ./dev")
    preset = os.environ.get("QUERN_PRESET", "wheel")
    prepend_to_path(Path(sys.executable).parent)  # for a python3 that has py-rattler
    options = subprocess.run(
        [ROOT / "tools/prepare", preset], check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()
    prepend_to_path(ROOT / ".env/bin")
    os.environ["CMAKE_EXECUTABLE"] = str(ROOT / ".env/bin/cmake")
    settings: Settings = {
        "build-dir": str(ROOT / "build" / preset),
        "cmake.toolchain-file": str(ROOT / "cmake/environment.cmake"),
        # As definitions, since a list of arguments would be split at the architectures' semicolons.
        **dict(option.replace("-D", "cmake.define.", 1).split("=", 1) for option in options),
    }
    return str(
        build.build_wheel(wheel_directory, settings | (config_settings or {}), metadata_directory)
    )
