"""Training of the shipped networks. It is not installed, and also runs on the Python 3.12 of GPU hosts."""

import os

# PyTorch's exporter may import ONNX Runtime.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
