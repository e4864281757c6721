"""Preloaded by local workers, which share the user's terminal. What goes wrong is in the summary."""

import os


def dask_setup(worker: object) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
