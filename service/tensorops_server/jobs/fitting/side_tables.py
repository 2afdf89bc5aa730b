"""What `fit` does for side tables: copying each into the version, and finding what one feeds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, TensorOpsError, TooLargeError, quoted
from tensorops.features import checks, derived, stored, table_files
from tensorops.features.feature_set import FeatureSet
from tensorops.features.sql.compute import Compute
from tensorops.features.table_files import KEY_COLUMN
from tensorops.ops import Join, Pad, Unique
from tensorops.ops.base import Chain
from tensorops_server.engine.cpu.lookup import loading
from tensorops_server.jobs import tally
from tensorops_server.jobs.fitting.passes import Workspace
from tensorops_server.jobs.fitting.vocabulary import Written
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import read_dialect
from tensorops_server.jobs.reading.formats.base import Reading
from tensorops_server.jobs.reading.listing import Entry, Listing
from tensorops_server.jobs.reading.side_tables import TableSource
from tensorops_server.jobs.running.runners import Advance, Phase
from tensorops_server.jobs.writing.staging import fresh

_MOST_BATCH_BYTES = 4 << 20


def copy_all(
    sources: Mapping[str, TableSource], described: FeatureSet, work: Workspace
) -> dict[str, Written]:
    """The staged copy of each table, by its name among the version's fitted files."""
    joins = [step for each in described.chains for step in each.steps if isinstance(step, Join)]
    joined = {(step.table, step.column) for step in joins}
    runner, tasks = work.runner, []
    scratch = work.scratch.path if work.scratch.is_local else None
    for name, source in sources.items():
        table, share = source.declared, runner.share - source.held_bytes
        columns = [each for each in table.columns if each != table.key or (name, each) in joined]
        reading = Reading(share, min(share // 32, _MOST_BATCH_BYTES), scratch=scratch)
        room = runner.share * runner.threads // 2
        tasks.append(partial(_copy, name, source, columns, reading, work.stage.folder, room))
    copies = runner.run(Phase("tables", len(tasks), " tables"), tasks) if tasks else []
    return dict(zip(map(stored.table_entry, sources), copies, strict=True))


def _copy(
    name: str,
    source: TableSource,
    columns: Sequence[str],
    reading: Reading,
    folder: Location,
    room: int,
    advance: Advance,
) -> Written:
    """The copy is then loaded as a server would load it, which finds any repeated key."""
    location, table = fresh(folder, table_files.SUFFIX), source.declared
    fields = [(KEY_COLUMN, table.key), *((each, each) for each in columns)]
    schema = pa.schema([(field, table.columns[column].arrow_type) for field, column in fields])
    try:
        with (
            tally.within(f"table {quoted(name)}"),
            location.create() as sink,
            pa.ipc.new_file(sink, schema) as writer,
        ):
            for _, cells in source.batches(reading):
                batch = pa.record_batch([cells[column] for _, column in fields], schema=schema)
                if keyless := batch[0].null_count:
                    tally.count("rows left out for a null key", keyless)
                    batch = batch.filter(batch[0].is_valid())
                writer.write_batch(batch)
                advance(0)
        with on_disk([location]) as (path,):
            if (nbytes := loading.estimate([path])) > room:
                raise TooLargeError(
                    f"it takes about {nbytes >> 20} MiB, which is more than half of the memory "
                    "budget; raise --memory-budget, or declare fewer columns"
                )
            try:
                (loaded,) = loading.build([path])
            except loading.RepeatedValueError as error:
                keys = pa.chunked_array(table_files.batches(path, 0))
                raise _repeated(keys.slice(error.row, 1), source, reading) from None
    except TensorOpsError as error:
        raise error.within(f"tables[{quoted(name)}]") from None
    advance(1)
    return Written(location, loaded.size, [], loaded.digest)


def _repeated(key: pa.ChunkedArray, source: TableSource, reading: Reading) -> TensorOpsError:
    """Read the rows again, to tell the first two with this key as the user would count them."""

    def places() -> Iterator[str]:
        rows_before = Counter[str]()
        for origin, columns in source.batches(reading):
            keys = columns[source.declared.key]
            for row in pc.indices_nonzero(pc.is_in(keys, key)).to_pylist():
                yield f"row {rows_before[origin] + row} of {origin}"
            rows_before[origin] += len(keys)

    return InvalidArgumentError(
        f"the key {quoted(str(key[0]))} occurs twice, in {' and in '.join(islice(places(), 2))}; "
        f"keep one row for each {quoted(source.declared.key)}"
    )


def keys_of(copy: Location, kind: pa.DataType) -> DataSet:
    """The keys of a staged table, as the data of a fit."""
    listing = Listing([Entry(copy, {})], [], [], None, pa.schema([]))
    return DataSet.open(listing, [KEY_COLUMN], read_dialect(types={KEY_COLUMN: kind}))


def chains_fed_by(table: str, kind: pa.DataType, chains: Sequence[Chain]) -> list[Chain]:
    """All that follows from a row of this table alone, as chains that start from its key."""
    fed: list[Chain] = []
    defined: set[str | None] = set()
    for chain in chains:
        # These two make no values of their own, and may need the lists that keys came in.
        steps = [step for step in chain.steps if not isinstance(step, Pad | Unique)]
        joins = [at for at, s in enumerate(steps) if isinstance(s, Join) and s.table == table]
        if joins:
            fed.append(replace(chain, steps=steps[joins[-1] :], inputs=(KEY_COLUMN,)))
        elif steps and defined.issuperset(chain.inputs) and _takes(chain, fed, kind):
            fed.append(replace(chain, steps=steps))
        else:
            continue
        defined.add(chain.defines)
    return fed


def _takes(chain: Chain, fed: Sequence[Chain], kind: pa.DataType) -> bool:
    """An expression on what a list of keys gave means nothing for a single key."""
    try:
        if isinstance(chain.steps[0], Compute):
            checks.plans([*derived.needed_by([chain], fed), chain], {KEY_COLUMN: kind})
    except TensorOpsError:
        return False
    return True
