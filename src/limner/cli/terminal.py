"""What a command shows: progress bars while it works, then its result."""

import json
import logging
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from limner.core.progress import listening


def silence_libraries() -> None:
    """Keep stderr for limner's own lines: the format libraries also describe a bad file there, at length."""
    own = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # where compiled code writes
    sys.stderr = own
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("nibabel.global").disabled = True
    if not sys.warnoptions:
        warnings.simplefilter("ignore")


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the current stage on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    lock = threading.Lock()

    def update(stage: str, done: float, total: float | None) -> None:
        with lock:
            if not bar.tasks:
                shown.enter_context(bar)
            elif bar.tasks[0].description != stage:
                bar.remove_task(bar.task_ids[0])
            if not bar.tasks:
                bar.add_task(stage, total=total)
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as shown, listening(update):
        yield


def show(facts: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        # JSON has no word for infinity, but this number reads as one.
        print(re.sub(r"\bInfinity\b", "1e999", json.dumps(facts, indent=2)))
    else:
        print("\n".join(_lines(facts)))


def _lines(facts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        if isinstance(value, Mapping):
            yield f"{indent}{name}"
            yield from _lines(value, indent + "  ")
        elif value is not None:
            yield f"{indent}{name.replace('_', ' '):{width}}{_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return (" | " if isinstance(value[0], list) else ", ").join(map(_spelled, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)
