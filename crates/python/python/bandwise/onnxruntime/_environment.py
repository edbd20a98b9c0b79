"""What holds for the whole process: the version, the providers, the seed and the shared thread count."""

from dataclasses import dataclass

from .. import _native

API_VERSION = "1.32.0"
"""The release of ONNX Runtime whose behaviour this package follows. Programs compare it with their minimum."""

CPU_PROVIDER = "CPUExecutionProvider"


@dataclass
class Defaults:
    """The settings that new sessions take."""

    seed: int = 0
    global_threads: int = 0


DEFAULTS = Defaults()


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"ORT Build Info: Bandwise {_native.VERSION}"


def set_seed(seed: int) -> None:
    """Sets the seed of the random operators of later sessions."""
    DEFAULTS.seed = seed % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Sets the thread count of later sessions whose `use_per_session_threads` is off."""
    DEFAULTS.global_threads = intra_op_num_threads


def set_default_logger_severity(severity: int) -> None:
    """Does nothing, since nothing is logged."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Does nothing, since nothing is logged."""


def enable_telemetry_events() -> None:
    """Does nothing, since there is no telemetry."""


def disable_telemetry_events() -> None:
    """Does nothing, since there is no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Does nothing, since no other library is needed."""
