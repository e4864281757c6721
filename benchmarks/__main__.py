"""Run benchmarks beside their peers, and write their tables into docs/benchmarks.md."""

import argparse
import io
import os
import platform
import re
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks import (
    aortas,
    cohorts,
    commands,
    contours,
    coronaries,
    files,
    learning,
    motion,
    poses,
    real_lesions,
    real_vessels,
    regions,
    slices,
    vessels,
    viewer,
)
from benchmarks.data import DATA
from limner.core.threads import thread_count

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
#: Each method's module lists its own.
BENCHMARKS = {
    **real_vessels.BENCHMARKS,
    **real_lesions.BENCHMARKS,
    **vessels.BENCHMARKS,
    **aortas.BENCHMARKS,
    **coronaries.BENCHMARKS,
    **poses.BENCHMARKS,
    **regions.BENCHMARKS,
    **contours.BENCHMARKS,
    **slices.BENCHMARKS,
    **learning.BENCHMARKS,
    **motion.BENCHMARKS,
    **files.BENCHMARKS,
    **cohorts.BENCHMARKS,
    **viewer.BENCHMARKS,
    **commands.BENCHMARKS,
}


def _publish(name: str, tables: str) -> None:
    opening = f"<!-- {name} -->\n"
    before, rest = PAGE.read_text(encoding="utf-8").split(opening)
    PAGE.write_text(f"{before}{opening}\n{tables}{rest[rest.index('<!-- end -->') :]}", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    if not DATA.is_dir():
        parser.error(f"no data in {DATA}: set LIMNER_DATA")
    os.environ.setdefault("ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS", str(thread_count()))
    print(f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}")
    for name in names:
        print(f"\n## {name}\n", flush=True)
        with redirect_stdout(io.StringIO()) as printed:
            BENCHMARKS[name]()
        tables = "".join(re.findall(r"(?m)(?:^\|.*\n)+\n", printed.getvalue()))  # peers print too
        print(tables, end="", flush=True)
        if not os.environ.get("LIMNER_JOBS"):
            _publish(name, tables)


if __name__ == "__main__":
    main()
