"""ONNX Runtime's exceptions, and which of them stands for each of Bandwise's."""

from .. import _errors


class Fail(Exception):
    """A failure of no more specific kind."""


class InvalidArgument(Exception):
    """An argument does not suit the model."""


class NoSuchFile(Exception):
    """The model's file does not exist."""


class InvalidProtobuf(Exception):
    """The file is no ONNX model."""


class InvalidGraph(Exception):
    """The model breaks the format's rules."""


class NotImplemented(Exception):
    """The model or the call needs what is not supported."""


class RuntimeException(Exception):
    """A node has failed."""


class _Unused(Exception):
    """The base of the exceptions that programs may name, but that are never raised here."""


class DeviceReset(_Unused): ...


class EngineError(_Unused): ...


class EPFail(_Unused): ...


class ModelLoadCanceled(_Unused): ...


class ModelLoaded(_Unused): ...


class ModelRequiresCompilation(_Unused): ...


class NoModel(_Unused): ...


class NotFound(_Unused): ...


# For each of these causes ONNX Runtime raises one of several classes, depending on the operator or on
# where the file is damaged. An exception of all those classes meets whichever handler a program has.


class InvalidModel(InvalidProtobuf, InvalidGraph, InvalidArgument, Fail):
    """The file is no valid model."""


class UnsupportedModel(NotImplemented, InvalidGraph, Fail):
    """The model needs operators or types that are not supported."""


class NodeFailure(Fail, InvalidArgument, RuntimeException):
    """A node cannot work with what reaches it."""


# Messages start with the status code of the C API, which some programs look for.
_CODES: dict[type[Exception], str] = {
    Fail: "1 : FAIL",
    NodeFailure: "1 : FAIL",
    InvalidArgument: "2 : INVALID_ARGUMENT",
    NoSuchFile: "3 : NO_SUCHFILE",
    InvalidModel: "7 : INVALID_PROTOBUF",
    NotImplemented: "9 : NOT_IMPLEMENTED",
    UnsupportedModel: "9 : NOT_IMPLEMENTED",
}

# The first row that fits counts.
_TRANSLATIONS: list[tuple[type[Exception], type[Exception]]] = [
    (FileNotFoundError, NoSuchFile),
    (_errors.UnsupportedError, UnsupportedModel),
    (_errors.ModelError, InvalidModel),
    (_errors.InputError, InvalidArgument),
    (_errors.RunError, NodeFailure),
]


def failure(kind: type[Exception], message: object) -> Exception:
    return kind(f"[ONNXRuntimeError] : {_CODES[kind]} : {message}")


def translate(error: Exception) -> Exception:
    """Gives ONNX Runtime's exception for one of Bandwise's, with the same message."""
    for ours, theirs in _TRANSLATIONS:
        if isinstance(error, ours):
            return failure(theirs, error)
    return failure(Fail, error)
