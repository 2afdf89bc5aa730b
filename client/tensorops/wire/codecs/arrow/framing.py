"""Checks on IPC messages that pyarrow does not make.

It takes a stream that was cut between two batches for a whole one, ignores what follows the
end, and unpacks compressed buffers whatever their size. So the message headers, which are
flatbuffers, are walked here before it reads anything.
"""

import struct
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, repeat
from typing import Any, NamedTuple

import pyarrow as pa

from tensorops.errors import InvalidArgumentError
from tensorops.wire.codecs.reading import Allowance

FILE_MAGIC = b"ARROW1"
STREAM_MAGIC = b"\xff\xff\xff\xff"

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
# What pyarrow's objects take, in each batch, for an array and for a buffer of its dictionary.
_ARRAY_OVERHEAD, _BUFFER_OVERHEAD = 1024, 128


class _FlatTable:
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

    def table(self, field: int) -> "_FlatTable | None":
        at = self._find(field)
        return None if at is None else _FlatTable(self._data, at)

    def vector(self, field: int, item_bytes: int) -> memoryview:
        at = self._find(field)
        if at is None:
            return self._data[:0]
        start = at + _number("<I", self._data, at)
        return self._data[start + 4 : start + 4 + _number("<I", self._data, start) * item_bytes]

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.vector(field, struct.calcsize(layout)))


def _number(layout: str, data: memoryview, at: int) -> int:
    if not 0 <= at < len(data):
        raise struct.error
    return int(struct.unpack_from(layout, data, at)[0])


class _Message(NamedTuple):
    header: _FlatTable
    body: memoryview
    whole: memoryview


class Selection:
    """Which of a record batch's arrays and buffers belong to the columns in use."""

    def __init__(self, schema: pa.Schema, fields: Collection[int]) -> None:
        used = set(fields)
        # For each array in the order of the format: whether it is used, and its buffers.
        self._arrays = [
            (position in used, buffers)
            for position, kind in enumerate(schema.types)
            for buffers in _buffer_counts(kind)
        ]
        self.arrays_in_use = sum(used for used, _ in self._arrays)

    def buffers_in_use(self, batch: _FlatTable) -> Iterator[bool]:
        variadic = batch.structs(4, "<q")
        for used, buffers in self._arrays:
            if buffers is None:
                buffers = 2 + max(next(variadic, (0,))[0], 0)
            yield from repeat(used, min(buffers, 2**31))
        yield from repeat(True)


def _buffer_counts(kind: pa.DataType) -> Iterator[int | None]:
    """For an array and then its descendants. None stands for a view's own number of them."""
    while isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        yield None
    else:
        no_validity = pa.types.is_null, pa.types.is_union, pa.types.is_run_end_encoded
        yield kind.num_buffers - any(test(kind) for test in no_validity)
    for position in range(kind.num_fields):
        yield from _buffer_counts(kind.field(position).type)


def check(
    data: memoryview, is_file: bool, allowance: Allowance, selection: Selection | None = None
) -> memoryview:
    """Ask for the memory that unpacking will take. Returns what pyarrow is to read."""
    if is_file and data[-len(FILE_MAGIC) :] != FILE_MAGIC:
        raise InvalidArgumentError("the Arrow file is truncated or padded: it must end in ARROW1")
    messages = _file_messages(data) if is_file else _stream_messages(data)
    try:
        has_deltas = _measure(messages, len(data), allowance, selection)
        if is_file or not has_deltas:
            return data
        allowance.spend(len(data))
        return _deltas_first(_stream_messages(data))
    except struct.error:
        raise InvalidArgumentError("the Arrow data is truncated or malformed") from None


def _measure(
    messages: Iterable[_Message], size: int, allowance: Allowance, selection: Selection | None
) -> bool:
    """Returns whether any dictionary has deltas."""
    unpacked = plain = overhead = dictionary_bytes = dictionary_buffers = 0
    has_deltas = False
    for message, body, _ in messages:
        kind, batch = message.number(1, "<B"), message.table(2)
        dictionary = batch if kind == _DICTIONARY_BATCH else None
        if dictionary:
            batch = dictionary.table(1)
        overhead += _ARRAY_OVERHEAD
        if overhead > allowance.limit:
            break
        if batch is None or kind not in (_DICTIONARY_BATCH, _RECORD_BATCH):
            continue
        # Before format 1.0, compression was named in the message's custom metadata, and some
        # types had one buffer more. pyarrow unpacks the dictionaries of unused columns too.
        old = message.number(0, "<h") < 4
        if old and message.table(4) is not None:
            raise InvalidArgumentError("the Arrow data predates format version 1.0")
        chosen = None if dictionary or old else selection
        arrays = chosen.arrays_in_use if chosen else len(batch.vector(1, 16)) // 16
        overhead += _ARRAY_OVERHEAD * arrays
        before, buffers = unpacked + plain, len(batch.vector(2, 16)) // 16
        if batch.table(3) is None:
            plain += sum([length for _, length in batch.structs(2, "<qq") if length > 0])
        else:
            in_use = chosen.buffers_in_use(batch) if chosen else repeat(True)
            for (offset, length), used in zip(batch.structs(2, "<qq"), in_use, strict=False):
                if used and length > 0:
                    unpacked += max(_number("<q", body, offset), length)
        if dictionary:
            has_deltas |= bool(dictionary.number(2, "<?"))
            dictionary_bytes += unpacked + plain - before
            dictionary_buffers = max(dictionary_buffers, buffers)
        else:
            overhead += _BUFFER_OVERHEAD * dictionary_buffers
    if plain > size:
        raise InvalidArgumentError("the Arrow data is malformed: its buffers overlap")
    joined = dictionary_bytes * has_deltas
    allowance.expand(unpacked + joined + overhead, "the unpacked Arrow data")
    return has_deltas


