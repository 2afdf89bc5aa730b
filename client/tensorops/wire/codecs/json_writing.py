"""Writing JSON, exactly, in blocks that are bounded in elements and in bytes."""

import math
from base64 import b64encode
from codecs import iterdecode
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import orjson

from tensorops.data import dtypes, objects
from tensorops.data.dtypes import Array
from tensorops.data.strings import BLOCK_BYTES, Strings
from tensorops.data.tensor import Shape, Tensor
from tensorops.errors import UnsupportedFormatError
from tensorops.wire.codecs.body import Body, Chunk

_BLOCK = 1 << 14
_MAX_EMPTY_LISTS = 1 << 24


def encode(outputs: Mapping[str, Tensor], int64_as_string: bool = False) -> Body:
    """`int64_as_string` is for readers that hold every number as a double."""
    elements, all_numbers = 0, not int64_as_string
    for tensor in outputs.values():
        shape = tensor.shape
        if (weight := _weight(shape)) > _MAX_EMPTY_LISTS and 0 in shape:
            raise UnsupportedFormatError(
                f"shape {shape} is too many empty lists for JSON; ask for .npy"
            )
        elements += weight + sum(map(len, tensor.lod))
        all_numbers &= tensor.dtype in dtypes.NUMPY
    if elements > _BLOCK or not all_numbers:
        return Body(_document(outputs, int64_as_string), None, computed=True)
    return Body.of_bytes(_one_block(outputs))


def _one_block(outputs: Mapping[str, Tensor]) -> bytes:
    document = {}
    for name, x in outputs.items():
        document[name] = {"dtype": x.dtype, "shape": x.data.shape, "data": _numbers(x.data)}
        if x.lod:
            document[name]["lod"] = list(map(_numbers, x.lod))
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def _document(outputs: Mapping[str, Tensor], int64_as_string: bool) -> Iterator[Chunk]:
    for position, (name, tensor) in enumerate(outputs.items()):
        head = orjson.dumps({name: {"dtype": tensor.dtype, "shape": tensor.shape}})
        yield (b"," if position else b"{") + head[1:-2] + b',"data":'
        if tensor.dtype not in dtypes.NUMPY:
            yield from _nested_text(tensor, tensor.shape, 0)
        elif int64_as_string and tensor.dtype in ("int64", "uint64"):
            yield from _nested(tensor.data, _dump_digits)
        else:
            yield from _nested(tensor.data, _dump)
        for depth, level in enumerate(tensor.lod):
            yield b"," if depth else b',"lod":['
            yield from _nested(level, _dump)
        yield b"]}" if tensor.lod else b"}"
    yield b"}"


def _weight(shape: Shape) -> int:
    """How many elements, or else empty lists, the nested form has."""
    return math.prod(shape[: shape.index(0)] if 0 in shape else shape)


def _nested(array: Array, dump: Callable[[Array], bytes]) -> Iterator[bytes]:
    """Numbers as nested lists."""
    if _weight(array.shape) <= _BLOCK:
        yield dump(array)
        return
    rows = _BLOCK // _weight(array.shape[1:])
    for start in range(0, len(array), rows or 1):
        yield b"," if start else b"["
        if rows:
            yield dump(array[start : start + rows])[1:-1]
        else:
            yield from _nested(array[start], dump)
    yield b"]"


def _nested_text(tensor: Tensor, shape: Shape, start: int) -> Iterator[bytes]:
    """The elements from `start` on, as nested lists of strings in this shape."""
    if _weight(shape) <= _BLOCK and math.prod(shape) <= _fitting(tensor, start):
        yield _dump_text(tensor, shape, start)
        return
    if not shape:
        yield from _long_string(tensor, start)
        return
    row, done = shape[1:], 0
    while done < shape[0]:
        yield b"," if done else b"["
        at = start + done * math.prod(row)
        rows = min(shape[0] - done, _fitting(tensor, at) // _weight(row))
        if rows:
            yield _dump_text(tensor, (rows, *row), at)[1:-1]
        else:
            yield from _nested_text(tensor, row, at)
        done += rows or 1
    yield b"]"


def _fitting(tensor: Tensor, start: int) -> int:
    """How many elements from `start` on may make one block."""
    if not isinstance(tensor.data, Strings):
        return _BLOCK
    offsets = tensor.data.offsets
    past = int(offsets.searchsorted(offsets[start] + BLOCK_BYTES, "right"))
    return _BLOCK if past == offsets.size else min(_BLOCK, past - 1 - start)


def _dump_text(tensor: Tensor, shape: Shape, start: int) -> bytes:
    items = objects.to_text(tensor, start, start + math.prod(shape))
    return orjson.dumps(
        items if len(shape) == 1 else np.array(items, object).reshape(shape).tolist()
    )


def _long_string(tensor: Tensor, position: int) -> Iterator[bytes]:
    low, high = tensor.data.offsets[position : position + 2].tolist()
    text, step = tensor.data.text[low:high], BLOCK_BYTES // 3 * 3  # base64 goes by three bytes.
    pieces = (text[start : start + step].tobytes() for start in range(0, text.size, step))
    yield b'"'
    if tensor.dtype == dtypes.STRING:
        yield from (orjson.dumps(piece)[1:-1] for piece in iterdecode(pieces, "utf-8"))
    else:
        yield from map(b64encode, pieces)
    yield b'"'


def flat(tensor: Tensor) -> Iterator[bytes]:
    """The elements as one list in row-major order."""
    if tensor.dtype not in dtypes.NUMPY:
        yield from _nested_text(tensor, (math.prod(tensor.shape),), 0)
        return
    array = tensor.data
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
    yield b"["
    for start in range(0, array.size, _BLOCK):
        yield b"," * bool(start) + _dump(elements[start : start + _BLOCK])[1:-1]
    yield b"]"


def _dump_digits(array: Array) -> bytes:
    return orjson.dumps(array.astype(np.dtypes.StringDType()).tolist())


def _dump(array: Array) -> bytes:
    return orjson.dumps(_numbers(array), option=orjson.OPT_SERIALIZE_NUMPY)


def _numbers(array: Array) -> object:
    """An array as orjson is to write it."""
    if not array.size:
        return array.tolist()
    if array.dtype.kind in "biu":
        return np.ascontiguousarray(array) if array.ndim else array.item()
    with np.errstate(invalid="ignore"):
        # Widened, since the shortest text of a narrow float can round wrongly through a double.
        wide = (dtypes.parts(array) if array.dtype.kind == "c" else array).astype(np.float64, "C")
    text = orjson.dumps(wide if wide.ndim else wide.item(), option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" in text:  # orjson has written null for each number that is not finite.
        odd = wide[~np.isfinite(wide)]
        names = np.where(odd != odd, b'"NaN"', np.where(odd > 0, b'"Infinity"', b'"-Infinity"'))
        text = text.replace(b"null", b"%b") % tuple(names.tolist())
    return orjson.Fragment(text)
