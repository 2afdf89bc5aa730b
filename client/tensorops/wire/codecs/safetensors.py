"""Replies as safetensors: one JSON header for any number of arrays, and then their bytes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from tensorops.data import dtypes
from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Outputs, Tensor, join_lod, split_lod
from tensorops.errors import UnsupportedFormatError
from tensorops.wire.codecs.body import CHUNK_BYTES, Body

_CODES = {
    **{name: name[0].upper() + name.lstrip("uintfloa") for name in dtypes.REAL},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
}
_DTYPES = {code: (name, dtypes.NUMPY[name]) for name, code in _CODES.items()}


def encode(outputs: Mapping[str, Tensor]) -> Body:
    """The header has the outputs' order. Wider dtypes lie first, so every array is aligned."""
    flat, header = split_lod(outputs), {}
    by_width: dict[int, list[tuple[list[int], dtypes.Array]]] = {8: [], 4: [], 2: [], 1: []}
    for name, tensor in flat.items():
        if tensor.dtype not in _CODES:
            raise UnsupportedFormatError(
                f"safetensors has no {tensor.dtype}; ask for Arrow or JSON"
            )
        array, span = tensor.data, [0, 0]
        header[name] = {"dtype": _CODES[tensor.dtype], "shape": array.shape, "data_offsets": span}
        by_width[array.itemsize].append((span, array))
    size, arrays = 0, []
    for of_one_width in by_width.values():
        for span, array in of_one_width:
            span[:] = size, (size := size + array.nbytes)
            arrays.append(array)
    text = orjson.dumps(header)
    text += b" " * (-len(text) % 8)
    head = len(text).to_bytes(8, "little") + text
    if size <= CHUNK_BYTES:
        pieces: list[Any] = [head, *map(np.ascontiguousarray, arrays)]
        return Body([b"".join(pieces)], len(head) + size)
    return Body.join([Body.of_bytes(head), *map(Body.of_array, arrays)])


def decode_reply(body: Bytes) -> Outputs:
    """It raises `KeyError`, `TypeError` or `ValueError` for a body that is no such reply."""
    start = 8 + int.from_bytes(body[:8].tobytes(), "little")
    flat, size = {}, start
    for name, about in orjson.loads(body[8:start].data).items():
        (dtype, stored), (first, end) = _DTYPES[about["dtype"]], about["data_offsets"]
        flat[name] = Tensor(np.ndarray(about["shape"], stored, body, start + first), dtype)
        size += end - first
    if size != body.size:
        raise ValueError("the reply is not as long as its header says")
    return join_lod(flat) if ".lod0" in "".join(flat) else flat
