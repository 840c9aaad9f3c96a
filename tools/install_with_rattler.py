"""Installs conda-forge packages where no conda tool is: install_with_rattler.py PREFIX SPEC..."""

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


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
