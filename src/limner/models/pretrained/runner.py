"""Inference of the shipped networks on ONNX Runtime."""

import os
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from limner.core.arrays import Array, Floats


@cache
def load_session(network_name: str) -> Any:
    """Return the single-threaded session of ``network_name``; any number of threads may run it at once."""
    # Only this variable, read at import, stops the library from uploading events and storing a device ID.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a process that imported the library earlier
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = files(__package__).joinpath(f"{network_name}.onnx").read_bytes()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_network(network_name: str, **inputs: Array) -> Floats:
    """Return the float32 output for named ``inputs``. It does not depend on limner's thread count."""
    feeds = {name: np.ascontiguousarray(array, np.float32) for name, array in inputs.items()}
    return np.asarray(load_session(network_name).run(None, feeds)[0])
