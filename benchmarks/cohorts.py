"""`batch` against plain loops over the same cases, on the same cores."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import limner
from benchmarks.data import DATA
from benchmarks.measuring import print_table

_JOB = """
import os, sys, limner
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
def one(path):
    limner.write(f"{sys.argv[2]}/{path.name}", limner.tissues(limner.read(path), 3).labels)
paths = sorted(Path(sys.argv[1]).glob("*.nii.gz"))
"""
_LOOP = _JOB + "for path in paths: one(path)"
_POOL = f"""{_JOB}
os.environ['LIMNER_THREADS'] = '1'
list(ProcessPoolExecutor(mp_context=get_context('fork')).map(one, paths))
"""
_PEERS = {"A plain loop": _LOOP, "A process pool": _POOL}


def _watched(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak GB of a process and its children together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while True:
        try:
            if process.wait(0.2):
                raise RuntimeError(f"{arguments} failed")
            return time.perf_counter() - start, peak / 1e9
        except psutil.TimeoutExpired:
            peak = max(peak, sum(map(_resident, (process, *process.children(recursive=True)))))


def _resident(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def _measured(scans: list[limner.Image], count: int, folder: Path) -> dict[str, object]:
    for number in range(count):
        limner.write(folder / f"{number}.nii.gz", scans[number % len(scans)])
    lines = "".join(f"{number},tissues,{number}.nii.gz,3\n" for number in range(count))
    (folder / "cases.csv").write_text("case,command,image,classes\n" + lines)
    batch = ("-m", "limner", "batch", folder / "cases.csv", "-o", folder / "batch")
    seconds, peak = _watched(*batch)
    row = {"Count": count, "`batch`, s": seconds, "GB": peak, "Rerun, s": _watched(*batch)[0]}
    for title, job in _PEERS.items():
        peer = _watched("-c", job, folder, folder / title)[0]
        row |= {f"{title}, s": peer, f"Beyond {title.lower()}": f"{seconds / peer - 1:+.0%}"}
    return row


def cohort() -> None:
    crops = [limner.read(path) for path in sorted((DATA / "hippocampus").glob("*/images/*"))]
    shells = np.digitize(np.linalg.norm(np.indices((32,) * 3) - 15.5, axis=0), (8, 14)) * 50 + 50
    noisy = (np.random.default_rng(seed).normal(shells, 10).astype(np.int16) for seed in range(10))
    tiny, rows = [limner.Image(array, limner.Grid.regular(array.shape)) for array in noisy], []
    limner.tissues(tiny[0], 3)
    for title, scans, count in (("MR crops", crops, 200), ("Tiny", tiny, 200), ("Tiny", tiny, 2000)):
        with tempfile.TemporaryDirectory() as name:
            rows.append({"Cases": title, **_measured(scans, count, Path(name))})
    print_table(rows)


BENCHMARKS = {"cohort": cohort}
