"""conda-forge without a conda tool: `install PREFIX SPEC...`, or `resolve PLATFORM SPEC...`."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    present = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        locked_packages=present,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
    # The conda tools know an environment by this file.
    (prefix / "conda-meta" / "history").touch()


async def resolve(platform: str, specs: list[str]) -> None:
    system = [("__glibc", "2.28"), ("__linux", "5.4")] if "linux" in platform else [("__osx", "14")]
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        platforms=[platform, "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in [*system, ("__unix", "0")]
        ],
    )
    print(f"{platform}: {len(records)} packages")


if __name__ == "__main__":
    verb, target, *wanted = sys.argv[1:]
    asyncio.run(resolve(target, wanted) if verb == "resolve" else install(Path(target), wanted))
