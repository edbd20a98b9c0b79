"""Conversions for the native module, which calls them on whatever it cannot use as it is."""

import contextlib
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError

Array = NDArray[Any]
# The value of an output: an array, a list of arrays for a sequence, or None if it is absent. Most
# callers know that theirs are arrays, and a union would make them assert that.
Value = Any


def to_array(value: object, name: str, expected: str | None) -> Array:
    """Gives the array behind a value, without a copy if it has one.

    Lists and Python's numbers take the `expected` dtype. NumPy has no bfloat16, so that is given as
    uint16 if it is expected, and otherwise as float32.
    """
    array = _from_python(value, name, expected) if _is_untyped(value) else _from_tensor(value)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if expected != "bfloat16":
        return array
    if array.dtype.name != "float32":
        raise InputError(f'input "{name}" holds {array.dtype}, but must hold bfloat16 or float32')
    return _to_bfloat16_bits(array)


def plain_copy(array: Array) -> Array:
    """Gives a copy that is aligned, is in this machine's byte order, and has only 0 and 1 for bools."""
    if array.dtype == np.bool_:
        return np.asarray(array.view(np.uint8) != 0)
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def to_destination(value: object, name: str) -> Array:
    """Gives the array through which a run writes into a value."""
    if _is_torch_tensor(value):
        # Unlike `force=True`, this never copies.
        value = value.detach().numpy()  # type: ignore[attr-defined]
    if not isinstance(value, np.ndarray):
        raise InputError(f'output "{name}" must be an array or a tensor, but is a {type(value).__name__}')
    if value.dtype == np.bool_ and value.flags.writeable:
        # `np.empty` may leave bytes that are no bools.
        value.fill(False)
    return value


def from_bfloat16_bits(bits: Array) -> Array:
    """Widens bfloat16, which is the upper half of a float32."""
    wide = bits.astype(np.uint32)
    wide <<= np.uint32(16)
    return wide.view(np.float32)


def _to_bfloat16_bits(array: Array) -> Array:
    """Rounds float32 to the nearest bfloat16, with ties to even."""
    floats = array.astype(np.float32).reshape(-1)
    bits = floats.view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    # Rounding could turn a NaN into an infinity or a zero, so it is cut short and made quiet.
    quiet_nans = (bits >> 16) | 0x40
    return np.where(np.isnan(floats), quiet_nans, rounded).astype(np.uint16).reshape(array.shape)


def _is_untyped(value: object) -> bool:
    # NumPy's float64 is a subclass of Python's float.
    return isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)


def _is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _from_python(value: object, name: str, expected: str | None) -> Array:
    try:
        given = np.asarray(value)
    except ValueError as cause:
        raise InputError(f'input "{name}" is no array: {cause}') from None
    if expected is None or given.dtype.kind not in "biuf":
        return given

    dtype = np.dtype(np.float32 if expected == "bfloat16" else expected)
    if dtype.kind == "f":
        return given.astype(dtype)
    if given.dtype.kind == "f":
        # NumPy has rounded any large integers, which it also does to a list such as [2**63, 1].
        given = np.asarray(value, object)
    with contextlib.suppress(OverflowError, ValueError):
        converted = given.astype(dtype)
        if np.array_equal(converted, given):
            return converted
    raise InputError(f'input "{name}" has numbers that {dtype} cannot hold')


def _from_tensor(value: Any) -> Array:
    if _is_torch_tensor(value):
        is_bfloat16 = value.dtype == sys.modules["torch"].bfloat16
        return np.asarray((value.float() if is_bfloat16 else value).numpy(force=True))
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)
