"""`OrtValue` and `OrtDevice`. Every value is in the CPU's memory, as NumPy arrays."""

from collections.abc import Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import Array, Value
from . import _errors
from ._types import ELEMENT_TYPES, to_dtype, type_string


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"the device {device_type!r} is not available: Bandwise runs on the CPU")


def _refuse_sparse_tensor(*arguments: object, **keywords: object) -> NoReturn:
    raise _errors.failure(_errors.NotImplemented, "sparse tensors are not supported")


class OrtDevice:
    """The CPU."""

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_cpu(ort_device_name)
        return OrtDevice()

    def device_id(self) -> int:
        return 0

    def device_type(self) -> int:
        return 0


class OrtValue:
    """A tensor, a sequence of tensors, or an absent value."""

    def __init__(self, value: Value, dtype: str) -> None:
        self._value = value
        self._dtype = dtype

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Wraps an array. The value shares its memory if it is contiguous and in native byte order."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise TypeError(f"the value must be a NumPy array, but is a {type(numpy_obj).__name__}")
        dtype = to_dtype(numpy_obj.dtype)
        if not dtype.isnative:
            dtype = dtype.newbyteorder("=")
        return cls(np.asarray(numpy_obj, dtype, order="C"), dtype.name)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Wraps an array's bits, as elements of another type of the same size."""
        dtype = to_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"elements of {data.dtype} cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, to_dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """Gives the tensor, without a copy."""
        if not isinstance(self._value, np.ndarray):
            raise RuntimeError("the value is no tensor")
        return self._value

    def update_inplace(self, data: "Array | OrtValue") -> None:
        """Overwrites the elements with as many others."""
        array = self.numpy()
        given = np.asarray(data)
        if given.size != array.size or given.dtype.name != array.dtype.name:
            raise RuntimeError(f"{given.size} elements of {given.dtype} cannot replace {array.size} of {array.dtype}")
        array[...] = given.reshape(array.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def data_type(self) -> str:
        return type_string(self._dtype, self.is_tensor_sequence())

    def element_type(self) -> int:
        return ELEMENT_TYPES[self._dtype].code

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


class SparseTensor:
    """The name of a kind of output, which programs use in annotations and `isinstance`. None can be made."""

    def __init__(self, *arguments: object) -> None:
        _refuse_sparse_tensor()

    sparse_coo_from_numpy = staticmethod(_refuse_sparse_tensor)
    sparse_csr_from_numpy = staticmethod(_refuse_sparse_tensor)


def output_value(value: Value, dtype: str) -> OrtValue:
    """Wraps the result for an output of this dtype. A run gives bfloat16 as float32."""
    if dtype == "bfloat16" and isinstance(value, np.ndarray):
        value = value.astype(to_dtype(ELEMENT_TYPES[dtype].code))
    return OrtValue(value, dtype)
