"""The exceptions. A file that cannot be opened or written raises Python's own `OSError`."""


class Error(Exception):
    """The base of all of Bandwise's exceptions."""


class ModelError(Error):
    """The file is no ONNX model, or the model breaks the format's rules."""


class UnsupportedError(ModelError):
    """The model needs operators, attributes or types that are not supported."""


class InputError(Error, ValueError):
    """An input, an output or an option does not suit the model."""


class RunError(Error):
    """A node cannot work with the shapes or the values that reach it."""


class OutOfMemoryError(Error, MemoryError):
    """The memory cannot be had, or no plan keeps within the memory limit."""


class CancelledError(Error):
    """The run was cancelled."""


class InternalError(Error):
    """Bandwise has a bug."""
