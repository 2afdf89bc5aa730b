"""JSON, strict and exact: every digit of an integer and every bit of a finite float survive."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import orjson

from tensorops.core import dtypes, lists
from tensorops.core.codecs.body import Body, Chunk
from tensorops.core.codecs.reading import ReadOptions
from tensorops.core.dtypes import Array
from tensorops.core.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    TensorOpsError,
    UnsupportedFormatError,
    quoted,
)
from tensorops.core.tensor import Shape, Tensor, check_shape

T = TypeVar("T")

# Memory per byte of text while it is parsed. `[[0],[0],...]` is the worst case.
EXPANSION = 32
_BLOCK = 1 << 14
_MAX_EMPTY_LISTS = 1 << 24
_MAX_PARAMETERS = 512
_MAX_PARAMETER_DEPTH = 8
_FIELDS = ("dtype", "shape", "data", "lod")
_MINUS_ZERO = re.compile(rb"-0(?![.0-9eE])")


class _MinusZero(int):
    """Go writes the float -0.0 as `-0`, which is 0 as an integer and signed as a float."""

    def __float__(self) -> float:
        return -0.0


def parse(text: bytes | str) -> Any:
    """`json.loads`, refusing what it would let through or guess at."""
    signed = isinstance(text, bytes) and _MINUS_ZERO.search(text)
    try:
        return json.loads(
            text,
            parse_int=(lambda word: _MinusZero() if word == "-0" else int(word))
            if signed
            else None,
            parse_float=_finite,
            parse_constant=_refuse_constant,
            object_pairs_hook=_without_repeats,
        )
    except TensorOpsError:
        raise
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidArgumentError(f"malformed JSON at {where}: {error.msg}") from None
    except UnicodeError:
        raise InvalidArgumentError("the JSON is not valid UTF-8") from None
    except ValueError:
        raise InvalidArgumentError("a JSON integer is out of range") from None
    except RecursionError:
        raise InvalidArgumentError("the JSON is nested too deeply") from None


def _finite(word: str) -> float:
    if math.isinf(value := float(word)):
        raise InvalidArgumentError("a JSON number is out of range for float64")
    return value


def _refuse_constant(word: str) -> None:
    raise InvalidArgumentError(f'a bare {word} is not JSON; send the string "{word}"')


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise InvalidArgumentError(f"the JSON key {quoted(key)} is given twice")
        members[key] = value
    return members


def decode(text: bytes, options: ReadOptions) -> tuple[Tensor, dict[str, Any]]:
    """The input, and the parameters that stand beside it."""
    document = parse(text)
    if not isinstance(document, dict) or "input" not in document:
        raise InvalidArgumentError('the JSON must be an object with the tensor under "input"')
    return to_tensor(document.pop("input"), options), small(document, "the parameters")


def small(value: T, what: str) -> T:
    """`value`, if it is no larger or deeper than any op's parameters could be."""
    level: list[Any] = [value]
    for _ in range(_MAX_PARAMETER_DEPTH):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = list(islice(chain.from_iterable(nested), _MAX_PARAMETERS + 1))
        if not level:
            return value
        if len(level) > _MAX_PARAMETERS:
            break
    raise InvalidArgumentError(f"{what} are too many, or nested too deeply")


def to_tensor(value: object, options: ReadOptions) -> Tensor:
    """Read nested lists, or an object of `data` with `dtype`, `shape` and `lod` if it likes."""
    options.refuse_arrow_only()
    if isinstance(value, list):
        value = {"data": value}
    if not isinstance(value, dict):
        raise InvalidTypeError('input is no tensor: give a list, or an object with "data"')
    if unknown := value.keys() - _FIELDS:
        raise InvalidArgumentError(
            f"input has the unknown field {quoted(min(unknown))}; it takes {', '.join(_FIELDS)}"
        )
    if "data" not in value:
        raise InvalidArgumentError('input lacks "data"')
    dtype = options.dtype if value.get("dtype") is None else dtypes.checked(value["dtype"])
    if options.dtype not in (None, dtype):
        raise InvalidTypeError(f"dtype={options.dtype} contradicts the input's dtype, {dtype}")
    tensor = _elements(value["data"], dtype)
    if value.get("shape") is not None:
        tensor = _reshaped(tensor, value["shape"])
    return tensor if value.get("lod") is None else tensor.with_lod(lists.to_lod(value["lod"]))


