"""Export a trained network to ONNX, with its weights stored as float16."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

#: Smaller float32 tensors are constants of the graph, such as scale factors, and keep their precision.
MIN_WEIGHT_COUNT = 16


def export_network(
    network: nn.Module, inputs: dict[str, Tensor], path: Path, dynamic_axes: tuple[int, ...] = ()
) -> None:
    """Write ``network`` for named ``inputs`` of these shapes, except along ``dynamic_axes``."""
    dynamic_shapes = [dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC) for _ in inputs]
    model = torch.onnx.export(
        network.cpu().eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        dynamic_shapes=dynamic_shapes if dynamic_axes else None,
        verbose=False,
    ).model_proto
    graph, casts = model.graph, []
    for initializer in graph.initializer:
        weights, name = numpy_helper.to_array(initializer), initializer.name
        if weights.dtype == np.float32 and weights.size >= MIN_WEIGHT_COUNT:
            initializer.CopyFrom(numpy_helper.from_array(weights.astype(np.float16), f"{name}.float16"))
            casts.append(helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT))
    for cast in casts:
        graph.node.insert(0, cast)
    # The exporter's metadata holds stack traces, with the paths of the exporting machine.
    for item in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
    graph.ClearField("value_info")
    onnx.checker.check_model(model)
    onnx.save(model, path)
