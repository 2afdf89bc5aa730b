"""fit of a feature set, which writes its next version."""

import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features import checks, derived, numbering, records, stored, vocabulary_files
from tensorops.features.conversion import arrow_types
from tensorops.features.feature_set import FeatureSet, Limits, written
from tensorops.ops import OPS
from tensorops.ops.base import Chain
from tensorops.wire.calls import FilePath
from tensorops_server.jobs import set_files
from tensorops_server.jobs.fitting import inheriting, partial_data, recording, side_tables
from tensorops_server.jobs.fitting.encoding import Encoding
from tensorops_server.jobs.fitting.job import Target
from tensorops_server.jobs.fitting.passes import Fitting, Workspace, warn_of_remarks, workspace
from tensorops_server.jobs.fitting.profiles import Profile
from tensorops_server.jobs.fitting.vocabulary import Written
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.dialect import Dialect, Keywords
from tensorops_server.jobs.reading.listing import Listing
from tensorops_server.jobs.reading.side_tables import open_all
from tensorops_server.jobs.running.runners import Advance, Phase, Runner, Starter
from tensorops_server.jobs.writing import guards
from tensorops_server.jobs.writing.staging import fresh

_COPIED_AT_ONCE = 8 << 20


def fit(
    listing: Listing | None,
    dialect: Dialect,
    described: FeatureSet,
    output: Location,
    start: Starter,
    *,
    scratch: FilePath | None,
    extend: tuple[FeatureSet, Location] | None,
    tables: Mapping[str, Any],
    table_options: Mapping[str, Keywords],
    encoding: Encoding | None,
) -> tuple[Location, FeatureSet]:
    """`extend` is a version and its folder. `described` is that version, if nothing changes."""
    if not stored.NAME.fullmatch(output.name) or (output / stored.FILE).exists:
        raise InvalidArgumentError(
            f"{output} must be the folder of all the set's versions, such as sets/ranker, "
            "named with letters, digits, _, . and -"
        )
    if output.name in OPS:
        raise InvalidArgumentError(
            f"{output}: {quoted(output.name)} is the name of an op, so no server would load the "
            "set; give its folder another name"
        )
    parent = extend[0] if extend else None
    if described is not parent:
        described = inheriting.with_inputs_of(parent, described) if parent else described
        markers = dict.fromkeys([*described.null_values, *dialect.null_values])
        described = described.changed(null_values=list(markers))
    kept_tables = inheriting.tables_kept(parent, described) if parent else []
    sources = open_all(described, tables, table_options, kept_tables)
    if listing:
        guards.check_spares_inputs(output, [], listing)
    data, absent = partial_data.open_present(
        listing, dialect, described, encoding.keep if encoding else None, is_extension=bool(parent)
    )
    typed, files = _with_types(described, data), dict[str, Written]()
    if extend:
        typed, kept_vocabularies = inheriting.with_constants_of(extend[0], typed)
        not_given = [stored.table_entry(name) for name in kept_tables if name not in sources]
        files = {name: _checked(*extend, name) for name in (*kept_vocabularies, *not_given)}
    kept = {name: each.location for name, each in files.items()}
    chains = partial_data.chains_fed(typed, absent, kept)
    fitting = _fitting(data, dialect, typed, chains, kept) if data else None
    held = max(each.held_bytes for each in (fitting, *sources.values()) if each)
    with workspace(start, held, output, scratch) as work:
        if encoding and data:
            of_tables = [file.location for each in sources.values() for file in each.rows.files]
            encoding.check(data, typed, absent, output, [*of_tables, *kept.values()], work.runner)
        files |= side_tables.copy_all(sources, typed, work)
        if fitting:
            # A vocabulary has no size for a one_hot until it has been extended.
            fitting.written = {
                n: each for n, each in files.items() if n not in fitting.vocabularies
            }
            fitting.is_read_again = bool(encoding)
            fitting.run(work)
            files |= fitting.written
        whole = _with_constants(typed, fitting) if fitting else typed
        if parent:
            whole = _with_widths(whole, files)
            for name in (name for name in sources if name in parent.tables):
                _append_values_of(name, whole, files, work)
        text = written(stored.sealed(whole.description(), _entries(whole, files, work.runner)))
        staged = {
            stored.file_name(name): _copied(location, work)
            if location == kept.get(name)
            else location
            for name, (location, *_) in files.items()
        }
        seen = {name: each.seen for name, each in fitting.profiles.items()} if fitting else {}
        record = recording.record(whole, seen, extend)
        staged[records.FILE] = _staged(records.FILE, written(record.model_dump(mode="json")), work)
        staged[stored.FILE] = _staged(stored.FILE, text, work)
        fitted = FeatureSet.parse(text)
        fitted.record = record
        publish = partial(work.stage.publish_version, staged)
        if encoding and fitting:
            version = encoding.run(fitted, files, start, fitting.data.decoded, publish)
        else:
            version = publish()
    warn_of_remarks(files)
    if fitting:
        _warn_of_nulls(typed, fitting.profiles)
    return version, fitted


def _staged(name: str, text: bytes, work: Workspace) -> Location:
    with (location := work.stage.folder / name).create() as file:
        file.write(text)
    return location


def _checked(parent: FeatureSet, folder: Location, name: str) -> Written:
    """A file of the version that is extended."""
    set_files.check(folder, parent, name)
    size, digest = parent.fitted[name].size, parent.fitted[name].digest
    return Written(folder / stored.file_name(name), size, [], digest)


