"""One case, on a worker."""

import re
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import typer

from limner.cohort.manifest import Case, command_named
from limner.cohort.records import RECORD, THUMBNAIL, CaseResult, Fingerprint, Record, content_of, recipe_of
from limner.core.errors import InputError, collecting
from limner.core.threads import sharing
from limner.io.files import SCRATCH, check_output, staging
from limner.reports.labels import label_sizes
from limner.reports.thumbnails import write_thumbnail
from limner.workflows.outcome import Outcome


def run_case(case: Case, threads: int, force: bool) -> CaseResult:
    """Its files appear together or not at all. Whatever goes wrong fails this case alone."""
    for left_by_a_killed_worker in case.folder.glob(f"{SCRATCH}*"):
        shutil.rmtree(left_by_a_killed_worker, ignore_errors=True)
    try:
        with sharing(threads), staging(case.folder) as scratch:
            result, inputs = _run(case, scratch)
            outputs = {path.name: content_of(path) for path in scratch.iterdir()}
            _make_room(case, list(outputs), force)
            # Its name sorts first, so it is moved first: no output is ever there without it.
            Record(recipe_of(case), inputs, outputs, result).save(scratch)
        return result
    except InputError as error:
        message = str(error)
    except typer.TyperException as error:
        message = error.format_message()
    except MemoryError:
        message = "out of memory: crop the image, or use fewer --workers"
    except Exception as error:
        message = f"a fault in limner: {type(error).__name__}: {error}"
    return CaseResult(case.name, case.command, "failed", re.sub(r"\.limner-\w+[/\\]", "", message))


def _run(case: Case, scratch: Path) -> tuple[CaseResult, Fingerprint]:
    start, inputs = time.perf_counter(), Fingerprint.of(case.inputs)
    with collecting() as noted:
        outcome: Outcome = command_named(case.command).main(case.arguments(scratch), standalone_mode=False)
    seconds, measures = time.perf_counter() - start, dict(_flattened(outcome.facts))
    with collecting():
        scene = outcome.scene()
    if scene:
        image, labels = scene
        write_thumbnail(scratch / THUMBNAIL, image, labels)
        if labels and not measures:
            unit, sizes = label_sizes(labels)
            unit = unit.lower().replace("²", "2")
            measures = {f"label_{value}_{unit}": size for value, size in sizes.items()}
    return CaseResult(case.name, case.command, "ok", "", seconds, measures, noted), inputs


def _flattened(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float | str]]:
    for name, value in facts.items():
        column = prefix + re.sub(r"\W+", "_", name.lower())
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{column}_")
        elif isinstance(value, list):
            yield column, "; ".join(f"{one:.6g}" if isinstance(one, float) else str(one) for one in value)
        elif value is not None and not isinstance(value, Path):
            plain = value.item() if isinstance(value, np.generic) else value
            yield column, str(plain).lower() if isinstance(plain, bool) else plain


def _make_room(case: Case, names: list[str], force: bool) -> None:
    """Remove what an earlier run wrote. What the user has edited or added is theirs."""
    earlier = Record.load(case.folder)
    written = earlier.outputs if earlier else {}
    ours = [
        path
        for path in case.folder.iterdir()
        if path.name in written and written[path.name] == content_of(path)
    ]
    for path in {*ours, *(case.folder / name for name in names)}:
        check_output(path, force=True, inputs=case.inputs)
        if path.exists() and path not in ours and not force:
            raise InputError(
                f"{path} was edited, or not written by batch: move it, or add --force to replace it"
            )
    for path in (*ours, case.folder / RECORD):
        path.unlink(missing_ok=True)
