"""The commands that run other jobs: batch and view."""

from pathlib import Path
from typing import Annotated

import typer

import limner
from limner.commands.options import Folder, Series
from limner.core.errors import notices
from limner.workflows.outcome import Outcome


def batch(
    manifest: Annotated[Path, typer.Argument(help="A CSV: case, command, and a column for each option.")],
    output: Folder,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler to use, in place of this computer."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Cases at a time on this computer; by default, what fits.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Redo every case, and replace edited outputs.")
    ] = False,
) -> Outcome:
    """Run commands on many cases. A rerun does only what has changed or failed."""
    result = limner.batch(manifest, output, scheduler=scheduler, workers=workers, force=force)
    failed = [case for case in result.cases if case.status == "failed"]
    for case in failed[:10]:
        notices.warning("%s failed: %s", case.name, case.message)
    facts = {
        "Cases": len(result.cases),
        "Already done": result.resumed,
        "Failed": len(failed),
        "Doubtful": sum(bool(case.doubts) for case in result.cases),
        "Table": result.table,
        "Report": result.report,
    }
    return Outcome(facts, status=1 if failed else 0)


def view(
    files: Annotated[
        list[Path] | None, typer.Argument(help="A scan; then any labels, trees, surfaces or points on it.")
    ] = None,
    series: Series = None,
) -> Outcome:
    """Open a window to click and draw in."""
    limner.view(*files or (), series=series)
    return Outcome()
