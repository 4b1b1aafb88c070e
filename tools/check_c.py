"""Compiles every C file in the repository with warnings as errors."""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from treadle_core.cbuild import find_compiler
from treadle_core.profiles import EMBEDDED
from treadle_core.program import emulated_program
from treadle_switch.architectures import read_program
from treadle_switch.translate import SOURCE_FILE

ROOT = Path(__file__).parents[1]
FOLDERS = ("core", "controller", "host", "switch", "lab", "examples")
FLAGS = ("-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror")


def main() -> None:
    """Exit with the number of files that failed."""
    files = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*.[ch]")]
    includes = [f"-iquote{folder}" for folder in sorted({path.parent for path in files})]
    sources = [path for path in files if path.suffix == ".c"]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:

        def fails(number: int) -> bool:
            output = ["-c", str(sources[number]), "-o", f"{scratch}/{number}.o"]
            return subprocess.run([*find_compiler(), *FLAGS, *includes, *output]).returncode != 0

        # Some of the switch's headers are compiled only as part of a translated program.
        sources.append(Path(scratch, SOURCE_FILE))
        sources[-1].write_text(
            read_program(emulated_program(EMBEDDED).json).translate()[SOURCE_FILE]
        )
        failures = sum(pool.map(fails, range(len(sources))))
    print(f"C: {len(sources) - failures} of {len(sources)} files compile with no warning")
    sys.exit(min(failures, 1))


if __name__ == "__main__":
    main()
