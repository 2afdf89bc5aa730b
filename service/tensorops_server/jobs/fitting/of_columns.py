"""fit of plain vocabularies, which are a feature set with no name and a lookup for each column."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features import checks, vocabulary_files
from tensorops.features.conversion import arrow_types
from tensorops.features.feature_set import Limits
from tensorops.ops import Feature, Lookup
from tensorops.wire.calls import FilePath
from tensorops_server.jobs.fitting import counted
from tensorops_server.jobs.fitting.job import Target
from tensorops_server.jobs.fitting.passes import Fitting, warn_of_remarks, workspace
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.listing import Listing
from tensorops_server.jobs.running.runners import Starter
from tensorops_server.jobs.writing import guards


def fit(
    listing: Listing,
    dialect: Dialect,
    names: Sequence[str],
    output: Location,
    start: Starter,
    *,
    min_count: int,
    top_k: int | None,
    scratch: FilePath | None,
    overwrite: bool,
    extend: Location | None,
) -> dict[str, int]:
    _check_positive("--min-count", min_count)
    if top_k is not None:
        _check_positive("--top-k", top_k)
    files = {name: _file_name(name) for name in names}
    if not files:
        raise InvalidArgumentError("--columns must name at least one column")
    guards.check_spares_inputs(output, [output / file for file in files.values()], listing)
    guards.check_no_twins(output, files.values())
    data = DataSet.open(listing, list(files), dialect)
    limits = Limits.model_construct(min_count=min_count, top_k=top_k)
    targets = {field.name: Target(_kind(field), limits) for field in data.schema}
    extended: dict[str, str] = {}
    for name in files if extend else ():
        assert extend
        targets[name], extended[files[name]] = _extending(name, targets[name], extend)
    chains = [Feature(name, Lookup(vocabulary=name)).chain(name) for name in files]
    fitting = Fitting(data, chains, targets)
    with workspace(start, fitting.held_bytes, output, scratch) as work:
        fitting.run(work)
        for name, target in targets.items():
            if target.known and _digest_and_dtype(target.known)[0] != extended[files[name]]:
                raise InvalidArgumentError(f"{target.known} was changed during the run")
        staged = {files[name]: each.location for name, each in fitting.written.items()}
        check = None if overwrite else partial(guards.check_keeps_ids, extended=extended)
        work.stage.publish(staged, check)
    warn_of_remarks(fitting.written)
    return {name: each.size for name, each in fitting.written.items()}


def _extending(name: str, target: Target, folder: Location) -> tuple[Target, str]:
    """Also the digest of the vocabulary that is extended."""
    found = [each for each in folder.names() if vocabulary_files.name_of(each) == name]
    if len(found) != 1:
        raise InvalidArgumentError(f"--extend {folder} must have one vocabulary {quoted(name)}")
    digest, dtype = _digest_and_dtype(known := folder / found[0])
    try:
        dtype = checks.common_dtype(dtype, arrow_types.type_name(target.kind))
    except TensorOpsError as error:
        raise error.within(str(known)) from None
    return Target(arrow_types.read_type(name, dtype), target.limits, known), digest


def _digest_and_dtype(known: Location) -> tuple[str, str]:
    with on_disk([known]) as (path,):
        return vocabulary_files.digest(path), vocabulary_files.stored_dtype(path)


def _check_positive(flag: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not 0 < value < 2**63:
        raise InvalidArgumentError(f"{flag} {quoted(value)} must be a positive integer")


def _file_name(column: str) -> str:
    if not column or column.startswith(".") or {"/", "\0"} & {*column}:
        raise InvalidArgumentError(
            f"column {quoted(column)} cannot name a file: it is empty, starts with a dot or has a /"
        )
    return f"{column}.parquet"


def _kind(field: pa.Field) -> pa.DataType:
    kind = arrow_types.element(arrow_types.plain(field.type))
    try:
        if kind == pa.null():
            raise InvalidArgumentError("it has only nulls, and so no type; --types can give one")
        counted.check_countable(kind)
    except TensorOpsError as error:
        raise error.within(f"column {quoted(field.name)}") from None
    return kind
