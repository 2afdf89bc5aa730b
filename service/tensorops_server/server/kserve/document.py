"""The JSON of an inference request. It imports little, since the JSON helper process runs it."""

from dataclasses import dataclass
from typing import Any, TypeVar

from tensorops.data.tensor import Shape, Tensor, check_shape
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.ops import INPUT
from tensorops.wire.codecs import json
from tensorops.wire.codecs.reading import ReadOptions
from tensorops.wire.tables.selection import column_of
from tensorops_server.server.kserve import models

T = TypeVar("T")

_KINDS = {
    "dict": "an object",
    "list": "a list",
    "str": "a string",
    "int": "an integer",
    "bool": "true or false",
}


@dataclass(slots=True)
class Binary:
    """An input whose data follows the JSON."""

    dtype: str
    shape: Shape
    nbytes: int


@dataclass(slots=True)
class Document:
    id: str | None
    parameters: dict[str, Any]
    inputs: dict[str, Tensor | Binary]
    binary_outputs: dict[str, bool]
    """For each output that is asked for, whether it is to be binary."""
    binary_by_default: bool

    def is_binary(self, output: str) -> bool:
        """A level of a lod goes as its tensor does, unless it is asked for itself."""
        of_column = self.binary_outputs.get(column_of(output), self.binary_by_default)
        return self.binary_outputs.get(output, of_column)


def read(text: bytes) -> Document:
    document = json.parse(text)
    parameters = json.small(_field(document, "parameters", dict, {}), "the parameters")
    inputs, outputs = _field(document, "inputs", list), _field(document, "outputs", list, [])
    models.check_count(len(inputs) + len(outputs))
    models.check_inputs([_field(each, "name", str) for each in inputs])
    for each in inputs + outputs:
        models.check_tensor_parameters(list(_field(each, "parameters", dict, {})))
    binary = _field(parameters, "binary_data_output", bool, False)
    return Document(
        id=_field(document, "id", str, "").encode(errors="replace").decode() or None,
        parameters=parameters,
        inputs={each["name"]: _named_input(each) for each in inputs},
        binary_outputs={
            _field(each, "name", str): _field(
                each.get("parameters") or {}, "binary_data", bool, binary
            )
            for each in outputs
        },
        binary_by_default=binary,
    )


def _named_input(given: dict[str, Any]) -> Tensor | Binary:
    try:
        return _input(given)
    except TensorOpsError as error:
        raise error if given["name"] == INPUT else error.within(quoted(given["name"])) from None


def _input(given: dict[str, Any]) -> Tensor | Binary:
    dtype, shape = models.dtype_of(given.get("datatype")), _field(given, "shape", list)
    parameters = given.get("parameters") or {}
    if "binary_data_size" in parameters:
        return Binary(dtype, check_shape(shape), _field(parameters, "binary_data_size", int))
    tensor = {"dtype": dtype, "shape": shape, "data": _field(given, "data", list)}
    return json.to_tensor(tensor, ReadOptions())


def _field(owner: object, name: str, kind: type[T], default: T | None = None) -> T:
    if not isinstance(owner, dict):
        raise InvalidArgumentError(f"expected a JSON object with {quoted(name)}")
    value = default if owner.get(name) is None else owner[name]
    if not isinstance(value, kind):
        expected = _KINDS[kind.__name__]
        raise InvalidArgumentError(f"{quoted(name)} must be given, as {expected}")
    return value
