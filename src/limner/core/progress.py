"""Progress that methods announce and a front end may show, and the way to cancel their work."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from contextvars import ContextVar
from threading import Event

from limner.core.context import setting

#: Receives the stage's name, the work done, and the total where it is known. Any thread may call it.
type Listener = Callable[[str, float, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("limner_progress", default=None)
_cancel: ContextVar[Event | None] = ContextVar("limner_cancel", default=None)


def announce(stage: str, done: float = 0, total: float | None = None) -> None:
    """Tell the listener, if there is one, how far ``stage`` has come."""
    checkpoint()
    if (listener := _listener.get()) is not None:
        listener(stage, done, total)


def checkpoint() -> None:
    if (cancel := _cancel.get()) is not None and cancel.is_set():
        raise CancelledError


def listening(listener: Listener) -> AbstractContextManager[Listener]:
    """Send this job's progress to ``listener``."""
    return setting(_listener, listener)


def cancellable(cancel: Event) -> AbstractContextManager[Event]:
    """Once ``cancel`` is set, this job raises `CancelledError` before its next piece of work."""
    return setting(_cancel, cancel)
