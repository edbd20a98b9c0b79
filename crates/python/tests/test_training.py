"""`bandwise.Trainer`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from models import build, noise
from numpy.testing import assert_allclose, assert_array_equal

import bandwise

WEIGHT = noise(4, 3, seed=1)
BIAS = noise(3, seed=2)
X = noise(64, 4)
LABELS = {"x": X, "target": X[:, :3].argmax(axis=1)}


@pytest.fixture
def path(tmp_path: Path) -> Path:
    graph = "(float[n, 4] x) => (float[n, 3] y) { y = Gemm(x, weight, bias) }"
    (tmp_path / "linear.onnx").write_bytes(build(graph, weight=WEIGHT, bias=BIAS))
    return tmp_path / "linear.onnx"


def test_a_step_follows_the_gradient(path: Path) -> None:
    target = noise(64, 3, seed=3)
    trainer = bandwise.Trainer(path, loss="mse", optimizer=bandwise.Sgd(), learning_rate=0.5, freeze=["bias"])
    assert (trainer.trained, trainer.kept) == (["weight"], {"bias": "frozen"})

    error = X @ WEIGHT + BIAS - target
    assert trainer.step({"x": X, "target": target}) == pytest.approx(np.mean(error**2), rel=1e-5)
    assert_allclose(trainer.weights()["weight"], WEIGHT - 0.5 * 2 * X.T @ error / error.size, atol=1e-5)
    assert_array_equal(trainer.weights()["bias"], BIAS)


def test_a_tuned_model_runs_here_and_in_onnx_runtime(path: Path) -> None:
    trainer = bandwise.Trainer(path, loss=bandwise.CrossEntropy(0.01), learning_rate=0.1, batch_size=16)
    losses: list[float] = []
    epochs = trainer.fit(LABELS, epochs=20, validation=LABELS, on_step=losses.append)
    assert (len(epochs), epochs[-1].number, trainer.steps, len(losses)) == (20, 20, 80, 80)

    y = trainer.model().run({"x": X})["y"]
    accuracy = np.mean(y.argmax(axis=1) == LABELS["target"])
    assert accuracy > 0.9
    assert trainer.evaluate(LABELS).accuracy == accuracy
    assert epochs[-1].validation == trainer.evaluate(LABELS)

    trainer.save(path.with_name("tuned.onnx"))
    assert_allclose(onnxruntime.InferenceSession(path.with_name("tuned.onnx")).run(None, {"x": X})[0], y, atol=1e-5)
    trainer.save(path.with_name("tuned.npz"))
    assert_array_equal(bandwise.Model(path, weights=np.load(path.with_name("tuned.npz"))).run({"x": X})["y"], y)


def test_a_checkpoint_resumes_with_the_same_bits(path: Path) -> None:
    checkpoint = path.with_name("state.safetensors")
    whole = bandwise.Trainer(path)
    whole.learning_rate = 0.25
    whole.fit(LABELS)
    whole.save_checkpoint(checkpoint)
    resumed = bandwise.Trainer(path, checkpoint=checkpoint)
    assert resumed.learning_rate == 0.25
    assert resumed.fit(LABELS) == whole.fit(LABELS)
    assert_array_equal(resumed.weights()["weight"], whole.weights()["weight"])


def test_errors(path: Path) -> None:
    with pytest.raises(bandwise.InputError, match="hinge"):
        bandwise.Trainer(path, loss="hinge")  # type: ignore[arg-type]
    with pytest.raises(bandwise.InputError, match="target"):
        bandwise.Trainer(path).fit({"x": X})
    with pytest.raises(bandwise.RunError, match="not finite"):
        bandwise.Trainer(path).step(LABELS | {"x": X * np.nan})
