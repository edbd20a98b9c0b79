"""The options that models, generators and trainers share."""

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
    weights: Mapping[str, object]
    """Arrays that replace the weights of the same names."""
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
    "weights": {},
    "evaluation_mode": None,
}


def snapshot(options: Options) -> Options:
    """Gives a copy that later changes to the caller's lists and arrays do not reach."""
    kept = options.copy()
    if "weights" in options:
        weights = options["weights"].items()
        kept["weights"] = {name: _arrays.to_array(value, name, None).copy() for name, value in weights}
    if isinstance(outputs := options.get("outputs"), list):
        kept["outputs"] = outputs.copy()
    return kept


def to_native(options: Options) -> _native.Options:
    for name, value in options.items():
        if name not in _DEFAULTS:
            raise TypeError(f"there is no option {name!r}; the options are {', '.join(_DEFAULTS)}")
        if isinstance(value, int) and value < 0:
            raise InputError(f"{name} is {value}, but cannot be negative")
    return _native.Options(_DEFAULTS | options)
