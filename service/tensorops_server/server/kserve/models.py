"""What the protocol's two transports share: an op seen as a model."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tensorops import __version__
from tensorops.data import dtypes
from tensorops.data.tensor import (
    Inputs,
    Outputs,
    Tensor,
    join_lod,
    split_lod,
)
from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features import calls
from tensorops.features.feature_set import FeatureSet
from tensorops.ops import INPUT, OPS, Op, Transform
from tensorops.wire.codecs import json, parameters
from tensorops.wire.codecs.reading import Allowance
from tensorops.wire.tables import selection
from tensorops_server.engine.programs.catalog import Snapshot
from tensorops_server.server.admission.refusals import NotFoundError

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


class Model(NamedTuple):
    """An op, or a version of a feature set."""

    name: str
    version: str
    kind: type[Op]
    fitted: FeatureSet | None = None
    versions: Sequence[str] = (VERSION,)

    @property
    def label(self) -> str:
        """Its op in the metrics. For a feature set, that is its name and version."""
        return f"{self.name}/{self.version}" if self.fitted else self.name


def every(snapshot: Snapshot) -> list[Model]:
    return [find(snapshot, *name.split("/")) for name in (*OPS, *snapshot.versions)]


def exists(snapshot: Snapshot, name: str, version: str) -> bool:
    with suppress(NotFoundError):
        return bool(find(snapshot, name, version))
    return False


def find(snapshot: Snapshot, name: str, version: str = "", *, to_run: bool = False) -> Model:
    """With no version, a feature set is described by its latest, but does not run."""
    if name in OPS and version in ("", VERSION):
        return Model(name, VERSION, OPS[name])
    numbers = [key.partition("/")[2] for key in snapshot.versions if key.partition("/")[0] == name]
    if numbers and not version and to_run:
        raise InvalidArgumentError(f"a call must name the model's version, such as {numbers[-1]}")
    if numbers and (version := version or numbers[-1]) in numbers:
        return Model(
            name, version, Transform, snapshot.versions[f"{name}/{version}"].fitted, numbers
        )
    raise NotFoundError(
        f"there is no model {quoted(name)} of version {quoted(version or VERSION)}; "
        f"there are {', '.join(OPS)}, of version {VERSION}"
        + f", and {quoted(list(snapshot.versions))}"
        * bool(snapshot.versions)
    )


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


def to_op(model: Model, given: Mapping[str, Any], asked: Sequence[str]) -> Op:
    """Asking for an output is enough to turn on its flag, or to choose it of a feature set."""
    kind = model.kind
    flags: dict[str, Any] = {kind.flags[name]: True for name in asked if name in kind.flags}
    if model.fitted and asked:
        flags["outputs"] = [selection.column_of(name).rpartition(".")[0] or name for name in asked]
    params = {
        name: parameters.read(kind, name, value) if isinstance(value, str) else value
        for name, value in given.items()
        if name not in _NOT_OURS and not name.startswith(_NOT_OUR_PREFIXES)
    }
    return kind(**flags | params | ({"feature_set": model.label} if model.fitted else {}))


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


def read_inputs(
    op: Op,
    given: Mapping[str, T],
    read: Callable[[T], Tensor],
    snapshot: Snapshot,
    allowance: Allowance,
) -> tuple[Op, Inputs]:
    """An op that takes a table has an input for each column, and reads only those it names."""
    if op.takes_table:
        read_table = partial(selection.read_flat, parts=given, read=lambda _, part: read(part))
        return calls.read(op, snapshot.ops, read_table, allowance)
    if INPUT not in given or set(map(selection.column_of, given)) != {INPUT}:
        raise InvalidArgumentError(
            f"the inputs are {quoted(list(given))}, but must be input, "
            "with any input.nulls and input.lod0, ..."
        )
    return op, join_lod({name: read(part) for name, part in given.items()})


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
    chosen |= {name: flat[name] for name in flat if selection.column_of(name) in chosen}
    for name, each in (chosen or flat).items():
        if each.dtype not in DATATYPES:
            raise InvalidTypeError(f"{quoted(name)} is {each.dtype}, which this protocol lacks")
    return chosen or flat
