"""Runs and fine-tunes ONNX models on the CPU.

    model = bandwise.Model("classifier.onnx")
    logits = model.run({"image": array})["logits"]

`bandwise.onnxruntime` offers the same engine under ONNX Runtime's API.
"""

import atexit
import os

from . import _native
from ._errors import (
    CancelledError,
    Error,
    InputError,
    InternalError,
    ModelError,
    OutOfMemoryError,
    RunError,
    UnsupportedError,
)
from ._generation import Generator, Sequence, Tokens
from ._model import Carry, Model, Session
from ._options import Options
from ._reports import Chain, Plan, Port, Provenance, Step
from ._training import AdamW, CrossEntropy, Epoch, Evaluation, OutputLoss, Sgd, Trainer

__all__ = [
    "AdamW",
    "CancelledError",
    "Carry",
    "Chain",
    "CrossEntropy",
    "Epoch",
    "Error",
    "Evaluation",
    "Generator",
    "InputError",
    "InternalError",
    "Model",
    "ModelError",
    "Options",
    "OutOfMemoryError",
    "OutputLoss",
    "Plan",
    "Port",
    "Provenance",
    "RunError",
    "Sequence",
    "Session",
    "Sgd",
    "Step",
    "Tokens",
    "Trainer",
    "UnsupportedError",
]
__version__ = _native.VERSION

atexit.register(_native.before_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=_native.after_fork_in_parent,
        after_in_child=_native.after_fork_in_child,
    )
