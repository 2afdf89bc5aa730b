"""Ops and tensors as the messages of tensorops.proto."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tensorops.data import decimals, dtypes
from tensorops.data.dtypes import Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Outputs, Tensor, check_levels, join_lod, split_lod
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.v1 import tensorops_pb2 as pb
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.body import Body, Chunk
from tensorops.wire.codecs.reading import Allowance, ReadOptions

SERVICE = pb.DESCRIPTOR.services_by_name["TensorOps"].full_name
ERROR_DOMAIN = "tensorops"
STATUS_KEY = "grpc-status-details-bin"


def write_tensor(tensor: Tensor, message: pb.Tensor, as_arrow: str | None = None) -> None:
    """Fill `message` with raw bytes, or with an Arrow stream of one column named `as_arrow`."""
    if as_arrow:
        message.arrow.SetInParent()
        message.data = arrow.encode({as_arrow: tensor}).read()
        return
    message.dtype = tensor.dtype
    message.shape.extend(tensor.shape)
    message.data = Body.of_tensor(_valid_under_nulls(tensor)).read()
    if tensor.nulls is not None:
        message.nulls = tensor.nulls.tobytes()
    for level in tensor.lod:
        message.lod.add(lengths=level.tolist())


def _valid_under_nulls(tensor: Tensor) -> Tensor:
    """Arrow allows anything under a null, but raw data is checked apart from its nulls."""
    if tensor.nulls is None or tensor.dtype in dtypes.NUMPY or tensor.dtype == dtypes.UUID:
        return tensor
    data = tensor.data
    if not isinstance(data, Strings):
        return tensor.with_data(np.where(tensor.nulls, 0, data))
    if dtypes.kind(tensor.dtype) == dtypes.DECIMAL:
        rows = decimals.to_fixed(data, 32) * ~tensor.nulls.reshape(-1, 1)
        return tensor.with_data(decimals.from_fixed(rows, tensor.dtype).reshape(data.shape))
    if not data.lengths.any(where=tensor.nulls.reshape(-1)):
        return tensor
    return tensor.with_data(data.take(np.arange(data.size).reshape(data.shape), tensor.nulls))


def read_tensor(message: pb.Tensor, allowance: Allowance) -> Tensor:
    if message.lod and message.HasField("arrow"):
        raise InvalidArgumentError("an Arrow stream has its own lod, as a List column")
    check_levels(len(message.lod))
    tensor = _read(message, np.frombuffer(message.data, np.uint8), allowance)
    if nulls := message.nulls:
        if message.HasField("arrow") or len(nulls) != math.prod(tensor.shape):
            raise InvalidArgumentError(
                f"nulls has {len(nulls)} bytes, but must have one for each element of raw data"
            )
        allowance.spend(2 * len(nulls))
        tensor = tensor.with_nulls((np.frombuffer(nulls, np.uint8) != 0).reshape(tensor.shape))
    return tensor.with_lod([np.fromiter(level.lengths[:], np.int64) for level in message.lod])


def _read(about: pb.Tensor | pb.TensorHeader, data: Bytes, allowance: Allowance) -> Tensor:
    if not about.HasField("arrow"):
        return Tensor.from_bytes(data, about.dtype, about.shape)
    if about.shape:
        raise InvalidArgumentError("an Arrow stream has its own shape; leave shape empty")
    given = {field.name: value for field, value in about.arrow.ListFields()}
    return arrow.decode(data, ReadOptions(about.dtype or None, **given), allowance)


def write_stream(
    tensors: Mapping[str, Tensor], as_arrow: bool = False
) -> tuple[list[pb.TensorHeader], Body]:
    """The headers of tensors, and the bytes that follow them in chunks."""
    headers, bodies = [], []
    if not as_arrow:
        tensors = split_lod({name: _valid_under_nulls(each) for name, each in tensors.items()})
    for name, tensor in tensors.items():
        if as_arrow:
            body, header = arrow.encode({name: tensor}), pb.TensorHeader(arrow={})
        else:
            body = Body.of_tensor(tensor)
            header = pb.TensorHeader(dtype=tensor.dtype, shape=tensor.shape)
        header.name, header.byte_size = name, body.nbytes or 0
        headers.append(header)
        bodies.append(body)
    return headers, Body.join(bodies)


def write_chunk(chunk: Chunk) -> bytes:
    """A serialised RunRequest or RunResponse. protobuf would copy the data three more times."""
    return b"".join((_chunk_prefix(len(chunk)), chunk))


def read_chunk(message: bytes) -> memoryview | None:
    """The data of a message that is a chunk and nothing else. Any other needs parsing."""
    for start in range(2, 7):
        if start <= len(message) and message[:start] == _chunk_prefix(len(message) - start):
            return memoryview(message)[start:]
    return None


def _chunk_prefix(size: int) -> bytes:
    """The field's tag, and its size as a varint."""
    *low, high = [size >> shift & 0x7F for shift in range(0, size.bit_length() or 1, 7)]
    return bytes([pb.RunRequest.CHUNK_FIELD_NUMBER << 3 | 2, *(bits | 0x80 for bits in low), high])


def stream_size(headers: Iterable[pb.TensorHeader]) -> int:
    return sum(header.byte_size for header in headers)


def read_stream(headers: Sequence[pb.TensorHeader], data: Bytes, allowance: Allowance) -> Outputs:
    flat = {}
    for header in headers:
        if header.name in flat:
            raise InvalidArgumentError(f"the tensor {quoted(header.name)} is given twice")
        flat[header.name] = read_part(header, data[: header.byte_size], allowance)
        data = data[header.byte_size :]
    return join_lod(flat)


def read_part(header: pb.TensorHeader, data: Bytes, allowance: Allowance) -> Tensor:
    if data.ctypes.data % 8:  # It follows a tensor of an odd size, and will be copied.
        allowance.spend(data.size)
    return _read(header, data, allowance)
