"""Fine-tuning from arrays."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Unpack

from . import _native, _options
from ._arrays import Array
from ._files import ModelFile, PathLike
from ._model import Model
from ._options import Options


@dataclass(frozen=True)
class CrossEntropy:
    """The loss of logits with their classes on axis 1, against integer labels or probabilities."""

    label_smoothing: float = 0.0
    ignore_index: int = -100


@dataclass(frozen=True)
class OutputLoss:
    """The mean of one of the model's outputs, for a model that computes its own loss."""

    output: str


@dataclass(frozen=True)
class Sgd:
    """Stochastic gradient descent. The names and the defaults are PyTorch's."""

    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0


@dataclass(frozen=True)
class AdamW:
    """Adam with decoupled weight decay. The defaults are PyTorch's."""

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class Evaluation:
    """How well the weights do on some data."""

    loss: float
    accuracy: float | None
    """With cross-entropy on labels, the share of them that the largest logit gets right."""


@dataclass(frozen=True)
class Epoch:
    """One finished pass through the data."""

    number: int
    """How many epochs the training has finished with this one."""
    loss: float
    validation: Evaluation | None


class Trainer:
    """Trains the parameters of an ONNX model. It serves one thread at a time.

    Data is a mapping from the model's inputs, and from the name `target`, to arrays whose first axis
    counts samples. `only`, `unfreeze` and `freeze` list weights: "fc" also matches "fc.weight", and a
    "*" at the end matches any rest. With a `checkpoint`, the training goes on from that file.
    `Options` lists the further keyword arguments.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        loss: Literal["cross_entropy", "bce", "mse", "mae"] | CrossEntropy | OutputLoss = "cross_entropy",
        optimizer: Sgd | AdamW | None = None,
        learning_rate: float = 1e-3,
        target: str = "target",
        batch_size: int | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        clip_norm: float | None = None,
        only: Sequence[str] = (),
        unfreeze: Sequence[str] = (),
        freeze: Sequence[str] = (),
        batch_norms: Literal["model", "batch", "frozen"] = "model",
        checkpoint: PathLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        settings = {
            "loss": loss,
            "optimizer": optimizer or AdamW(),
            "learning_rate": learning_rate,
            "target": target,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "clip_norm": clip_norm,
            "only": only,
            "unfreeze": unfreeze,
            "freeze": freeze,
            "batch_norms": batch_norms,
        }
        self._file = ModelFile.at(path)
        self._options = _options.snapshot(options)
        # Replacing weights would otherwise switch dropout off.
        if options.get("evaluation_mode") is None:
            options["evaluation_mode"] = False
        resumed = None if checkpoint is None else os.fspath(checkpoint)
        self._native = _native.Trainer(os.fspath(path), _options.to_native(options), settings, resumed)

    @property
    def trained(self) -> list[str]:
        """The names of the weights that are trained."""
        return self._native.trained()

    @property
    def kept(self) -> dict[str, str]:
        """The float weights that stay as they are, each with the reason."""
        return self._native.kept()

    @property
    def steps(self) -> int:
        return self._native.steps()

    @property
    def epochs(self) -> int:
        return self._native.epochs()

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step. Set it to follow a schedule."""
        return self._native.learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._native.set_learning_rate(rate)

    def fit(
        self,
        data: Mapping[str, object],
        *,
        epochs: int = 1,
        validation: Mapping[str, object] | None = None,
        on_step: Callable[[float], object] | None = None,
    ) -> list[Epoch]:
        """Goes through a copy of the data until `epochs` more epochs have ended, and returns those.

        `on_step` is given the loss of each step. An interrupted epoch goes on where it stopped.
        """
        samples = self._native.dataset(data)
        held_out = None if validation is None else self._native.dataset(validation)
        finished: list[Epoch] = []
        while len(finished) < epochs:
            loss, epoch_loss = self._native.advance(samples)
            if on_step is not None:
                on_step(loss)
            if epoch_loss is not None:
                evaluation = None if held_out is None else Evaluation(*self._native.evaluate(held_out))
                finished.append(Epoch(self.epochs, epoch_loss, evaluation))
        return finished

    def step(self, batch: Mapping[str, object]) -> float:
        """Takes a step on a batch of the caller's, which is read in place. Returns the loss before it."""
        return self._native.step(batch)

    def evaluate(self, data: Mapping[str, object]) -> Evaluation:
        """Measures the loss, with running averages and without dropout."""
        return Evaluation(*self._native.evaluate(self._native.dataset(data)))

    def weights(self) -> dict[str, Array]:
        """Gives a copy of each float weight as it is now."""
        return self._native.weights()

    def model(self) -> Model:
        """Gives a model for inference, with the current weights."""
        options = self._options | {"weights": self._all_weights(), "evaluation_mode": True}
        return Model(self._file.unchanged_path(), **options)

    def save(self, path: PathLike) -> None:
        """Writes the tuned model to an `.onnx` file, or its weights to a `.safetensors` or `.npz` file."""
        if Path(path).suffix.lower() == ".onnx":
            _native.write_model(self._file.unchanged_path(), os.fspath(path), self._all_weights())
        else:
            self._native.save_weights(os.fspath(path))

    def save_checkpoint(self, path: PathLike) -> None:
        """Writes the state of the training to a `.safetensors` file."""
        self._native.save_checkpoint(os.fspath(path))

    def _all_weights(self) -> dict[str, object]:
        """Gives the tuned weights, and those given at the start that lie outside the trained part."""
        return {**(self._options.get("weights") or {}), **self.weights()}
