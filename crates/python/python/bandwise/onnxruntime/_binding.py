"""Inputs and outputs that are bound ahead of a run."""

import copy
import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import Array, Value
from .._model import Model
from ._types import to_dtype
from ._values import OrtValue, output_value, require_cpu


class HasModel(Protocol):
    _bandwise_model: Model


class IOBinding:
    """The inputs and the outputs of `InferenceSession.run_with_iobinding`.

    Inputs are read in place. An output that is bound to memory is copied there once the run has ended,
    so it may share that memory with an input.
    """

    def __init__(self, session: HasModel) -> None:
        self._model = session._bandwise_model
        self._input_names = {port.name for port in self._model.inputs + self._model.overridable_weights}
        self._output_dtypes = {port.name: port.dtype for port in self._model.outputs}
        self._inputs: dict[str, object] = {}
        # Each bound output has the caller's memory, or None if each run is to allocate its own.
        self._destinations: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        if name not in self._input_names:
            raise RuntimeError(f"the model has no input {name!r}; its inputs are {sorted(self._input_names)}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the memory at an address, which the caller must keep alive."""
        require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output. With `buffer_ptr` it is written there, and the caller must keep that alive."""
        if buffer_ptr is None:
            self._bind_output(name, None)
            return
        require_cpu(device_type)
        if element_type is None or shape is None:
            raise ValueError("an output that is bound to memory needs its element_type and its shape")
        self._bind_output(name, OrtValue.ortvalue_from_numpy(_array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue if ortvalue.is_tensor() else None)

    def get_outputs(self) -> list[OrtValue]:
        """Gives the outputs in the order in which they were bound."""
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Value]:
        return [copy.deepcopy(result._value) for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Does nothing, since there is no device to wait for."""

    def synchronize_outputs(self) -> None:
        """Does nothing, since there is no device to wait for."""

    def _bind_output(self, name: str, destination: OrtValue | None) -> None:
        if name not in self._output_dtypes:
            raise RuntimeError(f"the model has no output {name!r}; its outputs are {list(self._output_dtypes)}")
        self._destinations[name] = destination
        self._results[name] = OrtValue(None, self._output_dtypes[name]) if destination is None else destination

    def _deliver(self, outputs: Mapping[str, Value]) -> None:
        """Hands the results of a run to the bound outputs."""
        for name, destination in self._destinations.items():
            result = output_value(outputs[name], self._output_dtypes[name])
            if destination is None:
                self._results[name] = result
            elif _describe(result) == _describe(destination):
                destination.update_inplace(result)
            else:
                raise RuntimeError(f"output {name!r} is {_describe(result)}, but is bound to {_describe(destination)}")


def _describe(value: OrtValue) -> str:
    return f"{value.data_type()} {value.shape()}"


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> Array:
    dtype = to_dtype(element_type)
    size = math.prod(map(int, shape)) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if address == 0:
        raise RuntimeError("the address of the buffer is null")
    memory = (ctypes.c_char * size).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)
