"""The command line: run one command, and show its progress, its result or its mistake."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from limner.cli.hosts import batch, view
from limner.cli.lean import skip_optional_imports
from limner.cli.terminal import progress_bars, show, silence_libraries
from limner.commands import COMMANDS, parser
from limner.core.errors import InputError, notices
from limner.workflows.outcome import Outcome


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())


def _say(message: str) -> None:
    # A file's name or a DICOM tag may hold line breaks or a terminal's escape codes.
    print("limner:", "".join(c if c.isprintable() else " " for c in message), file=sys.stderr)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status: 2, after one line on stderr, for a user's mistake."""
    if list(arguments) == ["--version"]:
        from importlib.metadata import version

        print("limner", version("limner"))
        return 0
    handler = _ToStderr()
    notices.addHandler(handler)
    try:
        with progress_bars():
            app = parser([*COMMANDS, batch, view])
            outcome = app(list(arguments) or ["--help"], prog_name="limner", standalone_mode=False)
        if not isinstance(outcome, Outcome):
            return int(outcome or 0)
        if outcome.facts:
            show(outcome.facts, outcome.as_json)
        return outcome.status
    except InputError as error:
        _say(str(error))
    except typer.TyperException as error:
        _say(error.format_message())
    except MemoryError:
        _say("out of memory: crop the image, or close other programs")
    except KeyboardInterrupt, typer.Abort:
        return 130
    finally:
        notices.removeHandler(handler)
    return 2


def main() -> NoReturn:
    # Methods keep BLAS to one thread, so a pool of them would only be slow to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half-written files are removed
    silence_libraries()
    if sys.argv[1:2] != ["view"]:  # the viewer's console and plugins are the user's own
        skip_optional_imports()
    # Importing makes many objects and no garbage, and what is left at the end needs no collecting.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
