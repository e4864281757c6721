"""``limner batch``."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from limner.cohort.cluster import check_cluster, results_of
from limner.cohort.doubts import add_doubts
from limner.cohort.manifest import REPORT, TABLE, Case, read_manifest
from limner.cohort.records import THUMBNAIL, CaseResult, Record
from limner.core.errors import InputError, notices
from limner.core.progress import announce
from limner.io.files import PathName, check_output, staging
from limner.io.tables import write_table
from limner.reports.page import inline, write_page

_COLUMNS = ("case", "status", "command", "seconds", "message", "doubts")
_MARK = ".limner-batch"


@dataclass(frozen=True)
class BatchResult:
    #: In the manifest's order.
    cases: list[CaseResult]
    #: How many an earlier run had done.
    resumed: int
    table: Path
    report: Path


def batch(
    manifest: PathName,
    output: PathName,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    force: bool = False,
) -> BatchResult:
    """Run each row of a manifest, and summarise them. Cases that are done and unchanged are not run again.

    In a script, call it under ``if __name__ == "__main__":``, since workers import the script.

    Args:
        scheduler: The address of a Dask scheduler whose workers see the same files.
        workers: Cases at a time on this computer. By default, one a core, as far as memory goes.
        force: Redo every case, and replace outputs that were edited or that another program wrote.
    """
    check_cluster(scheduler, workers)
    folder = Path(output).absolute()
    cases = read_manifest(Path(manifest), folder)
    inputs = list(dict.fromkeys(path for case in cases for path in case.inputs))
    for name in (TABLE, REPORT):
        check_output(folder / name, force=force or (folder / _MARK).exists(), inputs=[manifest])
    for path in inputs:
        if folder.resolve().is_relative_to(path.resolve()):
            raise InputError(f"{output} lies in the input {path}: choose another output")
    known = {case.name: result for case in cases if (result := _without_running(case, force))}
    resumed, waiting = (
        sum(r.status == "ok" for r in known.values()),
        [c for c in cases if c.name not in known],
    )
    announce("Running cases", len(known), len(cases))
    with staging(folder) as scratch:
        (scratch / _MARK).touch()
    try:
        for result in results_of(waiting, scheduler, workers, force) if waiting else ():
            known[result.name] = result
            announce("Running cases", len(known), len(cases))
    except KeyboardInterrupt:
        notices.warning("stopped after %d of %d cases: run it again to go on", len(known), len(cases))
        raise
    finally:
        results = [
            known.get(c.name)
            or _without_running(c, False)
            or CaseResult(c.name, c.command, "failed", "not run")
            for c in cases
        ]
        base = f"{Path(manifest).absolute().parent}{os.sep}"
        results = [replace(result, message=result.message.replace(base, "")) for result in results]
        add_doubts(results)
        with staging(folder) as scratch:
            _write_table(scratch / TABLE, results)
            _write_report(scratch / REPORT, cases, results)
    return BatchResult(results, resumed, Path(output) / TABLE, Path(output) / REPORT)


def _without_running(case: Case, force: bool) -> CaseResult | None:
    if case.mistake:
        return CaseResult(case.name, case.command, "failed", case.mistake)
    record = None if force else Record.load(case.folder)
    if not (record and record.is_current(case)):
        return None
    if edited := record.edited(case.folder):
        doubt = f"{edited[0]} was edited since, so its measurements are left out"
        return replace(record.result, name=case.name, measures={}, doubts=[doubt])
    return replace(record.result, name=case.name)


def _write_table(path: Path, results: list[CaseResult]) -> None:
    measures = list(dict.fromkeys(name for result in results for name in result.measures))
    rows = (
        (
            r.name,
            r.status,
            r.command,
            r.seconds,
            r.message,
            "; ".join(r.doubts),
            *map(r.measures.get, measures),
        )
        for r in results
    )
    write_table(path, (*_COLUMNS, *measures), rows)


def _write_report(path: Path, cases: list[Case], results: list[CaseResult]) -> None:
    def card(case: Case, result: CaseResult) -> dict[str, object]:
        picture, report, done = case.folder / THUMBNAIL, case.folder / REPORT, result.status == "ok"
        return {
            "result": result,
            "picture": inline(picture.read_bytes(), "image/jpeg") if done and picture.exists() else None,
            "folder": case.folder.name if done and report.exists() else None,
        }

    pairs = sorted(zip(cases, results, strict=True), key=lambda p: (p[1].status == "ok", -len(p[1].doubts)))
    facts = {
        "Cases": len(results),
        "Failed": sum(result.status != "ok" for result in results),
        "Doubtful": sum(bool(result.doubts) for result in results),
    }
    write_page(path, "cohort.html", facts=facts, cards=(card(*pair) for pair in pairs))
