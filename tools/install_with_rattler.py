"""conda-forge without a conda tool: `install PREFIX SPEC...`, or `resolve PLATFORM SPEC...`."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import rattler


async def solve(
    specs: list[str],
    platform: str,
    system: Sequence[rattler.GenericVirtualPackage],
    present: Sequence[rattler.PrefixRecord] = (),
) -> list[rattler.RepoDataRecord]:
    # rattler ignores the platform in conda-forge/PLATFORM::SPEC, so those are solved for apart.
    by_platform = defaultdict(list)
    for spec in specs:
        channel, _, package = spec.rpartition("::")
        by_platform[channel.partition("/")[2] or platform].append(package)
    records = []
    for own_platform, packages in by_platform.items():
        records += await rattler.solve(
            ["conda-forge"],
            packages,
            platforms=[own_platform, "noarch"],
            locked_packages=present,
            virtual_packages=system,
        )
    return records


async def install(prefix: Path, specs: list[str]) -> None:
    present = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    system = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    records = await solve(specs, str(rattler.Platform.current()), system, present)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())
    # The conda tools know an environment by this file.
    (prefix / "conda-meta" / "history").touch()


async def resolve(platform: str, specs: list[str]) -> None:
    system = [("__glibc", "2.28"), ("__linux", "5.4")] if "linux" in platform else [("__osx", "14")]
    records = await solve(
        specs,
        platform,
        [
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
