import os
import subprocess
import sys
from importlib.resources import files

import numpy as np
import onnx

WEIGHT_FILES = [path for path in files("limner.models.pretrained").iterdir() if path.name.endswith(".onnx")]


def test_weights_are_float16_and_within_the_wheels_limit():
    assert len(WEIGHT_FILES) >= 3
    assert sum(len(path.read_bytes()) for path in WEIGHT_FILES) < 15e6
    for path in WEIGHT_FILES:
        tensors = [tensor for tensor in onnx.load(path).graph.initializer if np.prod(tensor.dims) > 100]
        assert {tensor.data_type for tensor in tensors} == {onnx.TensorProto.FLOAT16}


def test_telemetry_is_disabled_before_the_runtime_is_imported():
    code = """
import os, sys
from limner.models.pretrained.runner import load_session
sys.addaudithook(
    lambda event, arguments: event == "import" and arguments[0] == "onnxruntime"
    and print(os.environ.get("ORT_DISABLE_TELEMETRY"))
)
load_session("vessel_edges")
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": ""}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split() == ["1"]
