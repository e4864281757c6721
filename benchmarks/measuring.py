"""Clocks and tables."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

# Run from a small process of its own, because a child's peak memory starts at its parent's.
_METER = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def timed[Result](work: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    start = time.perf_counter()
    result = work(*arguments, **options)
    return result, time.perf_counter() - start


def fastest[Result](work: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    """The best of three runs; or of one, when that takes so long that warming up is no part of it."""
    runs = [timed(work, *arguments, **options)]
    while len(runs) < 3 and (runs[-1][1] < 3 or work.__module__.startswith("limner")):
        runs.append(timed(work, *arguments, **options))
    return min(runs, key=lambda run: run[1])


def command(*arguments: object, **environment: str) -> tuple[float, float]:
    """The seconds and peak GB of one ``limner`` command in a new process."""
    return python("-m", "limner", *arguments, **environment)


def python(*arguments: object, **environment: str) -> tuple[float, float]:
    line = [sys.executable, "-c", _METER, sys.executable, *map(str, arguments)]
    seconds, peak = map(float, subprocess.check_output(line, env=os.environ | environment).split())
    return seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)


def _capital(text: str) -> str:
    return text if text.startswith(("limner", "greedy", "px")) else text[:1].upper() + text[1:]


def print_table(rows: Iterable[Mapping[str, object]]) -> None:
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_cell(row.get(name, "")) for name in names] for row in rows]
    for first, *rest in (map(_capital, names), ["---"] * len(names), *cells):
        print(f"| {' | '.join([_capital(first), *rest])} |")
    print(flush=True)
