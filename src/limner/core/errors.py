"""How limner tells its user that something is wrong, or worth knowing."""

import logging
from contextlib import AbstractContextManager
from contextvars import ContextVar

from limner.core.context import setting

#: One-line remarks, such as what a reader had to resample.
notices = logging.getLogger("limner")


class InputError(ValueError):
    """A mistake the user can mend. The message is one line: the cause and the way out."""


_noted: ContextVar[list[str] | None] = ContextVar("limner_notices", default=None)


def _divert(record: logging.LogRecord) -> bool:
    if (noted := _noted.get()) is not None:
        noted.append(record.getMessage())
    return noted is None


notices.addFilter(_divert)


def collecting() -> AbstractContextManager[list[str]]:
    """Gather this job's notices in a list, in place of logging them. Other threads' jobs keep theirs."""
    return setting(_noted, [])
