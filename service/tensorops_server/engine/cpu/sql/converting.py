"""CAST by the table of conversions. That is Python, so the executor calls back into it."""

import ctypes
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops.data.tensor import Spec, Tensor
from tensorops.errors import InternalError, InvalidArgumentError, TensorOpsError
from tensorops.features.conversion import arrays, arrow_types, refusals
from tensorops.features.conversion.converter import Converter
from tensorops.features.graph.functions import Cast
from tensorops.wire.codecs.arrow.writing import to_array
from tensorops_server.engine.cpu.native.addresses import address_of, array_at, call, filled, record
from tensorops_server.engine.cpu.native.registers import (
    REGISTER,
    Given,
    Instruction,
    Register,
    instruction,
)

_GIVEN = record("callback task")
_TASK = np.dtype([("source", "U96"), ("target", "U96"), ("or_null", "?"), ("has_mask", "?")])
_UNFINISHED = 1 << 62


def convert(cast: Cast, x: Spec, *mask: Spec) -> list[Instruction]:
    task = np.array([(x.dtype, cast.dtype, cast.or_null, bool(mask))], _TASK).view(np.uint8)
    callback = ctypes.cast(_convert, ctypes.c_void_p).value or 0
    given = filled(_GIVEN, callback=callback, task=address_of(task))
    reads, refusal = tuple(range(1 + len(mask))), partial(_refusal, cast.dtype)
    return [Instruction(_call_back, given, task, reads, 30, divisible=False, refusal=refusal)]


def _refusal(dtype: str, position: int) -> TensorOpsError:
    if position == _UNFINISHED - 1:
        return InternalError(f"a cast to {dtype} was interrupted, or has failed")
    takes = refusals.takes(arrow_types.read_type("CAST", dtype), None)
    return InvalidArgumentError(
        f"element {position} cannot be cast to {dtype}, which takes {takes}; "
        "TRY_CAST gives null for such a value"
    )


@instruction(_GIVEN)
def _call_back(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """ctypes logs any exception of a callback and returns, so only a written answer is trusted."""
    answer = array_at(space, 1, np.int64)
    answer[0] = _UNFINISHED
    call(given.callback, x, out, given.task, space, 0, 0)
    return answer[0]  # type: ignore[no-any-return]


def _view(address: int, count: int, dtype: np.dtype[np.generic] | str) -> Array:
    nbytes = int(count) * np.dtype(dtype).itemsize
    return np.frombuffer(pa.foreign_buffer(int(address), nbytes) if nbytes else b"", dtype)


def _store(address: int, values: Array) -> None:
    ctypes.memmove(int(address), values.tobytes(), values.nbytes)


def _nulls(x: Register) -> Array:
    return _view(x["nulls"], x["count"], "bool") if x["nulls"] else np.zeros(x["count"], bool)


def _as_arrow(x: Register, dtype: str, nulls: Array) -> pa.Array:
    if not dtypes.is_strings(dtype):
        numbers = _view(x["values"], x["count"], dtypes.NUMPY[dtypes.storage(dtype)])
        return to_array(Tensor(numbers, dtype, nulls=nulls))
    offsets = _view(x["values"], x["count"] + 1, "int64")
    strings = Strings(offsets, _view(x["text"], x["text_bytes"], "uint8"), nulls.shape)
    # Text is checked for UTF-8 only when all kernels have run, and Arrow would rely on it.
    return to_array(Tensor(strings, dtypes.BYTES if dtype == dtypes.STRING else dtype, nulls=nulls))


@lru_cache(maxsize=64)
def _converter(dtype: str, or_null: bool) -> Converter:
    return Converter(arrow_types.read_type("CAST", dtype), nulls_invalid=or_null)


def _fill(operands: Array, out: Register, task: Given) -> None:
    nulls = _nulls(operands[0])
    if task["has_mask"]:
        nulls = nulls | _nulls(operands[1]) | ~_view(operands[1]["values"], nulls.size, "bool")
    target = str(task["target"])
    numbers = np.zeros(nulls.size, dtypes.NUMPY[dtypes.storage(target)])
    if not nulls.all():  # A column of no type has no values to read.
        converter = _converter(target, bool(task["or_null"]))
        converted = converter.from_arrow(_as_arrow(operands[0], str(task["source"]), nulls))
        found, nulls = arrays.numbers(converted.values)
        nulls = nulls | ~np.isfinite(found)
        numbers[~nulls] = found[~nulls]
    _store(out["values"], numbers)
    _store(out["nulls"], nulls)


@ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)  # type: ignore[untyped-decorator]
def _convert(operands: int, out: int, task: int, answer: int, _: int, __: int) -> int:
    """The answer is that of any instruction: 0, or 1 + the position of a refused element."""
    refused = 0
    try:
        _fill(_view(operands, 2, REGISTER), _view(out, 1, REGISTER)[0], _view(task, 1, _TASK)[0])
    except refusals.BadValueError as error:
        refused = 1 + error.row
    _store(answer, np.array([refused], np.int64))
    return 0
