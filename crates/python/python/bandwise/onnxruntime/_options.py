"""The options of a session and of a run."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._options import Options
from . import _errors
from ._environment import DEFAULTS
from ._values import OrtValue


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


@dataclass(slots=True, eq=False, kw_only=True)
class SessionOptions:
    """The options of an `InferenceSession`."""

    intra_op_num_threads: int = 0
    """How many threads work on one run. With 0, all sessions share one for each logical CPU."""
    use_per_session_threads: bool = True
    optimized_model_filepath: str = ""
    """Where to write a copy of the model. Bandwise optimises as it loads, so the copy is not optimised."""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    # These tune ONNX Runtime's own engine. They are accepted, and change nothing.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _axis_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _weights: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _providers: list[str] = field(default_factory=list, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has the session report this size for the axes with this name."""
        self._axis_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Does nothing, since each run is planned for its own sizes."""

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replaces the weight with this name."""
        self._weights[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Replaces the weights with these names."""
        self._weights.update(zip(names, values, strict=True))

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append(name)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def register_custom_ops_library(self, path: str) -> None:
        raise _errors.failure(_errors.Fail, f"{path}: Bandwise cannot load libraries of custom operators")

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        raise _errors.failure(_errors.NotImplemented, "a model with external data must be loaded from its path")


def engine_options(options: SessionOptions) -> Options:
    """Gives the options of the model behind a session."""
    threads = options.intra_op_num_threads if options.use_per_session_threads else DEFAULTS.global_threads
    return {
        "threads": threads if threads > 0 else None,
        "seed": DEFAULTS.seed,
        "weights": options._weights,
        # Replacing a weight must not change what the nodes do.
        "evaluation_mode": False,
    }


class RunOptions:
    """The options of a run. Only `terminate` has an effect."""

    __slots__ = (
        "_controls",
        "_entries",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._controls = _native.RunControls()
        self._entries: dict[str, str] = {}
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """While this is set, from any thread, the runs that use these options fail at their next step."""
        return self._controls.is_cancelled

    @terminate.setter
    def terminate(self, terminate: bool) -> None:
        self._controls.set_cancelled(bool(terminate))

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        raise _errors.failure(_errors.NotImplemented, "LoRA adapters are not supported; merge them into the weights")


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]
