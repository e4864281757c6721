"""One piece of work at a time, off the interface's thread."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from PySide6.QtCore import QObject, QTimer, Signal

from limner.core.errors import InputError, collecting
from limner.core.progress import cancellable, listening


@dataclass(eq=False)
class _Job:
    stage: str
    percent: int = 0
    started: float = field(default_factory=time.monotonic)
    cancel: threading.Event = field(default_factory=threading.Event)

    def note(self, stage: str, done: float, total: float | None) -> None:
        self.stage, self.percent = stage, int(100 * done / total) if total else 0


class Jobs(QObject):
    #: What to tell the user, and how far the work is in percent.
    said = Signal(str, int)
    busy_changed = Signal(bool)
    _handed = Signal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._current: _Job | None = None
        self._handed.connect(self._receive)
        # Any change redraws the whole window. Without a graphics card, more often would starve the work.
        self._clock = QTimer(self, interval=1000)
        self._clock.timeout.connect(self._report)

    @property
    def busy(self) -> bool:
        return self._current is not None

    def start[Result](
        self, title: str, work: Callable[[], Result], show: Callable[[Result], str | None]
    ) -> None:
        """``show`` gets the result on the interface's thread, and may return a line for the user."""
        if self.busy:
            raise InputError("still working: wait, or cancel")
        job = self._current = _Job(title)
        self.busy_changed.emit(True)
        self.said.emit(title, 0)
        self._clock.start()

        def run() -> None:
            try:
                with cancellable(job.cancel), listening(job.note), collecting() as noted:
                    result = work()
                self._handed.emit(job, lambda: "\n".join([show(result) or "Done", *noted]))
            except CancelledError:
                pass
            except Exception as error:
                message = _worded(error)
                self._handed.emit(job, lambda: message)

        threading.Thread(target=run, name="limner-job", daemon=True).start()

    def cancel(self) -> None:
        """The interface is free at once. The work stops at its next step, and its result is dropped."""
        if self._current:
            self._current.cancel.set()
            self._end(lambda: "Cancelled")

    def _report(self) -> None:
        if job := self._current:
            self.said.emit(f"{job.stage}, {time.monotonic() - job.started:.0f} s", job.percent)

    def _receive(self, job: _Job, finish: Callable[[], str]) -> None:
        if job is self._current:
            self._end(finish)

    def _end(self, finish: Callable[[], str]) -> None:
        self._clock.stop()
        try:
            message = finish()
        except Exception as error:
            message = _worded(error)
        self._current = None
        self.busy_changed.emit(False)
        self.said.emit(message, 0)


def _worded(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory: crop the image, or close other programs"
    return str(error) if isinstance(error, InputError) else f"a fault in limner: {error!r}"
