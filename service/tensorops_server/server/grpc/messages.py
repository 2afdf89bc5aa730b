"""Parsing requests, within bounds: a few bytes of protobuf can become a hundred times as many."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from tensorops.data.dtypes import Bytes
from tensorops.errors import InvalidArgumentError, TooLargeError
from tensorops.wire.codecs.reading import Allowance

M = TypeVar("M", bound=Message)

_PLAIN_BYTES = 64 << 10
HEADER_BYTES = 1 << 20
_MAX_FIELD_BYTES = 4 << 20
EXPANSION = 128
_FIELDS_SEARCHED = 16384


def parse(kind: type[M], data: bytes, most: int = _PLAIN_BYTES) -> M:
    """A message that carries no tensor."""
    if len(data) > most:
        raise TooLargeError(f"this {kind.__name__} may take {most} bytes, not {len(data)}")
    return _parse(kind, data)


def parse_with_tensors(
    kind: type[M], message: Bytes, paths: Sequence[Sequence[int]], allowance: Allowance
) -> M:
    """A path is the field numbers that lead to raw tensor data, which does not expand."""
    data = message.data
    fields = len(data)
    if fields > 512:
        fields -= sum(_bytes_at(data, path, iter(range(_FIELDS_SEARCHED))) for path in paths)
    if fields > _MAX_FIELD_BYTES:
        raise TooLargeError(
            f"the fields beside the raw tensor data take {fields} bytes, past the limit of "
            f"{_MAX_FIELD_BYTES}; send elements as raw bytes, and a long lod through Run"
        )
    # The raw data is copied into the parsed message, and out of it again.
    allowance.spend(EXPANSION * fields + 2 * len(data))
    return _parse(kind, as_bytes(message))


def as_bytes(message: Bytes) -> bytes:
    """The object that gRPC gave, unless it has been on disk since. protobuf copies any other."""
    whole = getattr(message.base, "base", None)
    return whole if isinstance(whole, bytes) else message.tobytes()


def _parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"the message is not a valid {kind.__name__}") from None


def _bytes_at(data: memoryview, path: Sequence[int], steps: Iterator[int]) -> int:
    """It stops at anything odd, so the answer is never too large."""
    if not path:
        return len(data)
    total = 0
    while data and next(steps, None) is not None:
        tag, data = _varint(data)
        if tag & 7 != 2:  # Every field around tensor data is length-delimited.
            break
        size, data = _varint(data)
        if tag >> 3 == path[0]:
            total += _bytes_at(data[:size], path[1:], steps)
        data = data[size:]
    return total


def _varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for position, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return value, data[position + 1 :]
    return 0, data[:0]
