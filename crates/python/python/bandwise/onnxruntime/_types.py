"""ONNX's names and codes for element types."""

import importlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _errors


class ElementType(NamedTuple):
    name: str
    code: int


# The keys are NumPy's names.
ELEMENT_TYPES = {
    "float32": ElementType("float", 1),
    "uint8": ElementType("uint8", 2),
    "int8": ElementType("int8", 3),
    "uint16": ElementType("uint16", 4),
    "int16": ElementType("int16", 5),
    "int32": ElementType("int32", 6),
    "int64": ElementType("int64", 7),
    "bool": ElementType("bool", 9),
    "float16": ElementType("float16", 10),
    "float64": ElementType("double", 11),
    "uint32": ElementType("uint32", 12),
    "uint64": ElementType("uint64", 13),
    "bfloat16": ElementType("bfloat16", 16),
}


def type_string(dtype: str, is_sequence: bool = False, is_optional: bool = False) -> str:
    """Spells a type as in `optional(seq(tensor(float)))`."""
    text = f"tensor({ELEMENT_TYPES[dtype].name})"
    if is_sequence:
        text = f"seq({text})"
    return f"optional({text})" if is_optional else text


def to_dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    """Gives the dtype for one of NumPy's types, or for one of ONNX's codes."""
    if not isinstance(element_type, int):
        dtype = np.dtype(element_type)
        if dtype.name in ELEMENT_TYPES:
            return dtype
    for name, known in ELEMENT_TYPES.items():
        if isinstance(element_type, int) and known.code == element_type:
            return _bfloat16() if name == "bfloat16" else np.dtype(name)
    raise _errors.failure(_errors.NotImplemented, f"the element type {element_type} is not supported")


def _bfloat16() -> np.dtype[Any]:
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise _errors.failure(_errors.NotImplemented, "a value of bfloat16 needs the package ml_dtypes") from None
