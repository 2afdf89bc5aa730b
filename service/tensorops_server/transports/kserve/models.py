"""What the protocol's two transports share: an op seen as a model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from tensorops import __version__
from tensorops.core import dtypes
from tensorops.core.codecs import json, json_tables, parameters
from tensorops.core.codecs.reading import ReadOptions
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.core.ops import INPUT, OPS, Op, Step
from tensorops.core.ops.plan import plan
from tensorops.core.tables import selection
from tensorops.core.tensor import (
    Inputs,
    Outputs,
    Spec,
    Tensor,
    join_lod,
    split_lod,
)
from tensorops_server.admission.refusals import NotFoundError

T = TypeVar("T")

VERSION = "1"
PARAMETERS_HEADER = "tensorops-parameters"
SERVER = {
    "name": "tensorops",
    "version": __version__,
    "extensions": ["binary_tensor_data", "model_configuration", "parameters", "statistics"],
}
DATATYPES = {
    **{name: name.upper().replace("FLOAT", "FP") for name in dtypes.REAL},
    "bfloat16": "BF16",
    dtypes.STRING: "BYTES",
}
_DTYPES = {datatype: name for name, datatype in DATATYPES.items()}

_MAX_TENSORS = 16384

# Stock clients add these of their own accord.
_NOT_OURS = ("binary_data_output", "timeout", "priority", "content_type")
_NOT_OUR_PREFIXES = ("sequence_", "triton_")


def exists(name: str, version: str) -> bool:
    return name in OPS and version in ("", VERSION)


def find(name: str, version: str = "") -> type[Op]:
    if not exists(name, version):
        raise NotFoundError(
            f"there is no model {quoted(name)} of version {quoted(version or VERSION)}; "
            f"there are {', '.join(OPS)}, of version {VERSION}"
        )
    return OPS[name]


def dtype_of(datatype: object) -> str:
    if not isinstance(datatype, str) or datatype not in _DTYPES:
        raise InvalidTypeError(f"datatype {quoted(datatype)} is not one of {', '.join(_DTYPES)}")
    return _DTYPES[datatype]


def with_header(given: Mapping[str, Any], headers: Mapping[str, str]) -> Mapping[str, Any]:
    """The request's parameters, and those in a header.

    perf_analyzer sends none over HTTP, and none that holds a colon, as JSON does, over gRPC.
    """
    if (text := headers.get(PARAMETERS_HEADER)) is None:
        return given
    try:
        more = json.small(json.parse(text), "they") if text.isascii() else None
    except TensorOpsError as error:
        raise error.within("Tensorops-Parameters") from None
    if not isinstance(more, dict):
        raise InvalidArgumentError("Tensorops-Parameters must be a JSON object, in ASCII")
    if twice := more.keys() & given.keys():
        raise InvalidArgumentError(f"{quoted(min(twice))} is in both the header and the request")
    return {**given, **more}


def to_op(kind: type[Op], given: Mapping[str, Any], asked: Sequence[str]) -> Op:
    """Asking for an output is enough to turn on its flag."""
    flags = {kind.flags[name]: True for name in asked if name in kind.flags}
    params = {
        name: parameters.read(kind, name, value) if isinstance(value, str) else value
        for name, value in given.items()
        if name not in _NOT_OURS and not name.startswith(_NOT_OUR_PREFIXES)
    }
    return kind(**flags | params)


def timeout_of(given: Mapping[str, Any]) -> float | None:
    """Triton's is in microseconds, and 0 is none."""
    timeout = given.get("timeout", 0)
    if type(timeout) is not int or not 0 <= timeout < 2**64:
        raise InvalidArgumentError(f"timeout={quoted(timeout)} must be a count of microseconds")
    return timeout / 1e6 or None


def check_count(count: int) -> None:
    """Of a request's inputs and outputs together."""
    if count > _MAX_TENSORS:
        raise InvalidArgumentError(f"the request names {count} tensors, past {_MAX_TENSORS}")


def check_inputs(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise InvalidArgumentError(
            f"the inputs are {quoted(names)}, but must be input, or a table's columns, once each"
        )


def read_inputs(op: Op, given: Mapping[str, T], read: Callable[[T], Tensor]) -> Inputs:
    """An op that takes a table has an input for each column, and reads only those it names."""
    if op.takes_table:
        return selection.read_flat(op, given, lambda _, part: read(part))
    if INPUT not in given or set(map(selection.column_of, given)) != {INPUT}:
        raise InvalidArgumentError(
            f"the inputs are {quoted(list(given))}, but must be input, "
            "with any input.nulls and input.lod0, ..."
        )
    return join_lod({name: read(part) for name, part in given.items()})


def check_tensor_parameters(names: Sequence[str]) -> None:
    for name in names:
        if name == "classification" or name.startswith("shared_memory"):
            raise InvalidArgumentError(f"the tensor parameter {quoted(name)} is not supported")


def select(outputs: Outputs, asked: Sequence[str]) -> Outputs:
    """The outputs that were asked for, or else all, each with the levels of its lod."""
    flat = {  # The protocol has one datatype for both.
        name: each.with_data(each.data, dtypes.STRING) if each.dtype == dtypes.BYTES else each
        for name, each in split_lod(outputs).items()
    }
    for name in asked:
        if name not in flat:
            raise InvalidArgumentError(
                f"there is no output {quoted(name)}, only {quoted(list(flat))}"
            )
    chosen = {name: flat[name] for name in asked}
    return (
        chosen | {name: flat[name] for name in flat if selection.column_of(name) in chosen} or flat
    )


@cache
def metadata(kind: type[Op]) -> dict[str, Any]:
    """The protocol wants one datatype and rank a tensor, so these are those of the op's example."""

    def described(specs: Mapping[str, Spec]) -> list[dict[str, object]]:
        return [
            {"name": name, "datatype": DATATYPES[spec.dtype], "shape": [-1] * len(spec.shape)}
            for name, spec in specs.items()
        ]

    params = dict(kind.example)
    given = params.pop("input")
    if kind.takes_table:
        inputs = json_tables.to_table(kind(**params), given, ReadOptions())
    else:
        inputs = {INPUT: json.to_tensor(given, ReadOptions())}
    outputs: dict[str, Spec] = {}
    # Some callers ask for every output that is listed. So it is those that the example can give,
    # and none where the parameters decide what they are.
    for asked in [{}, *({flag: True} for flag in kind.flags.values())] * issubclass(kind, Step):
        with suppress(InvalidArgumentError):
            outputs |= plan(kind(**params | asked), inputs).outputs
    return {
        "name": kind.name,
        "versions": [VERSION],
        "platform": "tensorops",
        "inputs": described({name: each.spec for name, each in split_lod(inputs).items()}),
        "outputs": described({name: outputs[name] for name in kind.outputs if name in outputs}),
    }


def config(kind: type[Op]) -> dict[str, Any]:
    about = metadata(kind)
    tensors = {
        side: [
            {
                "name": tensor["name"],
                "data_type": f"TYPE_{tensor['datatype']}".replace("BYTES", "STRING"),
                "dims": tensor["shape"],
            }
            for tensor in about[f"{side}s"]
        ]
        for side in ("input", "output")
    }
    platform = {"platform": "tensorops", "backend": "tensorops", "max_batch_size": 0}
    return {"name": kind.name, **platform, **tensors}
