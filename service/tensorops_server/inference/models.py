"""What the protocol's two transports share: an op seen as a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorops import __version__
from tensorops.core import dtypes
from tensorops.core.codecs import parameters
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.core.ops import OPS, Op
from tensorops.core.tensor import Outputs, Tensor, check_levels, is_level, join_lod, split_lod
from tensorops.sdk.results import UNIQUE_FLAGS
from tensorops_server.engine.refusals import NotFoundError

VERSION = "1"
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

# Stock clients add these of their own accord.
_NOT_OURS = ("binary_data_output", "timeout", "priority", "content_type")
_NOT_OUR_PREFIXES = ("sequence_", "triton_")
_FLAGS = {**UNIQUE_FLAGS, "signs": "return_signs"}


def find(name: str, version: str = "") -> type[Op[Any]]:
    if name not in OPS or version not in ("", VERSION):
        raise NotFoundError(
            f"there is no model {quoted(name)} of version {quoted(version or VERSION)}; "
            f"there are {', '.join(OPS)}, of version {VERSION}"
        )
    return OPS[name]


def dtype_of(datatype: object) -> str:
    if not isinstance(datatype, str) or datatype not in _DTYPES:
        raise InvalidTypeError(f"datatype {quoted(datatype)} is not one of {', '.join(_DTYPES)}")
    return _DTYPES[datatype]


def to_op(kind: type[Op[Any]], given: Mapping[str, Any], asked: Sequence[str]) -> Op[Any]:
    """Asking for an output is enough to turn on its flag."""
    flags = {_FLAGS[name]: True for name in asked if _FLAGS.get(name) in kind.model_fields}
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


def check_inputs(names: Sequence[str]) -> None:
    check_levels(len(names) - 1)
    if sorted(names) != sorted(["input", *(f"input.lod{i}" for i in range(len(names) - 1))]):
        raise InvalidArgumentError(
            f"the inputs are {quoted(names)}, but must be input, with any input.lod0, ..."
        )


def check_tensor_parameters(names: Sequence[str]) -> None:
    for name in names:
        if name == "classification" or name.startswith("shared_memory"):
            raise InvalidArgumentError(f"the tensor parameter {quoted(name)} is not supported")


def to_input(inputs: Mapping[str, Tensor]) -> Tensor:
    return join_lod(inputs)["input"]


def select(outputs: Outputs, asked: Sequence[str]) -> Outputs:
    """The outputs that were asked for, or else all, each with the levels of its lod."""
    flat = split_lod(outputs)
    for name in asked:
        if name not in flat:
            raise InvalidArgumentError(f"there is no output {quoted(name)}, only {', '.join(flat)}")
    levels = [name for name in flat if is_level(name) and name.rpartition(".")[0] in asked]
    return {name: flat[name] for name in [*asked, *levels]} or flat


def metadata(kind: type[Op[Any]]) -> dict[str, Any]:
    """The protocol wants one datatype and rank a tensor, so these are only a typical call's."""

    def tensor(name: str, datatype: str = "INT64", rank: int = 1) -> dict[str, Any]:
        return {"name": name, "datatype": datatype, "shape": [-1] * rank}

    name = kind.name
    rank = 2 if name in ("unstack", "stack", "fold") else 1
    output_rank = {"unstack": 2, "stack": 2, "unfold": 2, "hash": 3}.get(name, 1)
    outputs = () if name == "pipeline" else kind.outputs
    return {
        "name": name,
        "versions": [VERSION],
        "platform": "tensorops",
        "inputs": [tensor("input", "BYTES" if name == "hash_bucket" else "INT64", rank)],
        "outputs": [tensor(n, "INT8" if n == "signs" else "INT64", output_rank) for n in outputs],
    }


def config(kind: type[Op[Any]]) -> dict[str, Any]:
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
