"""NumPy's .npy: check the header and the exact byte count, then view. Nothing is unpickled."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.lib import format as npy_format

from tensorops.data import dtypes
from tensorops.data.dtypes import Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import (
    Shape,
    Tensor,
    check_shape,
    check_size,
    split_lod,
)
from tensorops.errors import InvalidArgumentError, InvalidTypeError, UnsupportedFormatError
from tensorops.wire.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.wire.codecs.reading import Allowance, ReadOptions, named

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_000
# The dtypes that travel as untyped bytes.
_UNTYPED = {np.dtype("V2"): "bfloat16", np.dtype("V16"): dtypes.UUID}
_DESCRIPTIONS = {name: dtype.str for name, dtype in dtypes.NUMPY.items()} | {"bfloat16": "|V2"}


def decode(body: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    options.refuse_arrow_only()
    name = options.dtype
    start = _header_size(body[:12].tobytes())
    if start > body.size:
        raise InvalidArgumentError("the .npy is truncated inside its header")
    shape, fortran, dtype = _parse_header(body[:start].tobytes())
    if dtype.kind == "V":
        if name != (meant := _UNTYPED[dtype]):
            raise InvalidTypeError(
                f"the .npy holds untyped {dtype.itemsize}-byte elements (V{dtype.itemsize}); "
                f"if they are {meant}, say so with dtype={meant}"
            )
        dtype = dtypes.NUMPY.get(meant, dtype)
    count = math.prod(shape)
    nbytes = count * dtype.itemsize
    data = body[start:]
    if data.size != nbytes:
        check_size(data.size, nbytes, f"a .npy of {dtype}", shape)
    array = data.view(dtype).reshape(shape, order="F" if fortran else "C")
    if dtype.kind == "V" and name == dtypes.UUID:
        allowance.spend(8 * count + nbytes * fortran)
        text = array.reshape(-1).view(np.uint8)
        return Tensor(Strings.from_fixed(text, 16, shape), name)
    allowance.spend(2 * count * (dtype.kind in "mM"))
    if dtype.kind in "SU":
        is_ascii = dtype.kind == "U" and data.view(f"{dtype.byteorder}u4").max(initial=0) < 0x80
        copies = fortran + (not (dtype.isnative and array.flags.aligned))
        allowance.spend(copies * nbytes + 2 * nbytes // (4 if is_ascii else 1) + 16 * count)
    elif fortran or dtype.kind == "b" or not (dtype.isnative and array.flags.aligned):
        allowance.spend(nbytes)
    tensor = Tensor.from_numpy(array)
    if tensor.dtype == dtypes.BYTES and name is None:
        # `S` drops NULs from the end, so it is not taken for binary data unasked.
        raise InvalidArgumentError("a string is not valid UTF-8; to read bytes, set dtype=bytes")
    return named(tensor, name, allowance)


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
    if dtype not in _UNTYPED and not (dtype.kind in "SU" and dtype.itemsize):
        dtypes.name_of(dtype)
    return check_shape(shape), fortran, dtype


def encode(outputs: Mapping[str, Tensor]) -> Body:
    """One file per tensor and per level of lod, back to back."""
    return Body.join([file(tensor) for tensor in split_lod(outputs).values()])


def file(tensor: Tensor) -> Body:
    if tensor.dtype in dtypes.NUMPY:
        return Body.of_array(tensor.data, _header(_DESCRIPTIONS[tensor.dtype], tensor.data.shape))
    if dtypes.kind(tensor.dtype) in dtypes.TEMPORAL:
        description = dtypes.time_dtype(tensor.dtype).str
        return Body.of_array(tensor.data, _header(description, tensor.data.shape))
    if dtypes.kind(tensor.dtype) == dtypes.DECIMAL:
        raise UnsupportedFormatError("NumPy's files have no decimals; ask for Arrow or JSON")
    strings: Strings = tensor.data
    if tensor.dtype == dtypes.UUID:
        return Body.of_array(strings.text, _header("|V16", strings.shape))
    if strings.ends_in_nul():
        raise UnsupportedFormatError(
            "a string ends in NUL, which NumPy's files would drop; ask for Arrow or JSON"
        )
    if tensor.dtype == dtypes.BYTES:
        padded = np.dtype(f"S{strings.lengths.max(initial=1)}")
    else:
        padded = np.dtype(f"<U{pc.max(pc.utf8_length(strings.to_arrow())).as_py() or 1}")
    data = Body(_padded(strings, padded), padded.itemsize * strings.size, computed=True)
    return Body.join([Body.of_bytes(_header(padded.str, tensor.shape)), data])


@lru_cache(maxsize=2048)
def _header(description: str, shape: Shape) -> bytes:
    text = f"{{'descr': '{description}', 'fortran_order': False, 'shape': {shape}, }}"
    size = len(text) + 1 + -(len(text) + 11) % 64
    return b"%b\1\0%b%b\n" % (MAGIC, size.to_bytes(2, "little"), text.ljust(size - 1).encode())


def _padded(strings: Strings, dtype: np.dtype[Any]) -> Iterator[Chunk]:
    read = strings.to_bytes if dtype.kind == "S" else strings.to_text
    rows = max(1, CHUNK_BYTES // (dtype.itemsize + 32))
    for start in range(0, strings.size, rows):
        yield from Body.of_array(np.array(read(start, start + rows), dtype)).pieces
