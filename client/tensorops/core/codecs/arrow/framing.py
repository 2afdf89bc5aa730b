"""Checks on IPC messages that pyarrow does not make.

It takes a stream that was cut between two batches for a whole one, ignores what follows the
end, and unpacks compressed buffers whatever their size. So the message headers, which are
flatbuffers, are walked here before it reads anything.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from tensorops.core.codecs.reading import Allowance
from tensorops.core.errors import InvalidArgumentError

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
# What pyarrow's objects take, in each batch, for an array and for a buffer of its dictionary.
_ARRAY_OVERHEAD, _BUFFER_OVERHEAD = 1024, 128


class _Table:
    """A flatbuffer table. Fields go by their position in Arrow's Message.fbs and File.fbs."""

    def __init__(self, data: memoryview, pointer: int) -> None:
        self._data = data
        self._start = pointer + _number("<I", data, pointer)
        self._vtable = self._start - _number("<i", data, self._start)

    def _find(self, field: int) -> int | None:
        slot = 4 + 2 * field
        if slot >= _number("<H", self._data, self._vtable):
            return None
        offset = _number("<H", self._data, self._vtable + slot)
        return self._start + offset if offset else None

    def number(self, field: int, layout: str) -> int:
        at = self._find(field)
        return 0 if at is None else _number(layout, self._data, at)

    def table(self, field: int) -> "_Table | None":
        at = self._find(field)
        return None if at is None else _Table(self._data, at)

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        at = self._find(field)
        if at is None:
            return iter(())
        start = at + _number("<I", self._data, at)
        size = _number("<I", self._data, start) * struct.calcsize(layout)
        return struct.iter_unpack(layout, self._data[start + 4 : start + 4 + size])


def _number(layout: str, data: memoryview, at: int) -> int:
    if not 0 <= at < len(data):
        raise struct.error
    return int(struct.unpack_from(layout, data, at)[0])


def check_stream(data: memoryview, allowance: Allowance) -> None:
    _check(_stream_messages(data), len(data), allowance)


def check_file(data: memoryview, allowance: Allowance) -> None:
    if data[-len(FILE_MAGIC) :] != FILE_MAGIC:
        raise InvalidArgumentError("the Arrow file is truncated or padded: it must end in ARROW1")
    _check(_file_messages(data), len(data), allowance)


def _check(messages: Iterable[tuple[_Table, memoryview]], size: int, allowance: Allowance) -> None:
    unpacked = plain = overhead = dictionary_buffers = 0
    dictionary_bytes: dict[int, int] = {}
    try:
        for message, body in messages:
            kind, batch = message.number(1, "<B"), message.table(2)
            dictionary = batch if kind == _DICTIONARY_BATCH else None
            if dictionary:
                batch = dictionary.table(1)
            overhead += _ARRAY_OVERHEAD
            if batch is None or kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
                continue
            overhead += _ARRAY_OVERHEAD * sum(1 for _ in batch.structs(1, "<qq"))
            compressed = batch.table(3) is not None
            # Before format 1.0, compression was named in the message's custom metadata.
            if message.number(0, "<h") < 4 and message.table(4) is not None:
                raise InvalidArgumentError("the Arrow data predates format version 1.0")
            before, buffers = unpacked + plain, 0
            for offset, length in batch.structs(2, "<qq"):
                buffers += 1
                if compressed and length > 0:
                    unpacked += max(_number("<q", body, offset), length)
                else:
                    plain += max(length, 0)
            if dictionary:
                key, added = dictionary.number(0, "<q"), unpacked + plain - before
                is_delta = dictionary.number(2, "<?")
                dictionary_bytes[key] = added + is_delta * dictionary_bytes.get(key, 0)
                overhead += is_delta * dictionary_bytes[key]  # pyarrow copies all of it.
                dictionary_buffers = max(dictionary_buffers, buffers)
            else:
                overhead += _BUFFER_OVERHEAD * dictionary_buffers
            if overhead > allowance.limit:
                break
    except struct.error:
        raise InvalidArgumentError("the Arrow data is truncated or malformed") from None
    if plain > size:
        raise InvalidArgumentError("the Arrow data is malformed: its buffers overlap")
    allowance.expand(unpacked + overhead, "the unpacked Arrow data")


def _message(data: memoryview, at: int) -> tuple[_Table | None, int]:
    """The header of the message at `at`, or None at the end marker, and where the header ends."""
    if data[at : at + 4] == STREAM_MAGIC:
        at += 4
    size = _number("<I", data, at)
    return _Table(data[at + 4 : at + 4 + size], 0) if size else None, at + 4 + size


def _stream_messages(data: memoryview) -> Iterator[tuple[_Table, memoryview]]:
    at = 0
    while at < len(data):
        message, at = _message(data, at)
        if message is None:
            if at < len(data):
                raise InvalidArgumentError("the Arrow stream is padded: bytes follow its end")
            return
        size = message.number(3, "<Q")
        yield message, data[at : at + size]
        at += size
    raise InvalidArgumentError(
        "the Arrow stream is truncated: it has no end marker (was its writer closed?)"
    )


def _file_messages(data: memoryview) -> Iterator[tuple[_Table, memoryview]]:
    end = len(data) - len(FILE_MAGIC) - 4
    footer = _Table(data, end - _number("<I", data, end))
    for field in (2, 3):
        for offset, header_size, body_size in footer.structs(field, "<QI4xQ"):
            message, body_start = _message(data, offset)
            if message is None or body_start != offset + header_size:
                raise struct.error
            yield message, data[body_start : body_start + body_size]
