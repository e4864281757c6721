"""Hand cases to Dask, a few at a time, and outlive its workers."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import count
from typing import Any

from limner.cohort.manifest import Case
from limner.cohort.records import CaseResult
from limner.core.errors import InputError, notices
from limner.core.limits import memory_bytes
from limner.core.threads import thread_count

_BYTES_A_WORKER = 3e9  # about what the hungriest command takes on a large CT
_SECONDS_A_TASK, _MOST_IN_A_TASK = 0.3, 16
_SETTINGS = {
    "distributed.scheduler.allowed-failures": 0,  # `_results` retries, and knows whom to blame
    "distributed.scheduler.worker-ttl": None,  # compiling can hold a worker's heartbeat back
    "distributed.worker.profile.enabled": False,
    "distributed.worker.multiprocessing-method": "spawn",
    # Dask's own value has every array mapped afresh, which doubles the time of a small case.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "logging.distributed": "critical",
}


def check_cluster(scheduler: str | None, workers: int | None) -> None:
    if not all(map(find_spec, ("distributed", "cryptography"))):
        raise InputError("batch needs an extra: install limner with [cohort] or [all]")
    if scheduler and workers:
        raise InputError("--workers is for this computer: leave it out with --scheduler")


def results_of(
    cases: list[Case], scheduler: str | None, workers: int | None, force: bool
) -> Iterator[CaseResult]:
    """In the order in which they end."""
    cores = thread_count()
    size = min(workers or max(min(cores, int(memory_bytes() / _BYTES_A_WORKER)), 1), len(cases))
    with _theirs(scheduler) if scheduler else _local(size) as client:
        # On the user's cluster, each of a worker's threads runs a case of its own.
        threads, suspects = 1 if scheduler else max(cores // size, 1), list[Case]()
        yield from _results(client, cases, threads, force, suspects)
        # A worker that dies takes its other cases along, or died of their memory: so try each alone.
        for case in suspects:
            yield from _results(client, [case], threads, force, again := list[Case]())
            if again:
                yield CaseResult(
                    case.name, case.command, "failed", "its worker died twice: is it out of memory?"
                )


def _run(cases: list[Case], threads: int, force: bool) -> list[CaseResult]:
    from limner.cohort.running import run_case  # only workers need the methods

    return [run_case(case, threads, force) for case in cases]


def _results(
    client: Any, cases: list[Case], threads: int, force: bool, suspects: list[Case]
) -> Iterator[CaseResult]:
    """Quick cases travel several to a task, since a task costs Dask about 10 ms."""
    from distributed import KilledWorker, as_completed

    running, pool, sent, seconds = dict[Any, list[Case]](), as_completed(loop=client.loop), 0, [1.0] * 4
    for done in count():
        if done % 50 == 0:  # a cluster may grow
            room = max(2 * sum(client.nthreads().values()), 4)
        while sent < len(cases) and len(running) < room:
            size = min(_SECONDS_A_TASK / max(seconds), _MOST_IN_A_TASK, (len(cases) - sent) / room)
            some = cases[sent : sent + max(int(size), 1)]
            pool.add(future := client.submit(_run, some, threads, force, pure=False))
            running[future], sent = some, sent + len(some)
        if not running:
            return
        some = running.pop(future := next(pool))
        try:
            results = future.result()
        except KilledWorker:
            suspects += some
            continue
        except Exception as error:
            if future.cancelled():
                raise InputError("the scheduler is gone: start it, and run this again to resume") from error
            message = f"its worker could not run it ({error}): is the same limner installed there?"
            results = [CaseResult(case.name, case.command, "failed", message) for case in some]
        seconds = [*seconds, *(result.seconds or 1.0 for result in results)][-4:]
        yield from results


@contextmanager
def _local(workers: int) -> Iterator[Any]:
    """On loopback and under throwaway keys: whoever can reach a Dask scheduler can run code on it."""
    import dask.config
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            security=True,
            memory_limit=0,  # a large case may take more than its share
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            preload=["limner.cohort.quiet"],
        )
        yield stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


@contextmanager
def _theirs(address: str) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address}: give one such as tcp://host:8786"
        ) from error
    with client:
        if not client.nthreads():
            notices.warning("the scheduler has no worker yet: waiting for one")
        yield client
