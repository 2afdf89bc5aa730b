"""Text files, as blocks of whole lines that are parsed several at a time.

A block bounds the memory, and comes the same way from any store, compression or encoding.
"""

from __future__ import annotations

import codecs
import posixpath
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.features.conversion import arrays
from tensorops_server.jobs import tally
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.files import Layout, Piece
from tensorops_server.jobs.reading.formats.base import Format, Reading, Rows
from tensorops_server.jobs.threads import in_order

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
LONGEST_LINE = 8 << 20
FIRST_BYTES = 32 << 10


class Block(NamedTuple):
    line: int
    """The number of its first line in the file."""
    saved: bytes
    """In UTF-8, but with the line ends that the file has."""
    done: float = 0.0
    is_last: bool = False

    @property
    def text(self) -> bytes:
        """With one kind of line end."""
        saved = self.saved
        return saved.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in saved else saved

    def after(self, lines: int) -> Block:
        rest = b"".join(self.saved.splitlines(True)[lines:])
        return self._replace(line=self.line + lines, saved=rest)


class Parsed(NamedTuple):
    marks: pa.Array
    """A text for each row, which shows whether it is a separator."""
    columns: dict[str, pa.Array]
    unfinished: tuple[Block, TensorOpsError] | None = None
    """The lines of a last row that the next block may complete, and the error if it does not."""
    skipped: Mapping[str, int] = {}
    """How many rows were left out, by the label under which they are counted."""

    def rows(self, start: int, stop: int) -> Parsed:
        sliced = {name: each.slice(start, stop - start) for name, each in self.columns.items()}
        return Parsed(self.marks.slice(start, stop - start), sliced)


class Text(Format):
    _mark = f"s{secrets.token_hex(24)}"
    """In the row that stands between two blocks while they are parsed as one."""

    def _parse(self, block: Block, layout: Layout, schema: pa.Schema) -> Parsed:
        raise NotImplementedError

    def _separator(self, layout: Layout) -> str:
        """A line that has the mark."""
        raise NotImplementedError

    def rows(
        self, pieces: Sequence[Piece], layout: Layout, schema: pa.Schema, reading: Reading
    ) -> Iterator[Rows]:
        size = min(reading.batch_bytes // 2, LONGEST_LINE)
        parse = partial(self._parse_together, layout, schema)
        unfinished = None
        for group in in_order(parse, _grouped(self._all_blocks(pieces, size), size), reading.cores):
            for piece, block, parsed in group:
                if unfinished:  # So it did not start with a row, as it was taken to.
                    start = unfinished[0]
                    block = block._replace(line=start.line, saved=start.saved + block.saved)
                if unfinished or parsed is None:
                    with piece.file.blaming():
                        parsed = self._parse(block, layout, schema)
                unfinished = parsed.unfinished
                if unfinished and (block.is_last or len(unfinished[0].saved) > size):
                    with piece.file.blaming():
                        longer = f". Or else its row is longer than {size >> 10} KiB"
                        longer += "; a larger --memory-budget allows more" * (size < LONGEST_LINE)
                        raise InvalidArgumentError(f"{unfinished[1]}{longer * (not block.is_last)}")
                for label, count in parsed.skipped.items():
                    tally.count(label, count)
                if len(parsed.marks):
                    yield Rows(piece, len(parsed.marks), parsed.columns, block.done)

    def _parse_together(
        self, layout: Layout, schema: pa.Schema, group: Sequence[tuple[Piece, Block]]
    ) -> list[tuple[Piece, Block, Parsed | None]]:
        """Starting a parser takes as long as many rows do, so small files share one.

        None leaves a block to be parsed on its own, which also finds the line of an error.
        """
        between = f"{self._separator(layout)}\n".encode()
        results: Sequence[Parsed | None] = [None] * len(group)
        try:
            joined = Block(1, between.join(block.saved for _, block in group))
            parsed = self._parse(group[0][1] if len(group) == 1 else joined, layout, schema)
        except TensorOpsError:
            pass
        else:
            is_separator = pc.is_in(parsed.marks, arrays.texts([self._mark]))
            stops = [*pc.indices_nonzero(is_separator).to_pylist(), len(parsed.marks)]
            if len(group) == 1:
                results = [parsed]
            elif len(stops) == len(group) and not parsed.unfinished:  # No quote took one in.
                first, *others = map(parsed.rows, [0, *(stop + 1 for stop in stops)], stops)
                results = [first._replace(skipped=parsed.skipped), *others]
        return [(*each, result) for each, result in zip(group, results, strict=True)]

    def _all_blocks(self, pieces: Sequence[Piece], size: int) -> Iterator[tuple[Piece, Block]]:
        for piece in pieces:
            file = piece.file
            with file.blaming():
                for block in self._blocks(file.location, file.first_line, size, size):
                    yield piece, block
            file.check_unchanged()

    def _blocks(
        self, location: Location, first_line: int, size: int, longest: int = LONGEST_LINE
    ) -> Iterator[Block]:
        """From `first_line` on. Each ends with a line end, unless it is empty."""
        with location.open() as raw:
            total = raw.size()
            compression = COMPRESSIONS.get(posixpath.splitext(location.path)[1].lower())
            stream = pa.input_stream(raw, compression)
            stream = pa.transcoding_input_stream(stream, self.dialect.encoding, "utf-8")
            line, data = 1, stream.read(size)
            while data:
                if len(data) > size + longest:
                    raise InvalidArgumentError(
                        f"line {line} is longer than {longest >> 10} KiB"
                        + "; a larger --memory-budget allows more" * (longest < LONGEST_LINE)
                    )
                more = stream.read(size)
                if more:  # A \r at the very end may be half of a line end.
                    end = 1 + (data.rfind(b"\n") if b"\n" in data else data.rfind(b"\r", 0, -1))
                    saved, data = data[:end], data[end:] + more
                else:
                    saved, data = data if data.endswith(b"\n") else data + b"\n", b""
                del more
                block = Block(line, _without_marks(saved), raw.tell() / total, not data)
                if data:
                    line += count_lines(block.text)
                yield block.after(first_line - block.line) if block.line < first_line else block


def _without_marks(text: bytes) -> bytes:
    """A byte order mark also stands wherever files were joined."""
    if codecs.BOM_UTF8[:1] not in text:
        return text
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def has_match(text: bytes, pattern: bytes) -> bool:
    """By Arrow's RE2, which is faster than Python's engine and lets other threads run."""
    offsets = pa.py_buffer(np.array([0, len(text)], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(text)])
    return bool(pc.match_substring_regex(whole, pattern).true_count)


def _grouped(
    blocks: Iterable[tuple[Piece, Block]], size: int
) -> Iterator[list[tuple[Piece, Block]]]:
    group: list[tuple[Piece, Block]] = []
    held = 0
    for piece, block in blocks:
        if group and held + len(block.saved) > size:
            yield group
            group, held = [], 0
        group.append((piece, block))
        held += len(block.saved) + 1024  # What Python's objects take.
        if 2 * held >= size:
            yield group
            group, held = [], 0
    if group:
        yield group
