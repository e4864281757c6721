"""One function for each job: parse, read, call the library, write. Heavy imports wait until one runs."""

from collections.abc import Callable, Iterable

import typer

from limner.commands import files, learning, motion, regions, slices, vessels
from limner.workflows.outcome import Outcome

COMMANDS: tuple[Callable[..., Outcome], ...] = (
    *(vessels.demo, vessels.vessels, vessels.centerlines, vessels.register, slices.fill, slices.suggest),
    *(motion.track, learning.train, learning.segment, learning.atlas),
    *(regions.cut, regions.tissues, regions.contour, files.info, files.convert, files.score),
)


def parser(commands: Iterable[Callable[..., Outcome]]) -> typer.Typer:
    app = typer.Typer(
        help="Outline anatomy in medical images from very little. For research: not a medical device.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for command in commands:
        app.command()(command)
    return app
