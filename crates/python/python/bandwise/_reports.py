"""What a model says about itself and its plans."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: str
    """NumPy's name for the type of the elements, such as "float32"."""
    shape: tuple[int | str | None, ...] | None
    """Each axis as a size, as a name, or as None if any size will do. It is None if the rank is open."""
    is_sequence: bool
    """Whether the value is a list of arrays."""
    is_optional: bool
    """Whether the value may be None."""


@dataclass(frozen=True)
class Provenance:
    """Where a model comes from, as its file says."""

    producer: str
    producer_version: str
    domain: str
    version: int | None
    description: str
    graph_name: str
    graph_description: str


@dataclass(frozen=True)
class Step:
    """One step of a plan. It may do the work of several nodes."""

    name: str
    kind: str
    dtype: str
    shape: tuple[int, ...]
    multiply_adds: int
    predicted_seconds: float
    seconds: float | None
    """The time that the step took, if it comes from `Model.profile`."""


@dataclass(frozen=True)
class Chain:
    """Steps that run together, a band of rows at a time."""

    steps: tuple[int, ...]
    """The positions of the chain's steps among the plan's."""
    band_rows: tuple[int, ...]
    """How many rows each of those steps computes at once."""
    tiles: tuple[int, int]
    """The tiles of an image, down and across."""
    thread_groups: int
    group_size: int
    buffer_bytes: int
    predicted_seconds: float


@dataclass(frozen=True)
class Plan:
    """What a run on inputs of certain shapes will do."""

    output_shapes: dict[str, tuple[int, ...] | None]
    """The shape of each output, or None if that depends on the data or the output is no plain array."""
    workspace_bytes: int
    predicted_seconds: float
    steps: tuple[Step, ...]
    chains: tuple[Chain, ...]


def to_ports(ports: list[dict[str, Any]]) -> tuple[Port, ...]:
    return tuple(Port(**_with_tuples(port)) for port in ports)


def to_steps(steps: list[dict[str, Any]]) -> tuple[Step, ...]:
    return tuple(Step(**_with_tuples(step)) for step in steps)


def to_plan(plan: dict[str, Any]) -> Plan:
    return Plan(
        output_shapes=_with_tuples(dict(plan["output_shapes"])),
        workspace_bytes=plan["workspace_bytes"],
        predicted_seconds=plan["predicted_seconds"],
        steps=to_steps(plan["steps"]),
        chains=tuple(Chain(**_with_tuples(chain)) for chain in plan["chains"]),
    )


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
