"""Peers that need other libraries than limner's. `make benchmark` gives each an environment of its own."""

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import limner
from limner.core.arrays import Array


def run_peer(name: str, *arguments: object) -> None:
    line = [Path(sys.prefix, name, "bin", "python"), Path(__file__).with_name(f"{name}_peer.py"), *arguments]
    subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL)


def with_ants(job: str, calls: Iterable[Iterable[limner.Image | limner.Labels]]) -> list[tuple[Array, float]]:
    """Each call's labels, and its seconds without starting up or handing over."""
    plain = [
        [(one.array, tuple(one.grid.origin), tuple(one.grid.spacing), one.grid.direction) for one in call]
        for call in calls
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "calls.pickle"), Path(folder, "results.pickle")
        given.write_bytes(pickle.dumps(plain))
        run_peer("ants", job, given, found)
        return pickle.loads(found.read_bytes())
