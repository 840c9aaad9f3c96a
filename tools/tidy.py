"""Runs clang-tidy on the C++ and CUDA files that have changed, or that include a header that has.

A file has changed unless it is as it was in the base commit, or it has passed before exactly as it
is. The base is where this branch left its upstream. A fresh clone has none, as its last push may
hold any number of commits, so there only the record of passes saves work.
"""

import argparse
import functools
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

FOLDERS = [Path(name) for name in ("src", "tests", "bench", "include", "python", "examples")]
CUDA_FOLDER = Path("src/backends/cuda")
LISTS = [Path(f"environment/{name}.txt") for name in ("build", "cuda", "lint", "test", "vulkan")]
SETTINGS = {Path(".clang-tidy"), Path("tools/tidy.py"), *LISTS}
INCLUDE = re.compile(r'^\s*#\s*include\s+["<]([^">]+)[">]', re.MULTILINE)


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = INCLUDE.findall(file.read_text(encoding="utf-8"))
    candidates = (folder / name for name in names for folder in [file.parent, *FOLDERS])
    return [path for path in candidates if path.is_file()]


def inputs_of(source: Path) -> set[Path]:
    """The project's files that clang-tidy's verdict on `source` depends on."""
    found, pending = set(SETTINGS), [source]
    while pending:
        file = pending.pop()
        if file not in found:
            found.add(file)
            pending += direct_includes(file)
    return found


def git(*arguments: str) -> list[str]:
    """The lines that git prints; none when it fails."""
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.splitlines()


def changed_since_base() -> set[Path] | None:
    """None when there is no base, or nothing differs from it."""
    base = git("merge-base", "HEAD", "@{upstream}") or git("merge-base", "HEAD", "origin/HEAD")
    changed = git("diff", "--name-only", base[0]) if base else []
    if not changed:
        return None
    return {Path(name) for name in changed + git("ls-files", "--others", "--exclude-standard")}


def clang_flags_for_nvcc(command: str, scratch: Path) -> list[str]:
    """Flags with which clang parses the host side of a file that `command` compiles."""
    nvcc, *words = shlex.split(command)
    prefix = Path(nvcc).resolve().parents[1]
    toolkit = next(prefix.glob("targets/*-linux"), prefix) if ".env" in prefix.parts else prefix
    # clang includes this in every CUDA file, but it is part of cuRAND, which may not be installed.
    (scratch / "curand_mtgp32_kernel.h").touch()
    flags = ["-xcuda", "--cuda-host-only", f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_90a"]
    flags += ["-nocudalib", "-Wno-unknown-cuda-version", f"-idirafter{scratch}"]
    flags += [f"-isystem{toolkit}/include/cccl"]
    flags += [word for word in words if word.startswith(("-D", "-I", "-std="))]
    return flags + [f"-isystem{path}" for flag, path in pairwise(words) if flag == "-isystem"]


class Linter:
    def __init__(self, build: Path, cache: Path) -> None:
        self.build = build
        self.cache = cache
        entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
        self.commands: dict[Path, str] = {Path(each["file"]): each["command"] for each in entries}
        cache.mkdir(parents=True, exist_ok=True)

    def record_of(self, source: Path) -> Path:
        """The file that exists once `source` has passed with these inputs, in any checkout."""
        command = self.commands.get(source.absolute(), "").replace(str(Path.cwd()), "")
        digest = hashlib.sha256(command.encode())
        for file in sorted(inputs_of(source)):
            digest.update(bytes(file) + b"\0" + file.read_bytes())
        return self.cache / digest.hexdigest()

    def can_check(self, source: Path) -> bool:
        return source.absolute() in self.commands or CUDA_FOLDER not in source.parents

    def arguments_for(self, source: Path) -> list[str]:
        if source.parts[0] == "examples":  # they are built only against an installation
            standard = "c99" if source.suffix == ".c" else "c++20"
            return [str(source), "--", "-Iinclude", f"-std={standard}"]
        if source.suffix == ".cpp":
            return [str(source), f"-p={self.build}"]
        flags = clang_flags_for_nvcc(self.commands[source.absolute()], self.cache)
        return [str(source), "--", *flags]

    def check(self, source: Path) -> bool:
        record = self.record_of(source)
        command = ["clang-tidy", "--quiet", *self.arguments_for(source)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(f"{source}: FAILED\n{result.stdout}{result.stderr}", flush=True)
            return False
        print(f"{source}: clean", flush=True)
        record.touch()
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--cache", type=Path, required=True, help="where passes are recorded")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--all", action="store_true", help="check unchanged files too")
    options = parser.parse_args()

    linter = Linter(options.build, options.cache)
    files = (file for folder in FOLDERS for file in folder.rglob("*"))
    sources = sorted(file for file in files if file.suffix in {".c", ".cpp", ".cu"})
    chosen = [source for source in sources if linter.can_check(source)]
    if len(chosen) < len(sources):
        print(f"clang-tidy: skipping {CUDA_FOLDER}, which this build does not compile")
    if not options.all:
        changed = changed_since_base()
        chosen = [
            source
            for source in chosen
            if (changed is None or changed & inputs_of(source))
            and not linter.record_of(source).exists()
        ]
    print(f"clang-tidy: checking {len(chosen)} of {len(sources)} files", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(linter.check, chosen))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
