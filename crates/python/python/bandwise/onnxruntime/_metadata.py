"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .._errors import Error
from .._model import Model
from .._reports import Port
from ._types import type_string

NO_VERSION = 2**63 - 1


class NodeArg:
    """An input or an output of a model."""

    def __init__(self, port: Port, shape: list[int | str | None]) -> None:
        self.name = port.name
        self.type = type_string(port.dtype, port.is_sequence, port.is_optional)
        self._shape = shape

    @property
    def shape(self) -> list[int | str | None]:
        """Each axis as a size, a name or None. The list is the caller's to change."""
        return self._shape.copy()

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def describe_model(model: Model) -> ModelMetadata:
    provenance = model.provenance
    return ModelMetadata(
        producer_name=provenance.producer,
        graph_name=provenance.graph_name,
        domain=provenance.domain,
        description=provenance.description,
        graph_description=provenance.graph_description,
        version=NO_VERSION if provenance.version is None else provenance.version,
        custom_metadata_map=model.metadata.copy(),
    )


def describe_ports(ports: Iterable[Port], sizes: Mapping[str, int]) -> list[NodeArg]:
    """Describes ports as they are declared, with `sizes` in place of the axes of those names."""
    return [NodeArg(port, _declared_shape(port, sizes)) for port in ports]


def describe_outputs(model: Model, sizes: Mapping[str, int]) -> list[NodeArg]:
    """Describes the outputs. Shapes that the file leaves open are inferred if all the inputs' are fixed."""
    is_open = any(_fixed_shape(port, sizes) is None for port in model.outputs)
    inferred = _inferred_shapes(model, sizes) if is_open else {}
    outputs = []
    for port in model.outputs:
        shape = inferred.get(port.name)
        outputs.append(NodeArg(port, _declared_shape(port, sizes) if shape is None else list(shape)))
    return outputs


def _declared_shape(port: Port, sizes: Mapping[str, int]) -> list[int | str | None]:
    if port.shape is None or port.is_sequence:
        return []
    return [sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in port.shape]


def _fixed_shape(port: Port, sizes: Mapping[str, int]) -> list[int] | None:
    if port.shape is None or port.is_sequence:
        return None
    shape = [axis for axis in _declared_shape(port, sizes) if isinstance(axis, int)]
    return shape if len(shape) == len(port.shape) else None


def _inferred_shapes(model: Model, sizes: Mapping[str, int]) -> Mapping[str, tuple[int, ...] | None]:
    shapes = {}
    for port in model.inputs:
        shape = _fixed_shape(port, sizes)
        if shape is None:
            return {}
        shapes[port.name] = shape
    try:
        return model.plan(shapes).output_shapes
    except Error:
        # A model that cannot be planned can still be described. Its runs will say what is wrong.
        return {}
