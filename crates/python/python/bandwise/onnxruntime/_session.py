"""`InferenceSession`, over a `bandwise.Model`."""

import copy
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._arrays import Value
from .._errors import Error, InputError
from .._files import PathLike
from .._model import Model
from . import _errors, _metadata, _providers
from ._binding import IOBinding
from ._environment import CPU_PROVIDER
from ._metadata import ModelMetadata, NodeArg
from ._options import RunOptions, SessionOptions, engine_options
from ._overrides import Overrides
from ._profile import Profile
from ._providers import ProviderOptions, Providers
from ._values import OrtValue, output_value

Callback = Callable[[list[Value], Any, str], object]


class InferenceSession:
    """Runs an ONNX model, from its path or its bytes.

    Malformed `providers` give a warning, or an error with `enable_fallback=False`. Further keyword
    arguments, such as `disabled_optimizers`, tune ONNX Runtime's own engine. They change nothing.
    """

    # Subclasses and other packages read some of ONNX Runtime's private attributes. So `_model_path`,
    # `_model_bytes`, `_sess_options`, `_providers` and `_provider_options` have its names.
    # They also add attributes of their own, which is why the model is not called `_model`.

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model must be given as a path or as bytes, but is a {type(path_or_bytes).__name__}")
        if sess_options and not isinstance(sess_options, SessionOptions):
            raise TypeError(f"sess_options must be SessionOptions, but is a {type(sess_options).__name__}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        options = self._sess_options = copy.copy(sess_options) if sess_options else SessionOptions()

        self._providers = [CPU_PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {CPU_PROVIDER: {}}
        try:
            self._check_providers(providers or options._providers, provider_options if providers else None)
        except ValueError as error:
            if not int(kwargs.get("enable_fallback", True)):
                raise
            warnings.warn(f"{error}; falling back to {self._providers}", stacklevel=2)

        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profiling_start_time_ns = self._profile.started_ns if self._profile else 0
        try:
            self._bandwise_model = Model(path_or_bytes, **engine_options(options))
            if options.optimized_model_filepath:
                self._write_model(os.fspath(options.optimized_model_filepath))
        except (Error, OSError) as error:
            raise _errors.translate(error) from None
        if self._profile:
            self._profile.record("session_initialization", self._profile.started_ns)

        self._overrides = Overrides(self._bandwise_model) if self._bandwise_model.overridable_weights else None
        self._has_container_inputs = any(port.is_sequence or port.is_optional for port in self._bandwise_model.inputs)
        self._output_dtypes = {port.name: port.dtype for port in self._bandwise_model.outputs}
        self._inputs_meta = _metadata.describe_ports(self._bandwise_model.inputs, options._axis_sizes)
        self._outputs_meta = _metadata.describe_outputs(self._bandwise_model, options._axis_sizes)
        self._model_meta = _metadata.describe_model(self._bandwise_model)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Value]:
        """Runs the model, and returns the named outputs, or all of them."""
        if not output_names:
            return list(self._compute(input_feed, run_options).values())
        names = self._checked_output_names(output_names)
        outputs = self._compute(input_feed, run_options)
        return [outputs[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._checked_output_names(output_names or self._output_dtypes)
        outputs = self._compute({name: value._value for name, value in input_dict_ort_values.items()}, run_options)
        return [output_value(outputs[name], self._output_dtypes[name]) for name in names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs the model on another thread, which then calls `callback(outputs, user_data, error_message)`."""
        self._check_required_inputs(input_feed)
        feed = dict(input_feed)

        def work() -> None:
            try:
                outputs = InferenceSession.run(self, output_names, feed, run_options)
            except Exception as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if iobinding._model is not self._bandwise_model:
            raise ValueError("the binding belongs to another session")
        if not iobinding._destinations:
            raise RuntimeError("no output is bound")
        try:
            outputs = self._run_model(iobinding._inputs, run_options)
        except Error as error:
            raise RuntimeError(f"Error in execution: {error}") from None
        iobinding._deliver(outputs)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _metadata.describe_ports(self._bandwise_model.overridable_weights, self._sess_options._axis_sizes)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        self._check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """Does nothing, since there is no other provider to fall back from."""

    def disable_fallback(self) -> None:
        """Does nothing, since there is no other provider to fall back from."""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def end_profiling(self) -> str:
        """Writes the profile, and returns its path. That is empty if profiling was off."""
        profile = self._profile
        self._profile = None
        return profile.write() if profile else ""

    def _compute(self, feed: Mapping[str, object], run_options: RunOptions | None) -> dict[str, Value]:
        """Runs the model, and raises ONNX Runtime's exceptions."""
        try:
            return self._run_model(feed, run_options)
        except Error as error:
            if isinstance(error, InputError):
                self._check_required_inputs(feed)
            raise _errors.translate(error) from None

    def _run_model(self, feed: Mapping[str, object], run_options: RunOptions | None) -> dict[str, Value]:
        if self._has_container_inputs:
            # An `OrtValue` that holds a tensor passes for an array, but one that holds a sequence does not.
            feed = {name: value._value if isinstance(value, OrtValue) else value for name, value in feed.items()}
        model = self._bandwise_model if self._overrides is None else self._overrides.model_for(feed)
        controls = None if run_options is None else run_options._controls
        profile = self._profile
        if profile is None:
            return model._native.run(feed, controls)
        started_ns = time.time_ns()
        outputs = model._native.run(feed, controls)
        profile.record("model_run", started_ns)
        return outputs

    def _checked_output_names(self, output_names: Iterable[str]) -> list[str]:
        if isinstance(output_names, str):
            raise TypeError(f"output_names must be a list, but is {output_names!r}")
        names = list(output_names)
        for name in names:
            if name not in self._output_dtypes:
                problem = f"the model has no output {name!r}; its outputs are {list(self._output_dtypes)}"
                raise _errors.failure(_errors.InvalidArgument, problem)
        return names

    def _check_required_inputs(self, feed: Mapping[str, object]) -> None:
        missing = [port.name for port in self._bandwise_model.inputs if not port.is_optional and port.name not in feed]
        if missing:
            raise ValueError(f"the inputs {missing} are missing from the feed, which has {list(feed)}") from None

    def _check_providers(self, providers: Providers | None, options: ProviderOptions | None) -> None:
        if self._sess_options._entries.get("session.disable_cpu_ep_fallback") == "1":
            raise _errors.failure(_errors.Fail, "the options forbid the CPU, which is all that Bandwise runs on")
        _providers.warn_of_unavailable(_providers.provider_names(providers, options))

    def _write_model(self, path: str) -> None:
        """Writes the model for `optimized_model_filepath`, which a program may go on to load."""
        options = self._sess_options
        if path.endswith(".ort") or options._entries.get("session.save_model_format") == "ORT":
            raise _errors.failure(_errors.NotImplemented, f"{path}: the .ort format is not supported")
        if self._model_path is not None:
            _native.write_model(self._model_path, path, options._weights)
        elif self._model_bytes is not None:
            Path(path).write_bytes(self._model_bytes)
            if options._weights:
                _native.write_model(path, path, options._weights)
