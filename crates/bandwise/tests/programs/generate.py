"""Writes the two small models that stand in for a classifier and a detector."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# A row for each of the photo's channels, and a column for each of red, yellow, green, cyan, blue and magenta.
HUE_WEIGHTS = [
    [2, 1, -1, -2, -1, 1.5],
    [-1, 1, 2, 1, -1, -2],
    [-1, -2, -1, 1, 2, 1.0],
]

# A column for each box: two that overlap, and a faint one.
BOXES = [
    [320, 330, 90],  # The centre's x.
    [320, 320, 90],  # The centre's y.
    [200, 200, 9],  # The width.
    [100, 100, 9],  # The height.
    [0.1, 0.1, 0.1],  # The score of class 0.
    [0.9, 0.8, 0.1],  # The score of class 1.
]


def save(path: str, side: int, last_node: onnx.NodeProto, weights: object) -> None:
    """Writes a model whose last node may read `weights`, and the photo's mean colour as `rgb`."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["images"], ["means"]),
        helper.make_node("Flatten", ["means"], ["rgb"]),
        last_node,
    ]
    graph = helper.make_graph(
        nodes,
        "model",
        inputs=[helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, side, side])],
        outputs=[helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        initializer=[numpy_helper.from_array(np.array(weights, np.float32), "weights")],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def main() -> None:
    save("classifier.onnx", 224, helper.make_node("MatMul", ["rgb", "weights"], ["output"]), HUE_WEIGHTS)
    # The detector finds the same boxes in every photo.
    save("yolov8n.onnx", 640, helper.make_node("Identity", ["weights"], ["output"]), [BOXES])


if __name__ == "__main__":
    main()