def _fitting(
    data: DataSet,
    dialect: Dialect,
    typed: FeatureSet,
    chains: list[Chain],
    known: Mapping[str, Location],
) -> Fitting:
    """The fit of these chains, which are those that the data feeds."""
    names = data.schema.names
    dialect = dialect.for_inputs(typed, unread={*typed.columns} - {*names})
    untyped = [name for name in data.untyped if name in typed.columns]
    data = replace(data.of(names, dialect), untyped=untyped)
    fed = checks.lookups(chains)
    targets = {name: each for name, each in _vocabularies(typed, known).items() if name in fed}
    profiles = {name: Profile(typed.null_values) for name in names if name in typed.columns}
    return Fitting(data, chains, targets, typed.null_values, profiles)


def _append_values_of(
    table: str, typed: FeatureSet, files: dict[str, Written], work: Workspace
) -> None:
    """Extend the vocabularies among `files` as if the data had each of a new table's keys once."""
    kind = typed.tables[table].columns[typed.tables[table].key].arrow_type
    keys = side_tables.keys_of(files[stored.table_entry(table)].location, kind)
    chains = side_tables.chains_fed_by(table, kind, typed.chains)
    targets = _vocabularies(typed, {name: each.location for name, each in files.items()})
    remarks = {name: each.remarks for name, each in files.items()}
    Fitting(keys, chains, targets, typed.null_values, written=files).run(work)
    for name in checks.lookups(chains):
        said = dict.fromkeys([*remarks[name], *files[name].remarks])
        files[name] = files[name]._replace(remarks=list(said))


def _copied(file: Location, work: Workspace) -> Location:
    """A file that the new version has in common with the one that it extends."""
    copy = fresh(work.stage.folder)
    with file.open() as source, copy.create() as sink:
        shutil.copyfileobj(source, sink, _COPIED_AT_ONCE)
    return copy


def _with_types(described: FeatureSet, data: DataSet | None) -> FeatureSet:
    """With the stored type of each input that it does not declare, and with its zones."""
    found = {}
    inputs_in_data = (
        [each for each in data.schema if each.name in described.columns] if data else []
    )
    for field in inputs_in_data:
        if arrow_types.is_open(field.type):
            raise InvalidArgumentError(
                f"column {quoted(field.name)} has only nulls; declare its type"
            )
        if field.metadata:
            raise InvalidArgumentError(
                f"column {quoted(field.name)} has a dtype that no input can have"
            )
        found[field.name] = field.type
    inputs = {name: described.declared.get(name) or found[name] for name in described.columns}
    zones = derived.zones_used(checks.plans(described.chains, described.types))
    try:
        return described.changed(inputs=inputs, zones=zones)
    except TensorOpsError as error:
        undeclared = found.keys() - described.inputs.keys()
        if data and (untyped := [name for name in data.untyped if name in undeclared]):
            error.args = (f"{error}. Text files have no types: declare those of {quoted(untyped)}",)
        raise


def _vocabularies(typed: FeatureSet, known: Mapping[str, Location]) -> dict[str, Target]:
    dtypes = checks.vocabulary_dtypes(typed.chains, checks.plans(typed.chains, typed.types))
    return {
        name: Target(
            arrow_types.read_type(name, dtype),
            typed.vocabularies.get(name, Limits()),
            known.get(name),
        )
        for name, dtype in dtypes.items()
    }


def _entries(whole: FeatureSet, files: Mapping[str, Written], runner: Runner) -> dict[str, Any]:
    """The size and the digest of each vocabulary and of each table."""
    names = [*checks.lookups(whole.chains), *map(stored.table_entry, whole.tables)]
    tasks = [partial(_digest, files[name]) for name in names]
    digests = runner.run(Phase("digest", len(tasks), " files"), tasks)
    return {
        name: {"size": files[name].size, "digest": digest}
        for name, digest in zip(names, digests, strict=True)
    }


def _with_constants(typed: FeatureSet, fitting: Fitting) -> FeatureSet:
    inputs = dict(typed.declared)
    for name, profile in fitting.profiles.items():
        if profile.has_odd_numerals:
            inputs[name] = replace(inputs[name], text_only=True)
    return typed.changed(inputs=inputs, **typed.with_steps_of(fitting.chains))


def _with_widths(whole: FeatureSet, files: Mapping[str, Written]) -> FeatureSet:
    """A new one_hot may follow a vocabulary that is kept, in a feature that got no data."""
    sizes = {name: each.size for name, each in files.items()}
    return whole.changed(**whole.with_steps_of(numbering.with_one_hot_sizes(whole.chains, sizes)))


def _digest(file: Written, advance: Advance) -> str:
    if not (digest := file.digest):
        with on_disk([file.location]) as (path,):
            digest = vocabulary_files.digest(path)
    advance(1)
    return digest


def _warn_of_nulls(typed: FeatureSet, profiles: Mapping[str, Profile]) -> None:
    for column, chain in checks.null_refusals(typed.chains):
        if column in profiles and (nulls := profiles[column].seen.nulls):
            reader = "derived column" if chain.defines else "feature"
            warnings.warn(
                f"column {quoted(column)} has {nulls:,} null{'s' * (nulls != 1)}, which "
                f"transform will refuse, since the {reader} {quoted(chain.feature)} does nothing "
                "about them; give it fill_null, or a mask, and fit again",
                stacklevel=4,
            )
