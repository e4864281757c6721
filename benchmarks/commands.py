"""Every command in a process of its own, with reading and writing."""

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.command_cases import JOBS
from benchmarks.measuring import command, print_table, python

# Runs a command so many times, and notes how long each run and its function took.
_TIMER = """
import json, os, sys, time
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
import limner
from limner.cli import run
runs, words, times = int(sys.argv[1]), sys.argv[2:], []
function = getattr(limner, words[0])
def timed(work, *arguments, **options):
    start, result = time.perf_counter(), work(*arguments, **options)
    times.append(time.perf_counter() - start)
    return result
setattr(limner, words[0], lambda *arguments, **options: timed(function, *arguments, **options))
assert not any(timed(run, words) for _ in range(runs))
json.dump(times, open("times.json", "w"))
"""


def _words(line: str) -> list[str]:
    return line.split() + ["--force"] * (line.split()[0] not in ("suggest", "score", "info"))


def _measured(line: str, runs: int) -> tuple[float, float, list[float]]:
    """The process's seconds and GB; then, for each run, its function's seconds and its own."""
    return *python("-c", _TIMER, runs, *_words(line)), json.loads(Path("times.json").read_text())


def commands() -> None:
    rows, wanted = [], os.environ.get("LIMNER_JOBS", "").split(",")
    for title, job in JOBS.items():
        if not any(word in title for word in wanted):
            continue
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            tiny, cache = _words(job(0.1)), {"LIMNER_CACHE": f"{folder}/cache"}
            slow, compiling = title.startswith("`train"), command(*tiny, **cache)[0]
            small, usual = "" if slow else command(*tiny, **cache)[0], job(1)
            function, again = _measured(usual, 2)[2][2:] if not slow else ("", 0.0)
            seconds, peak = command(*_words(usual))
            large = _measured(job(10), 1)
        rows.append(
            {
                "Command": title,
                "A tenth, compiling": compiling,
                "A tenth": small,
                "Usual": seconds,
                "Starting up": "" if slow else max(seconds - again, 0.0),
                "Its function, warm": function,
                "GB": peak,
                "Tenfold": large[0],
                "Its function": large[2][0],
                "GB, tenfold": large[1],
            }
        )
        print(title, *(f"{value:.3}" for value in list(rows[-1].values())[1:]), file=sys.stderr)
    print_table(rows)


def starting() -> None:
    with tempfile.TemporaryDirectory() as folder:
        demo = ("-m", "limner", "demo", "-o", f"{folder}/out", "--force")
        runs = {"`import numpy`": ("-c", "import numpy"), "`limner --help`": ("-m", "limner", "--help")}
        found = {title: min(python(*words) for _ in range(7)) for title, words in runs.items()}
        for title in ("The first ever `limner demo`", "`limner demo`"):
            found[title] = python(*demo, LIMNER_CACHE=f"{folder}/cache")
    print_table({"": title, "Seconds": seconds, "GB": peak} for title, (seconds, peak) in found.items())


BENCHMARKS = {"starting": starting, "commands": commands}
