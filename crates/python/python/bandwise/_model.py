"""Models, and the sessions that carry state from one run to the next."""

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

from . import _native, _options, _reports
from ._arrays import Array, Value
from ._files import ModelFile, PathLike
from ._options import Options
from ._reports import Plan, Port, Provenance, Step

Progress = Callable[[float], object]


class Model:
    """An ONNX model that is ready to run. Any number of threads may run it at once.

    `source` is the path of an ONNX file, or its bytes. `Options` lists the keyword arguments.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    overridable_weights: tuple[Port, ...]
    """The initializers that the file also lists as inputs. The option `weights_as_inputs` makes them so."""
    metadata: dict[str, str]
    """The texts that the file attaches to the model, such as its class names."""
    provenance: Provenance

    def __init__(self, source: PathLike | bytes, **options: Unpack[Options]) -> None:
        self._load(source, options)

    def _load(self, source: PathLike | bytes, options: Options) -> None:
        self._source: ModelFile | bytes
        if isinstance(source, bytes | bytearray | memoryview):
            self._source = bytes(source)
            self._native = _native.Model.from_bytes(self._source, _options.to_native(options))
        else:
            path = os.fspath(source)
            self._source = ModelFile.at(path)
            self._native = _native.Model.from_path(path, _options.to_native(options))
        self._options = _options.snapshot(options)
        self.inputs = _reports.to_ports(self._native.inputs())
        self.outputs = _reports.to_ports(self._native.outputs())
        self.overridable_weights = _reports.to_ports(self._native.overridable_weights())
        self.metadata = self._native.metadata()
        self.provenance = Provenance(**self._native.provenance())

    def _unchanged_source(self) -> str | bytes:
        """Gives what the model can be loaded from again."""
        return self._source.unchanged_path() if isinstance(self._source, ModelFile) else self._source

    @property
    def threads(self) -> int:
        """How many threads work on one run."""
        return self._native.threads()

    @property
    def weight_bytes(self) -> int:
        """The memory that the weights take."""
        return self._native.weight_bytes()

    @property
    def plan_bytes(self) -> int:
        """About how much memory the cached plans take."""
        return self._native.plan_bytes()

    def run(
        self,
        inputs: Mapping[str, object],
        *,
        progress: Progress | None = None,
        seed: int | None = None,
        run_number: int | None = None,
    ) -> dict[str, Value]:
        """Runs the model, and returns its outputs by name.

        Arrays and PyTorch's tensors are read in place, and must not change during the call. A sequence
        is a list of arrays. An optional value may be None.

        `progress` is told the fraction that is done, about ten times a second and at the end. An
        exception from it cancels the run. `seed` and `run_number` choose the run's random numbers.
        """
        return self._native.run(inputs, _controls(progress, seed, run_number))

    def run_into(
        self,
        inputs: Mapping[str, object],
        outputs: Mapping[str, object],
        *,
        progress: Progress | None = None,
        seed: int | None = None,
        run_number: int | None = None,
    ) -> None:
        """Runs the model as `run` does, but writes each output into an array of the caller's.

        The arrays may have any strides, and may be memory maps. `plan` tells their shapes.
        """
        self._native.run_into(inputs, outputs, _controls(progress, seed, run_number))

    def plan(self, shapes: Mapping[str, Sequence[int]]) -> Plan:
        """Compiles the plan for inputs of these shapes, so that the first run need not, and describes it."""
        return _reports.to_plan(self._native.plan(dict(shapes)))

    def profile(self, inputs: Mapping[str, object]) -> tuple[Step, ...]:
        """Runs the model once, and returns its steps with the time that each took."""
        return _reports.to_steps(self._native.profile(inputs))

    def free_workspaces(self) -> None:
        """Frees the working memory that the model keeps for later runs."""
        self._native.free_workspaces()

    def __repr__(self) -> str:
        inputs = [port.name for port in self.inputs]
        outputs = [port.name for port in self.outputs]
        return f"<bandwise.Model from {inputs} to {outputs}>"

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__.copy()
        del state["_native"]
        if isinstance(self._source, ModelFile):
            state["_source"] = self._source.portable()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._load(self._unchanged_source(), self._options)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # The loaded weights never change, so a copy shares them.
        memo[id(self._native)] = self._native
        memo[id(self)] = twin = self.__copy__()
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin


@dataclass(frozen=True)
class Carry:
    """An output that a `Session` feeds to an input in the next run."""

    output: str
    input: str
    initial: object
    """What the first run reads: an array of length 0 for a KV cache, and usually zeros for a stream."""
    axis: int | None = None
    """The axis that grows with the tokens, which `Session.truncate` cuts."""
    unless_empty: bool = False
    """Whether the state stays as it is when the output has no elements."""


class Session:
    """A model with the state of one sequence: a decoder's KV cache, or a streaming model's memory.

    The state grows in place. Any number of sessions share a model, but each serves one thread at a time.
    """

    def __init__(self, model: Model, carries: Iterable[Carry]) -> None:
        self.model = model
        self._native = _native.Session(model._native, list(carries))

    def run(
        self,
        inputs: Mapping[str, object],
        *,
        progress: Progress | None = None,
        seed: int | None = None,
        run_number: int | None = None,
    ) -> dict[str, Value]:
        """Runs the model on the inputs that are not carried, and returns the outputs that are not."""
        return self._native.run(inputs, _controls(progress, seed, run_number))

    def state(self, input: str) -> Array:
        """Gives a copy of what the next run will read for a carried input."""
        return self._native.state(input)

    def truncate(self, length: int) -> None:
        """Cuts each state that has an `axis` back to its first `length` positions."""
        self._native.truncate(length)

    def reset(self) -> None:
        """Goes back to the initial state."""
        self._native.reset()

    def copy(self) -> Self:
        """Gives a session that goes on from here by itself. The state is shared until either runs."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, _native=self._native.copy())
        return twin

    __copy__ = copy


def _controls(progress: Progress | None, seed: int | None, run_number: int | None) -> _native.RunControls | None:
    if progress is None and seed is None and run_number is None:
        return None
    return _native.RunControls(progress, seed, run_number)
