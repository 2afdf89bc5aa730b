"""Ops as the messages of tensorops.proto. A parameter converts by the type of its field."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.ops import OPS, STEPS, Op
from tensorops.ops.steps import read_step
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.wire.codecs import json

_REMEMBERED_BYTES = 32 << 10


class Rpc(NamedTuple):
    name: str
    request: Any
    response: Any


NAMED = "step"
"""The field of `Op` for a step that has none of its own."""
RPCS = {
    field: Rpc(rpc, getattr(pb, f"{rpc}Request"), getattr(pb, f"{rpc}Response"))
    for field in pb.Op.DESCRIPTOR.fields_by_name
    if (rpc := "Apply" if field == NAMED else OPS[field].__name__)
}
"""By the field of `Op`."""


def output_field(response: Any, name: str) -> pb.Tensor:
    """A response has a field for each output, or a map where the parameters decide the names."""
    by_name = "outputs" in response.DESCRIPTOR.fields_by_name
    field: pb.Tensor = response.outputs[name] if by_name else getattr(response, name)
    return field


def outputs_in(response: Any) -> Mapping[str, pb.Tensor]:
    """A map has no order."""
    by_name = "outputs" in response.DESCRIPTOR.fields_by_name
    return response.outputs if by_name else {f.name: each for f, each in response.ListFields()}


def write_op(name: str, given: Mapping[str, object]) -> dict[str, Any]:
    """The one field of an `Op` message."""
    if name not in RPCS:
        return {NAMED: {"name": name, "parameters": orjson.dumps(given).decode()}}
    types = _MESSAGE_FIELDS[name]
    return {
        name: {
            key: _CONVERSIONS[types[key]].write(value) if key in types else value
            for key, value in given.items()
        }
    }


def name_in(field: str, params: Any) -> str:
    """The op's name, if it is one. So it is fit for a label of the metrics."""
    return params.name if field == NAMED and params.name in STEPS else field


def read_op(message: pb.Op) -> Op:
    name = message.WhichOneof("op")
    if name is None:
        raise InvalidArgumentError("the header names no op that this server knows")
    return op_of(name, getattr(message, name))


def op_of(field: str, params: Message) -> Op:
    """Callers repeat their parameters, and reading them can take longer than the op."""
    if params.ByteSize() > _REMEMBERED_BYTES:
        return _op_of(field, params)
    return _remembered_op(field, params.SerializeToString())


@lru_cache(maxsize=64)
def _remembered_op(field: str, serialised: bytes) -> Op:
    return _op_of(field, getattr(pb.Op(), field).FromString(serialised))


def _op_of(field: str, params: Message) -> Op:
    given = _read_op(field, params)
    return read_step(given) if field == NAMED else OPS[given.pop("op")](**given)


def _read_op(field: str, params: Any) -> dict[str, Any]:
    """As in JSON, with its name under "op"."""
    given = _read_params(params)
    if field != NAMED:
        return {"op": field, **given}
    parsed = json.parse(params.parameters or "{}")
    if not isinstance(parsed, dict) or "op" in parsed:
        raise InvalidArgumentError('a step\'s parameters must be a JSON object such as {"min": 0}')
    return {"op": params.name, **parsed}


def _read_params(message: Message) -> dict[str, Any]:
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        raise InvalidArgumentError(f"unknown parameter: field {unknown.field_number}")
    return {
        field.name: _CONVERSIONS[kind.name].read(value) if (kind := field.message_type) else value
        for field, value in message.ListFields()
    }


def _write_number(value: float) -> dict[str, float]:
    integer = "signed_integer" if value < 0 else "unsigned_integer"
    return {"real" if isinstance(value, float) else integer: value}


def _read_number(number: pb.Number | pb.Key) -> object:
    return getattr(number, number.WhichOneof("value") or "signed_integer")


def _write_key(value: int | str) -> Mapping[str, object]:
    return {"text": value} if isinstance(value, str) else _write_number(value)


def _write_salt(salt: int | tuple[int, ...]) -> Mapping[str, object]:
    return {"key": [salt] if isinstance(salt, int) else salt}


def _read_salt(salt: pb.Salt) -> object:
    return salt.key[0] if len(salt.key) == 1 else list(salt.key)


def _write_steps(steps: list[dict[str, Any]]) -> list[dict[str, object]]:
    return [write_op(step["op"], {k: v for k, v in step.items() if k != "op"}) for step in steps]


def _read_steps(steps: Sequence[pb.Op]) -> list[dict[str, object]]:
    fields = [step.WhichOneof("op") for step in steps]
    return [
        _read_op(field, getattr(step, field)) if field else {"op": None}
        for field, step in zip(fields, steps, strict=True)
    ]


def _write_features(features: dict[str, dict[str, Any]]) -> list[dict[str, object]]:
    return [
        {"name": name, "columns": each["columns"], "steps": _write_steps(each["steps"])}
        for name, each in features.items()
    ]


def _read_features(features: list[pb.Feature]) -> dict[str, object]:
    by_name: dict[str, object] = {}
    for each in features:
        if each.name in by_name:
            raise InvalidArgumentError(f"the feature {quoted(each.name)} is given twice")
        by_name[each.name] = {"columns": list(each.columns), "steps": _read_steps(each.steps)}
    return by_name


class _Conversion(NamedTuple):
    """Between a parameter as `Op.given` has it and the whole of its field."""

    write: Callable[[Any], object]
    read: Callable[[Any], object]


_CONVERSIONS = {
    "Feature": _Conversion(_write_features, _read_features),
    "Json": _Conversion(
        lambda value: {"text": orjson.dumps(value)},
        lambda message: json.parse(message.text.encode()),
    ),
    "Number": _Conversion(_write_number, _read_number),
    "Op": _Conversion(_write_steps, _read_steps),
    "Key": _Conversion(_write_key, _read_number),
    "Salt": _Conversion(_write_salt, _read_salt),
}
# By op, the message type of each parameter that has one.
_MESSAGE_FIELDS: dict[str, dict[str, str]] = {
    op.name: {each.name: each.message_type.name for each in params.fields if each.message_type}
    for op in pb.Op.DESCRIPTOR.fields
    if (params := op.message_type)
}
