"""Run GIL-free kernels on all cores, with results that do not depend on how many there are."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

from limner.core.context import setting
from limner.core.errors import InputError
from limner.core.progress import checkpoint

_WORKER = "limner-worker"
_share: ContextVar[int] = ContextVar("limner_threads", default=0)


def sharing(threads: int) -> AbstractContextManager[int]:
    """Keep this job to so many ``threads``, as others run beside it."""
    return setting(_share, threads)


def thread_count() -> int:
    """``LIMNER_THREADS`` if set, otherwise this job's share, or all the cores that this process may use."""
    wanted = os.environ.get("LIMNER_THREADS")
    if not wanted and (share := _share.get()):
        return share
    if not wanted:
        return os.process_cpu_count() or 1
    if not wanted.isdecimal() or int(wanted) < 1:
        raise InputError(f"LIMNER_THREADS is {wanted!r}: set it to a whole number from 1 up")
    return int(wanted)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix=f"{_WORKER}-{process}")


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, small: bool = False
) -> list[Result]:
    """``[function(item) for item in items]``, in threads unless the work is too ``small`` to hand over."""
    work = list(items)
    threads, context = thread_count(), copy_context()

    def step(item: Item) -> Result:
        checkpoint()
        return function(item)

    nested = threading.current_thread().name.startswith(_WORKER)  # it would wait for itself
    if threads == 1 or len(work) < 2 or nested or small:
        return [step(item) for item in work]
    return list(_pool(threads, os.getpid()).map(lambda item: context.copy().run(step, item), work))


def in_chunks[Result](function: Callable[[int, int], Result], count: int, chunk: int) -> list[Result]:
    """Call ``function(start, stop)`` in threads on fixed pieces of ``range(count)``."""
    return thread_map(lambda start: function(start, min(start + chunk, count)), range(0, count, chunk))


@cache
def _algebra() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_serial = threading.Lock()
_serial_users: list[Any] = []


@contextmanager
def serial_algebra() -> Iterator[None]:
    """Keep BLAS to one thread, so that it neither fights with ours nor sums in another order.

    The setting is the whole process's: the first to enter makes it, and the last to leave undoes it.
    """
    with _serial:
        _serial_users.append(None if _serial_users else _algebra().limit(limits=1))
    try:
        yield
    finally:
        with _serial:
            if limit := _serial_users.pop():
                limit.restore_original_limits()
