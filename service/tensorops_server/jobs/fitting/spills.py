"""Files of counts that did not fit in memory, in bins by the hash of their values.

One file holds several columns, and a block holds several bins if they are small. So neither many
columns nor few rows make for many requests to a store.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data.dtypes import Array
from tensorops_server.jobs.locations import Location

_LEAST_BLOCK_BYTES = 128 << 10


class SpilledRows(NamedTuple):
    """Some rows of a spill."""

    location: Location
    offsets: Sequence[int]
    """Where the blocks that hold them start, and where the last one ends."""
    skipped: int
    rows: int

    def read(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        skipped, left = self.skipped, self.rows
        with self.location.open() as file:
            file.seek(self.offsets[0])
            for size in np.diff(self.offsets).tolist():
                batch = pa.ipc.read_record_batch(file.read_buffer(size), schema).slice(
                    skipped, left
                )
                skipped, left = 0, left - len(batch)
                yield batch


class Spill(NamedTuple):
    """One column's part of a file."""

    column: str
    location: Location
    starts: Array
    """The first row of each bin, and then the number of rows."""
    bins_a_block: int
    offsets: Array

    @property
    def nbytes(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def span(self, bins: range) -> SpilledRows:
        first, last = bins[0] // self.bins_a_block, bins[-1] // self.bins_a_block
        base, start, stop = self.starts[[first * self.bins_a_block, bins.start, bins.stop]].tolist()
        return SpilledRows(
            self.location, self.offsets[first : last + 2].tolist(), start - base, stop - start
        )


def write(location: Location, drained: Iterable[tuple[str, pa.RecordBatch, Array]]) -> list[Spill]:
    """Each column comes with its counts, and the row at which each bin starts."""
    spills = []
    with location.create() as file:
        for column, batch, starts in drained:
            bins = starts.size - 1
            step = min(-(-bins * _LEAST_BLOCK_BYTES // max(batch.get_total_buffer_size(), 1)), bins)
            offsets = [file.tell()]
            for first in range(0, bins, step):
                block = batch[starts[first] : starts[min(first + step, bins)]]
                offsets.append(offsets[-1] + file.write(block.serialize()))
            spills.append(Spill(column, location, starts.astype(np.int32), step, np.array(offsets)))
            del batch, block  # Before the next counter is drained.
    return spills