def _elements(data: object, dtype: str | None) -> Tensor:
    if dtype is None or dtype not in dtypes.COMPLEX:
        return lists.to_tensor(data, dtype, json=True)
    pairs = lists.to_tensor(data, f"float{dtypes.NUMPY[dtype].itemsize * 4}").data
    if pairs.shape[-1:] == (0,):
        return Tensor(pairs.astype(dtype), dtype)
    return Tensor(dtypes.from_parts(pairs, dtype), dtype)


def _reshaped(tensor: Tensor, declared: object) -> Tensor:
    if not isinstance(declared, list):
        raise InvalidTypeError(f"shape={quoted(declared)} must be a list of lengths")
    shape, found = check_shape(declared), tensor.shape
    flat = len(found) <= 1 and math.prod(found) == math.prod(shape)
    # Empty lists show the shape only as far as its first zero.
    empty = found[-1:] == (0,) and shape[: len(found)] == found
    if not (flat or empty or found == shape):
        raise InvalidArgumentError(f"shape {shape} disagrees with the data, of shape {found}")
    return tensor.reshape(shape)


def encode(outputs: Mapping[str, Tensor]) -> Body:
    for tensor in outputs.values():
        if 0 in tensor.shape and _weight(tensor.shape) > _MAX_EMPTY_LISTS:
            raise UnsupportedFormatError(
                f"shape {tensor.shape} is too many empty lists for JSON; ask for .npy"
            )
    return Body(_document(outputs), None, computed=True)


def _document(outputs: Mapping[str, Tensor]) -> Iterator[Chunk]:
    for position, (name, tensor) in enumerate(outputs.items()):
        head = orjson.dumps({name: {"dtype": tensor.dtype, "shape": tensor.shape}})
        yield (b"," if position else b"{") + head[1:-2] + b',"data":'
        yield from _nested(tensor.data.to_numpy() if tensor.dtype == dtypes.STRING else tensor.data)
        for depth, level in enumerate(tensor.lod):
            yield b"," if depth else b',"lod":['
            yield from _nested(level)
        yield b"]}" if tensor.lod else b"}"
    yield b"}"


def _weight(shape: Shape) -> int:
    """How many elements, or else empty lists, the nested form has."""
    return math.prod(shape[: shape.index(0)] if 0 in shape else shape)


def _nested(array: Array) -> Iterator[bytes]:
    """An array as nested lists, a block at a time."""
    if _weight(array.shape) <= _BLOCK:
        yield _dump(array)
        return
    rows = _BLOCK // _weight(array.shape[1:])
    for start in range(0, len(array), rows or 1):
        yield b"," if start else b"["
        if rows:
            yield _dump(array[start : start + rows])[1:-1]
        else:
            yield from _nested(array[start])
    yield b"]"


def flat(array: Array) -> Iterator[bytes]:
    """An array as one list in row-major order, a block at a time."""
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
    yield b"["
    for start in range(0, array.size, _BLOCK):
        yield b"," * bool(start) + _dump(elements[start : start + _BLOCK])[1:-1]
    yield b"]"


def _dump(array: Array) -> bytes:
    if array.dtype.kind == "T" or not array.size:
        return orjson.dumps(array.tolist())
    if array.dtype.kind in "biu":
        return _dump_numbers(array)
    with np.errstate(invalid="ignore"):
        # Widened, since the shortest text of a narrow float can round wrongly through a double.
        wide = (dtypes.parts(array) if array.dtype.kind == "c" else array).astype(np.float64)
    text = _dump_numbers(wide)
    odd = wide[~np.isfinite(wide)]
    if odd.size:  # orjson has written null for each of these.
        names = np.where(odd != odd, b'"NaN"', np.where(odd > 0, b'"Infinity"', b'"-Infinity"'))
        text = text.replace(b"null", b"%b") % tuple(names.tolist())
    return text


def _dump_numbers(array: Array) -> bytes:
    value = np.ascontiguousarray(array) if array.ndim else array.item()
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