def _deltas_first(messages: Iterable[_Message]) -> memoryview:
    """The stream with each delta right after the dictionary that it extends.

    pyarrow copies the whole dictionary for every batch that follows a delta, which is quadratic.
    """
    runs: list[list[memoryview]] = []
    latest: dict[int, list[memoryview]] = {}
    for message, _, whole in messages:
        dictionary = message.table(2) if message.number(1, "<B") == _DICTIONARY_BATCH else None
        key = dictionary.number(0, "<q") if dictionary else None
        if dictionary and dictionary.number(2, "<?") and key in latest:
            latest[key].append(whole)
            continue
        runs.append([whole])
        if key is not None:
            latest[key] = runs[-1]
    return memoryview(b"".join(chain.from_iterable(runs)))


def _message(data: memoryview, at: int) -> tuple[_FlatTable | None, int]:
    """The header of the message at `at`, or None at the end marker, and where the header ends."""
    if data[at : at + 4] == STREAM_MAGIC:
        at += 4
    size = _number("<I", data, at)
    return _FlatTable(data[at + 4 : at + 4 + size], 0) if size else None, at + 4 + size


def _stream_messages(data: memoryview) -> Iterator[_Message]:
    at = 0
    while at < len(data):
        start = at
        message, at = _message(data, start)
        if message is None:
            if at < len(data):
                raise InvalidArgumentError("the Arrow stream is padded: bytes follow its end")
            return
        size = message.number(3, "<Q")
        yield _Message(message, data[at : at + size], data[start : at + size])
        at += size
    raise InvalidArgumentError(
        "the Arrow stream is truncated: it has no end marker (was its writer closed?)"
    )


def _file_messages(data: memoryview) -> Iterator[_Message]:
    end = len(data) - len(FILE_MAGIC) - 4
    footer = _FlatTable(data, end - _number("<I", data, end))
    for field in (2, 3):
        for offset, header_size, body_size in footer.structs(field, "<QI4xQ"):
            message, body_start = _message(data, offset)
            if message is None or body_start != offset + header_size:
                raise struct.error
            end = body_start + body_size
            yield _Message(message, data[body_start:end], data[offset:end])


class StoredBatch(NamedTuple):
    rows: int
    size: int
    is_compressed: bool


def stored_batches(file: pa.NativeFile, is_file: bool) -> Iterator[StoredBatch]:
    """The record batches of a file or a stream that is not in memory. No body is read."""

    def read(at: int, size: int) -> memoryview:
        if not 0 <= at <= at + size <= file.size():
            raise struct.error
        return memoryview(file.read_at(size, at))

    def header(at: int) -> tuple[_FlatTable | None, int]:
        at += 4 * (read(at, 4) == STREAM_MAGIC)
        message, end = _message(read(at, 4 + _number("<I", read(at, 4), 0)), 0)
        return message, at + end

    def headers() -> Iterator[_FlatTable | None]:
        if is_file:
            end = file.size() - len(FILE_MAGIC) - 4
            size = _number("<I", read(end, 4), 0)
            for offset, _, _ in _FlatTable(read(end - size, size), 0).structs(3, "<QI4xQ"):
                yield header(offset)[0]
            return
        message, at = header(0)
        while message and (at := at + message.number(3, "<Q")) < file.size():
            message, at = header(at)
            yield message

    try:
        for message in headers():
            if message and message.number(1, "<B") == _RECORD_BATCH and (batch := message.table(2)):
                is_compressed = batch.table(3) is not None
                yield StoredBatch(batch.number(0, "<q"), message.number(3, "<q"), is_compressed)
    except struct.error:
        raise InvalidArgumentError("the Arrow data is truncated or malformed") from None
