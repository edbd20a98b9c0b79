"""The classes that ONNX Runtime defines in Python."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._values import OrtDevice, OrtValue, SparseTensor

# In ONNX Runtime this is the base class of `InferenceSession`.
Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session", "SparseTensor"]
