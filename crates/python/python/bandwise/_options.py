"""The options that models, generators and trainers share."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

from . import _arrays, _native
from ._errors import InputError


class Options(TypedDict, total=False):
    """The keyword arguments of `Model`, `Generator` and `Trainer`."""

    threads: int | None
    """How many threads work on one call. By default all models share one for each logical CPU."""
    memory_limit: int | None
    """The most bytes that a run takes besides its weights, inputs and outputs."""
    precision: Literal["f32", "bf16"]
    """The numbers that float layers multiply."""
    winograd: bool
    """Whether convolutions may use Winograd's method, which is faster and rounds more coarsely."""
    seed: int
    """The seed of random operators, and of the order in which training takes samples."""
    isa: str | None
    """The instruction set, such as "avx2". By default it is the CPU's best."""
    prices: str | None
    """The text that `bandwise calibrate` prints."""
    layerwise: bool
    """Whether each layer is computed over the whole image before the next, for comparison."""
    band_rows: int | None
    """A height to force on the bands, for comparison."""
    outputs: Sequence[str] | None
    """The values to compute in place of the model's outputs. Inner ones will do."""
    weights: Mapping[str, object] | None
    """Arrays that replace the weights of the same names."""
    weights_as_inputs: Sequence[str]
    """Those of `Model.overridable_weights` that become inputs, which each run must then be given."""
    evaluation_mode: bool | None
    """Whether batch norms use their running averages and dropouts drop nothing, whatever the file
    says. By default they do if any weights are replaced."""


_DEFAULTS: Options = {
    "threads": None,
    "memory_limit": None,
    "precision": "f32",
    "winograd": True,
    "seed": 0,
    "isa": None,
    "prices": None,
    "layerwise": False,
    "band_rows": None,
    "outputs": None,
    "weights": None,
    "weights_as_inputs": (),
    "evaluation_mode": None,
}
_INTEGERS = ("threads", "memory_limit", "seed", "band_rows")
_LISTS_OF_NAMES = ("outputs", "weights_as_inputs")


def snapshot(options: Options) -> Options:
    """Gives a copy that later changes to the caller's lists and arrays do not reach."""
    kept = options.copy()
    weights = options.get("weights") or {}
    kept["weights"] = {name: _arrays.to_array(value, name, None).copy() for name, value in weights.items()}
    if isinstance(outputs := options.get("outputs"), list):
        kept["outputs"] = outputs.copy()
    kept["weights_as_inputs"] = tuple(options.get("weights_as_inputs", ()))
    return kept


def to_native(options: Options) -> _native.Options:
    for name, value in options.items():
        _check(name, value)
    return _native.Options({**_DEFAULTS, **options, "weights": options.get("weights") or {}})


def _check(name: str, value: object) -> None:
    if name not in _DEFAULTS:
        raise TypeError(f"there is no option {name!r}; the options are {', '.join(_DEFAULTS)}")
    if value is None:
        return
    if name in _LISTS_OF_NAMES and (isinstance(value, str) or not isinstance(value, Sequence)):
        raise TypeError(f"{name} must be a list of names, but is {value!r}")
    if name in _INTEGERS:
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, but is {value!r}")
        if not 0 <= int(value) < 2**64:
            raise InputError(f"{name} is {value}, but cannot be negative or take more than 64 bits")
