"""Small models for the tests, written in ONNX's text format."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

CRATES = Path(__file__).parents[2]


def parse(graph: str, **weights: NDArray[np.generic]) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> net {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def build(graph: str, **weights: NDArray[np.generic]) -> bytes:
    return bytes(parse(graph, **weights).SerializeToString())


def noise(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def identity(element_type: str) -> bytes:
    return build(f"({element_type}[] x) => ({element_type}[] y) {{ y = Identity(x) }}")


def python(folder: Path, source: str, *prefix: str) -> str:
    """Runs a script in a new interpreter, and returns what it printed."""
    (folder / "script.py").write_text(textwrap.dedent(source))
    command = [sys.executable, *prefix, "script.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


AFFINE = build(
    "(float[n, 2] x) => (float[n, 2] y, float[n, 2] z) { y = Add(x, bias) z = Neg(x) }",
    bias=np.array([1, 2], np.float32),
)
# Its initializers are listed as inputs too, so they are only defaults.
OVERRIDABLE = build(
    "(float[n, 2] x, float[k] gain, float[2] bias) => (float[n, 2] y) { scaled = Mul(x, gain) y = Add(scaled, bias) }",
    gain=np.ones(2, np.float32),
    bias=np.array([1, 2], np.float32),
)
NEGATE = build("(float[] x) => (float[] y) { y = Neg(x) }")

# Its layers are large enough to be shared among threads.
CONVOLUTIONS = build(
    """(float[1, 16, height, width] x) => (float[1, 16, height, width] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first) b = Relu(a) y = Conv<pads = [1, 1, 1, 1]>(b, second) }""",
    first=noise(16, 16, 3, 3, seed=1) / 12,
    second=noise(16, 16, 3, 3, seed=2) / 12,
)

# It counts to `count`, so a test chooses how long it runs.
COUNTER = build(
    """(int64 count) => (float total) <float zero = {0}, float one = {1}, bool go = {1}> {
        total = Loop<body = step (int64 i, bool more, float sum) => (bool again, float next) {
            again = Identity(more) next = Add(sum, one) }>(count, go, zero) }"""
)
FOREVER = {"count": np.array(2**62)}

CONTAINERS = build(
    """(seq(float[k]) a, optional(float[k]) b, optional(seq(float[k])) c)
        => (seq(float[k]) a2, optional(float[k]) b2, optional(seq(float[k])) c2)
        { a2 = Identity(a) b2 = Identity(b) c2 = Identity(c) }"""
)
