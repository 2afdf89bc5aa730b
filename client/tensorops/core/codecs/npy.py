"""NumPy's .npy: check the header and the exact byte count, then view. Nothing is unpickled."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.lib import format as npy_format

from tensorops.core import dtypes
from tensorops.core.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.core.codecs.reading import Allowance, ReadOptions, named
from tensorops.core.dtypes import Bytes
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, UnsupportedFormatError
from tensorops.core.strings import Strings
from tensorops.core.tensor import (
    Outputs,
    Shape,
    Tensor,
    check_shape,
    check_size,
    join_lod,
    split_lod,
)

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000
_TWO_BYTES = np.dtype("V2")
_DESCRIPTIONS = {name: dtype.str for name, dtype in dtypes.NUMPY.items()} | {"bfloat16": "|V2"}


def decode(body: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    options.refuse_arrow_only()
    return _read(body, options.dtype, allowance, whole=True)[0]


def decode_reply(body: Bytes, names: Sequence[str], dtype_names: Sequence[str | None]) -> Outputs:
    """Read files that lie back to back."""
    flat: Outputs = {}
    for name, dtype in zip(names, dtype_names, strict=True):
        flat[name], end = _read(body, dtype, Allowance(), whole=len(flat) == len(names) - 1)
        body = body[end:]
    return join_lod(flat)


def _read(body: Bytes, name: str | None, allowance: Allowance, whole: bool) -> tuple[Tensor, int]:
    start = _header_size(body[:12].tobytes())
    if start > body.size:
        raise InvalidArgumentError("the .npy is truncated inside its header")
    shape, fortran, dtype = _parse_header(body[:start].tobytes())
    if dtype.kind == "V":
        if name != "bfloat16":
            raise InvalidTypeError(
                "the .npy holds untyped 2-byte elements (V2); if they are bfloat16, "
                "say so with dtype=bfloat16"
            )
        dtype = dtypes.NUMPY[name]
    count = math.prod(shape)
    nbytes = count * dtype.itemsize
    data = body[start:] if whole else body[start : start + nbytes]
    if data.size != nbytes:
        check_size(data.size, nbytes, f"a .npy of {dtype}", shape)
    array = data.view(dtype).reshape(shape, order="F" if fortran else "C")
    if dtype.kind in "SU":
        allowance.spend(3 * nbytes + 16 * count)
    elif fortran or dtype.kind == "b" or not (dtype.isnative and array.flags.aligned):
        allowance.spend(nbytes)
    return named(Tensor.from_numpy(array), name), start + nbytes


def _header_size(prefix: bytes) -> int:
    if len(prefix) < 12 or not prefix.startswith(MAGIC):
        raise InvalidArgumentError("the body is no .npy: it is truncated or lacks the magic bytes")
    if prefix[6:8] not in (b"\1\0", b"\2\0", b"\3\0"):
        raise InvalidArgumentError(f".npy version {prefix[6]}.{prefix[7]} is not 1.0, 2.0 or 3.0")
    fixed = 10 if prefix[6] == 1 else 12
    size = int.from_bytes(prefix[8:fixed], "little")
    if size > _MAX_HEADER_BYTES:
        raise InvalidArgumentError(f"a .npy header of {size} bytes is past {_MAX_HEADER_BYTES}")
    return fixed + size


@lru_cache(maxsize=2048)  # NumPy's reader takes longer than a small call's kernel.
def _parse_header(header: bytes) -> tuple[Shape, bool, np.dtype[Any]]:
    # Version 3 differs from 2 only in how it encodes field names, which no tensor has.
    read = npy_format.read_array_header_1_0 if header[6] == 1 else npy_format.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran, dtype = read(io.BytesIO(header[8:]))
    except Exception:  # The reader evaluates a Python literal, which fails in many ways.
        raise InvalidArgumentError("the .npy header is malformed") from None
    if dtype.hasobject:
        raise InvalidTypeError(
            "the .npy holds pickled objects, which are never loaded; save a numeric or string dtype"
        )
    if dtype != _TWO_BYTES and not (dtype.kind in "SU" and dtype.itemsize):
        dtypes.name_of(dtype)
    return check_shape(shape), fortran, dtype


def encode(outputs: Mapping[str, Tensor]) -> Body:
    """One file per tensor and per level of lod, back to back."""
    return Body.join([file(tensor) for tensor in split_lod(outputs).values()])


def file(tensor: Tensor) -> Body:
    if tensor.dtype != dtypes.STRING:
        return Body.of_array(tensor.data, _header(_DESCRIPTIONS[tensor.dtype], tensor.data.shape))
    strings: Strings = tensor.data
    if strings.ends_in_nul():
        raise UnsupportedFormatError(
            "a string ends in NUL, which NumPy's files would drop; ask for Arrow or JSON"
        )
    width = pc.max(pc.utf8_length(strings.to_arrow())).as_py() or 1
    data = Body(_padded(strings, width), 4 * width * strings.size, computed=True)
    return Body.join([Body.of_bytes(_header(f"<U{width}", tensor.shape)), data])


@lru_cache(maxsize=2048)
def _header(description: str, shape: Shape) -> bytes:
    text = f"{{'descr': '{description}', 'fortran_order': False, 'shape': {shape}, }}"
    size = len(text) + 1 + -(len(text) + 11) % 64
    return b"%b\1\0%b%b\n" % (MAGIC, size.to_bytes(2, "little"), text.ljust(size - 1).encode())


def _padded(strings: Strings, width: int) -> Iterator[Chunk]:
    array = strings.to_arrow()
    rows = max(1, CHUNK_BYTES // (4 * width + 32))
    for start in range(0, strings.size, rows):
        block = array.slice(start, rows).to_numpy(zero_copy_only=False)
        yield from Body.of_array(block.astype(f"<U{width}")).pieces
