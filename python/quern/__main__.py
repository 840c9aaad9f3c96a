"""The `quern` command, which hands over to the program inside this package."""

import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).parent / "bin" / "quern"


def main() -> None:
    os.execv(PROGRAM, ["quern", *sys.argv[1:]])


if __name__ == "__main__":
    main()
