"""Reports in headless Chromium."""

import os
import subprocess
import tempfile
from pathlib import Path

_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


def browse(page: Path, *options: str) -> subprocess.CompletedProcess[str]:
    """The page's console is on stderr."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        line = ["chromium", "--headless", *_QUIET.split(), "--disable-sync", f"--user-data-dir={profile}"]
        line += ["--no-sandbox"] * (os.geteuid() == 0)  # it will not start as root otherwise
        line += ["--enable-logging=stderr", "--hide-scrollbars", "--virtual-time-budget=1500", *options]
        return subprocess.run(
            [*line, page.absolute().as_uri()], capture_output=True, text=True, check=True, timeout=120
        )
