"""Runs whose feed overrides initializers.

A session's model has them as constants, which is fastest. A feed that names some runs on another model,
in which just those are inputs.
"""

from collections.abc import Mapping
from typing import Any

from .._errors import ModelError
from .._model import Model

# Each of these models has its own copy of the other weights.
MAX_KEPT_MODELS = 4


class Overrides:
    """The models of one session, by the initializers that they take as inputs."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._names = {port.name for port in model.overridable_weights}
        self._kept: dict[frozenset[str], Model] = {}

    def model_for(self, feed: Mapping[str, object]) -> Model:
        names = frozenset(name for name, value in feed.items() if name in self._names and value is not None)
        if not names:
            return self._model
        model = self._kept.get(names)
        if model is None:
            model = self._load(sorted(names))
            # The dict is replaced, not changed, so threads need no lock.
            newest = [*self._kept.items(), (names, model)][-MAX_KEPT_MODELS:]
            self._kept = dict(newest)
        return model

    def _load(self, names: list[str]) -> Model:
        options = self._model._options | {"weights_as_inputs": names}
        try:
            return Model(self._model._unchanged_source(), **options)
        except OSError as error:
            raise ModelError(f"to override {names}, the model must be loaded again: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_kept": {}}
