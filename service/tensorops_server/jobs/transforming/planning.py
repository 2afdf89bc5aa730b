"""transform: a Parquet file of features for each file of a data set."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import cast

from tensorops.data.tensor import Inputs, Spec
from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.features import joins, stored, vocabulary_files
from tensorops.features.calls import Version
from tensorops.ops import Feature, Transform
from tensorops.ops.plan import plan
from tensorops.wire.calls import FilePath
from tensorops.wire.codecs import json
from tensorops_server.engine.series import InputSeries
from tensorops_server.jobs import batches
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.files import blaming
from tensorops_server.jobs.running.runners import LEAST_SHARE, Phase, Runner, Starter
from tensorops_server.jobs.transforming import remote, unstated_types
from tensorops_server.jobs.transforming.destinations import Destination
from tensorops_server.jobs.transforming.drift import Drift
from tensorops_server.jobs.transforming.task import Executor, OutputFile, Transformed, Transformer
from tensorops_server.jobs.writing import feature_files, staging

_TASKS_A_SLOT = 4
_LEAST_LEFT = 28 << 20
_COLUMN_BYTES = 128 << 10
_GROWTH = 4  # From a file's size to that of its features in memory, as a rule.


def read_features(features: Mapping[str, object] | FilePath) -> Transform:
    if isinstance(features, Mapping):
        return Transform(features=cast("Mapping[str, Feature]", features))  # It checks them.
    location = Location.of(features)
    with blaming(location), location.system.open_input_stream(location.path) as file:
        return Transform(features=json.parse(file.read()))


def vocabularies_in(folder: Location, op: Transform) -> dict[str, Location]:
    """By name, the files of the vocabularies that the op looks up, and of the tables it joins."""
    if not folder.is_folder:
        raise InvalidArgumentError(f"--vocabularies {folder} is not a folder")
    files: dict[str, list[str]] = {}
    for file in folder.names():
        if name := vocabulary_files.name_of(file):
            files.setdefault(name, []).append(file)
    found = {}
    for name in remote.vocabulary_names(op, files, str(folder)):
        first, *twins = files[name]
        if twins:
            raise InvalidArgumentError(f"{folder / twins[0]}: {first} has the same name")
        found[name] = folder / first
    if isinstance(op, Version):
        found |= {name: folder / stored.file_name(name) for name in joins.tables_read(op.needed)}
    return found


def transform(
    data: DataSet,
    op: Transform,
    destination: Destination,
    start: Starter,
    executor: Executor,
    keep: Sequence[str],
    publish_first: Callable[[], object] | None = None,
) -> tuple[int, Drift]:
    """Gives the number of rows. `publish_first` publishes what belongs with the files."""
    inputs = batches.as_inputs(op, data.schema, batches.no_rows(data.schema))
    _check_row_per_row(op, inputs)
    written = _column_names(op, inputs)
    targets = destination.files(data, [*written.values()], keep)
    held = data.held_bytes(together=True) + destination.folder.writing_bytes
    least = _least_share(data, len(written) + len(keep), held)
    with (
        start(least, executor.nbytes) as runner,
        staging.stage(destination.folder, runner, outside=True) as stage,
    ):
        share = runner.share - held
        if data.decoded:
            room = runner.slots * (runner.share - least)
            share -= data.decoded.close_within(room) // runner.slots
        transformer = Transformer(op, written, executor, stage.folder, share)
        unstated_types.check(op.chains(()), data, transformer.reading(1))
        results = _run(runner, transformer, targets, data.size)
        staged = {name: each for files, _ in results for name, each in files.items()}
        locations = {name: location for name, (location, _) in staged.items()}
        stage.publish(locations, destination.check, publish_first)
    totals = batches.Totals()
    for _, more in results:
        totals.update(more)
    for name in op.columns:  # They were nulls by the time that the engine saw them.
        if invalid := runner.report.invalid(name):
            totals[InputSeries(name), "null"] -= invalid
            totals[InputSeries(name), "invalid"] += invalid
    return sum(rows for _, rows in staged.values()), Drift.of(totals, executor.digests)


def _run(
    runner: Runner, transformer: Transformer, targets: Sequence[OutputFile], size: int
) -> list[Transformed]:
    count = min(len(targets), _TASKS_A_SLOT * runner.slots)
    by_size = sorted(targets, key=lambda target: -target.part.size)
    groups = [by_size[i::count] for i in range(count)]
    cores = runner.cores_for([sum(each.part.size for each in group) for group in groups])
    tasks = [partial(transformer, *each) for each in zip(groups, cores, strict=True)]
    # Held open, so that the tasks of this process need not each load the vocabularies.
    with nullcontext() if runner.is_remote else closing(transformer.executor.open(transformer.op)):
        return runner.run(Phase("transform", size, "B"), tasks, cores)


def _column_names(op: Transform, inputs: Inputs) -> dict[str, str]:
    """By output of the call, its column: a feature's first output takes the feature's name."""
    names = {
        chain.prefix + output: chain.prefix + output if position else str(chain.feature)
        for chain, stages in plan(op, inputs).chains
        for position, output in enumerate(stages[-1].outputs)
    }
    if not isinstance(op, Version):
        return names
    matrices = {key: key.rpartition(".")[0] for key, _, _ in op.groups}
    return {key: names[key] for key in op.alone} | matrices


def _least_share(data: DataSet, columns: int, held: int) -> int:
    """Beside what open files hold, it has room for batches, and for the output's footer."""
    output_bytes = _GROWTH * max(file.size for file in data.files)
    left = max(
        _LEAST_LEFT + columns * _COLUMN_BYTES, feature_files.least_share(columns, output_bytes)
    )
    return max(LEAST_SHARE, left + held)


def _check_row_per_row(op: Transform, inputs: Inputs) -> None:
    derived: dict[str, Spec] = {}
    for chain in op.chains(inputs):
        specs = [derived.get(name) or inputs[name].spec for name in chain.inputs]
        for position, step in enumerate(chain.steps):
            try:
                if not step.keeps_rows(specs[0]):
                    raise InvalidArgumentError(
                        "it does not give a row for each row, from that row alone, "
                        "as a data set's features must"
                    )
            except TensorOpsError as error:
                raise chain.blame(error, position) from None
            try:
                specs = list(step.plan(*specs).values())[:1]
            except (TensorOpsError, TypeError):  # `plan` tells of it.
                return
        if chain.defines:
            derived[chain.defines] = specs[0]
