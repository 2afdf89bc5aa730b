"""The protocol's binary tensors: as ours, except that each string follows a 4-byte length."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Tensor, check_shape
from tensorops.errors import InvalidArgumentError
from tensorops.wire.codecs.body import Body
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.cpu.jit import I64, U8, kernel, load32, read, write


def decode(data: Bytes, dtype: str, shape: Sequence[int], allowance: Allowance) -> Tensor:
    if dtype != dtypes.STRING:
        allowance.spend(data.size * bool(data.ctypes.data % 8))  # What is unaligned is copied.
        return Tensor.from_bytes(data, dtype, shape)
    shape = check_shape(shape)
    count = math.prod(shape)
    if 4 * count <= data.size:
        allowance.spend(data.size + 4 * count)
        offsets, text = np.zeros(count + 1, np.int64), np.empty(data.size - 4 * count, np.uint8)
        if _unpack(data, offsets, text):
            return of_bytes(Strings(offsets, text, shape))
    raise InvalidArgumentError(
        f"{data.size} bytes are not exactly the {count} length-prefixed strings of shape {shape}"
    )


def of_bytes(strings: Strings) -> Tensor:
    """The protocol has one datatype for text and for other bytes."""
    return Tensor(strings, dtypes.STRING if strings.is_utf8() else dtypes.BYTES)


def encode(tensor: Tensor) -> Body:
    if not isinstance(tensor.data, Strings):
        return Body.of_array(tensor.data)
    strings: Strings = tensor.data
    data = np.empty(strings.text.size + 4 * strings.size, np.uint8)
    _pack(strings.offsets, strings.text, data)
    return Body.of_array(data)


@kernel((read(U8), write(I64), write(U8)))
def _unpack(data: Array, offsets: Array, text: Array) -> Any:
    for i in range(offsets.size - 1):
        start = offsets[i]
        offsets[i + 1] = start + np.int64(load32(data, start + 4 * i))
        if offsets[i + 1] > text.size:
            return False
        for at in range(start, offsets[i + 1]):
            text[at] = data[at + 4 * i + 4]
    return offsets[-1] == text.size


@kernel((read(I64), read(U8), write(U8)))
def _pack(offsets: Array, text: Array, data: Array) -> None:
    for i in range(offsets.size - 1):
        for byte in range(4):
            data[offsets[i] + 4 * i + byte] = (offsets[i + 1] - offsets[i]) >> 8 * byte
        for at in range(offsets[i], offsets[i + 1]):
            data[at + 4 * i + 4] = text[at]
