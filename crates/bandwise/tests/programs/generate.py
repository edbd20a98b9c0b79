"""Writes the two small models that stand in for a classifier and a detector."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path: str, side: int, last: onnx.NodeProto, weights: object) -> None:
    means = [
        helper.make_node("GlobalAveragePool", ["images"], ["means"]),
        helper.make_node("Flatten", ["means"], ["rgb"]),
    ]
    graph = helper.make_graph(
        [*means, last],
        "model",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, side, side])],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(weights, np.float32), "weights")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


# Red, yellow, green, cyan, blue and magenta.
hues = [[2, 1, -1, -2, -1, 1.5], [-1, 1, 2, 1, -1, -2], [-1, -2, -1, 1, 2, 1.0]]
save("classifier.onnx", 224, helper.make_node("MatMul", ["rgb", "weights"], ["output"]), hues)
# Two boxes that overlap, and a faint one, whatever the photo is.
boxes = [[320, 330, 90], [320, 320, 90], [200, 200, 9], [100, 100, 9], [0.1, 0.1, 0.1], [0.9, 0.8, 0.1]]
save("yolov8n.onnx", 640, helper.make_node("Identity", ["weights"], ["output"]), [boxes])
