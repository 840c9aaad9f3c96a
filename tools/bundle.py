"""bundle.py PREFIX ENVIRONMENT: copies into an installation the libraries that it needs.

A process that loads libquern may hold other versions of the same libraries, as Python does of
OpenSSL and PyTorch of libstdc++. So each copy gets a name of its own. So does each symbol of
libstdc++, since two of those would share some of their state, and crash.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = "lib/quern"
# A process must have a single unwinder.
SYSTEM_LIBRARIES = {"libgcc_s.so.1"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_binary(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def own_name(library: str) -> str:
    return library.replace(".so", "-quern.so", 1)


class Bundler:
    def __init__(self, prefix: Path, environment: Path) -> None:
        self.prefix = prefix
        self.environment = environment
        self.needs: dict[Path, list[str]] = {}  # of each binary, from the environment

    def run(self, tool: str, *arguments: str | Path) -> str:
        return output_of(next(self.environment.glob(f"bin/{tool}")), *arguments)

    def gather(self, binary: Path) -> None:
        needed = set(self.run("patchelf", "--print-needed", binary).split()) - SYSTEM_LIBRARIES
        self.needs[binary] = [name for name in needed if (self.environment / "lib" / name).exists()]
        for name in self.needs[binary]:
            copy = self.prefix / FOLDER / own_name(name)
            if copy not in self.needs:
                self.run(
                    "*-linux-gnu-strip",
                    "--strip-unneeded",
                    "-o",
                    copy,
                    self.environment / "lib" / name,
                )
                self.run("patchelf", "--set-soname", copy.name, copy)
                self.gather(copy)

    def relink(self, binary: Path, renames: Path) -> None:
        for name in self.needs[binary]:
            self.run("patchelf", "--replace-needed", name, own_name(name), binary)
        folders = (os.path.relpath(self.prefix / each, binary.parent) for each in ("lib", FOLDER))
        self.run("patchelf", "--set-rpath", ":".join(f"$ORIGIN/{each}" for each in folders), binary)
        if "libstdc++.so.6" in self.needs[binary] or binary.name == own_name("libstdc++.so.6"):
            self.run("patchelf", "--rename-dynamic-symbols", renames, binary)

    def symbol_renames(self) -> str:
        listing = self.run(
            "*-linux-gnu-nm",
            "--dynamic",
            "--defined-only",
            "--without-symbol-versions",
            self.environment / "lib/libstdc++.so.6",
        )
        names = {name for _, kind, name in map(str.split, listing.splitlines()) if kind != "A"}
        return "".join(f"{name} q{name}\n" for name in sorted(names))

    def add_licences(self) -> None:
        files = {f"lib/{name}" for names in self.needs.values() for name in names}
        for record in self.environment.glob("conda-meta/*.json"):
            package = json.loads(record.read_text(encoding="utf-8"))
            if files.isdisjoint(package["files"]):
                continue
            folder = self.prefix / "share/licenses" / package["name"]
            folder.mkdir(parents=True, exist_ok=True)
            about = "{name} {version}, conda-forge's build {build}".format_map(package)
            (folder / "ABOUT").write_text(f"{about}\nLicence: {package.get('license')}\n")
            texts = Path(package.get("extracted_package_dir") or folder) / "info/licenses"
            if texts.is_dir():
                shutil.copytree(texts, folder, dirs_exist_ok=True)


def main(prefix: Path, environment: Path) -> None:
    bundler = Bundler(prefix, environment)
    ours = [*prefix.glob("bin/quern"), *prefix.glob("lib/libquern*"), *prefix.glob("_core.*")]
    (prefix / FOLDER).mkdir(exist_ok=True)
    for binary in filter(is_binary, ours):
        bundler.gather(binary)
    with tempfile.TemporaryDirectory() as scratch:
        renames = Path(scratch) / "renames"
        renames.write_text(bundler.symbol_renames())
        for binary in bundler.needs:
            bundler.relink(binary, renames)
    bundler.add_licences()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
