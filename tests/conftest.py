import os
import sys

import pytest

from benchmarks.data import DATA
from limner.cli import run

# Some tests import ONNX Runtime before limner's runner does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# PyTorch imports Triton if it can, whose LLVM crashes a process in which the viewer has loaded Mesa's.
sys.modules["triton"] = None


@pytest.fixture
def real_data():
    if not DATA.is_dir():
        pytest.skip("the real data is not here")
    return DATA


@pytest.fixture
def cli(capsys):
    """Run a command in this process; returns its status, stdout and stderr."""

    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def refused(cli):
    """Run a command that must fail as a user's mistake; returns its one line."""

    def call(*arguments):
        status, out, error = cli(*arguments)
        assert (status, out, error.count("\n")) == (2, "", 1), error
        return error

    return call
