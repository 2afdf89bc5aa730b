"""transform: a Parquet file of features for each file of a data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import PurePosixPath
from typing import cast

from tensorops.data.tensor import Inputs, Spec
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features import joins, stored, vocabulary_files
from tensorops.features.calls import Version
from tensorops.ops import Feature, Transform
from tensorops.ops.plan import plan
from tensorops.wire.calls import FilePath
from tensorops.wire.codecs import json
from tensorops_server.jobs import batches
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import formats
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.files import File, blaming
from tensorops_server.jobs.reading.listing import Listing
from tensorops_server.jobs.running.runners import LEAST_SHARE, Phase, Starter
from tensorops_server.jobs.transforming import remote, unstated_types
from tensorops_server.jobs.transforming.task import Executor, OutputFile, Transformer
from tensorops_server.jobs.writing import feature_files, guards, staging

_SUFFIX = ".parquet"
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
    listing: Listing,
    data: DataSet,
    op: Transform,
    output: Location,
    start: Starter,
    executor: Executor,
    *,
    keep: Sequence[str],
    other_inputs: Sequence[Location],
) -> tuple[int, batches.Totals]:
    """The number of rows, and the counts of the inputs' values and of the lookups."""
    # A marker with no bytes and no known ending is not a part.
    files = [file for file in data.files if file.size or formats.split_name(file.location.name)[1]]
    is_file = listing.base is None and _names_a_file(output)
    folder = output.parent if is_file else output
    names = {output.name: files[0]} if is_file else _output_names(listing, files)
    guards.check_spares_inputs(folder, [folder / name for name in names], listing, other_inputs)
    check_alone = None if is_file else guards.check_no_strays
    if check_alone:
        check_alone(folder, names)

    inputs = batches.as_inputs(op, data.schema, batches.no_rows(data.schema))
    _check_row_per_row(op, inputs)
    written = _column_names(op, inputs)
    targets = [
        _output_file(data, name, file, [*written.values()], keep) for name, file in names.items()
    ]
    held = data.held_bytes(together=True) + folder.writing_bytes
    least = _least_share(data, len(written) + len(keep), held)
    with (
        start(least, executor.nbytes) as runner,
        staging.stage(folder, runner, outside=True) as stage,
        # Held open, so that the tasks of this process need not each load the vocabularies.
        nullcontext() if runner.is_remote else closing(executor.open(op)),
    ):
        transformer = Transformer(op, written, executor, stage.folder, runner.share - held)
        unstated_types.check(op.chains(()), data, transformer.reading(1))
        count = min(len(targets), _TASKS_A_SLOT * runner.slots)
        targets.sort(key=lambda target: -target.part.size)
        groups = [targets[i::count] for i in range(count)]
        cores = runner.cores_for([sum(each.part.size for each in group) for group in groups])
        tasks = [partial(transformer, *each) for each in zip(groups, cores, strict=True)]
        results = runner.run(Phase("transform", data.size, "B"), tasks, cores)
        staged = {name: each for files, _ in results for name, each in files.items()}
        stage.publish({name: location for name, (location, _) in staged.items()}, check_alone)
    totals = batches.Totals()
    for _, more in results:
        totals.update(more)
    return sum(rows for _, rows in staged.values()), totals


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


def _names_a_file(output: Location) -> bool:
    suffix = PurePosixPath(output.name).suffix.lower()
    if output.is_folder or not suffix:
        return False
    if suffix != _SUFFIX:
        raise InvalidArgumentError(f"{output} must end in {_SUFFIX}, or be a folder")
    return True


def _output_names(listing: Listing, files: Sequence[File]) -> dict[str, File]:
    names: dict[str, File] = {}
    for file in files:
        path = (listing.base and file.location.under(listing.base)) or file.location.name
        name = formats.split_name(path)[0] + _SUFFIX
        if names.setdefault(name, file) is not file:
            raise InvalidArgumentError(
                f"{names[name].location} and {file.location} would both become {name}"
            )
    return names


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


def _output_file(
    data: DataSet, name: str, file: File, written: Sequence[str], keep: Sequence[str]
) -> OutputFile:
    """The output has the folders of the input, such as `day=1/`, and they are columns too."""
    found = file.layout.found if file.layout else {}
    in_path = [key for key in file.partitions if f"/{key}=" in f"/{name}"]
    kept = [each for each in dict.fromkeys(keep) if each in found or each not in in_path]
    taken = Counter([*written, *dict.fromkeys([*kept, *in_path])])
    if twice := [column for column, count in taken.items() if count > 1]:
        raise InvalidArgumentError(
            f"the output would have two columns {quoted(twice[0])}; rename the feature"
        )
    return OutputFile(name, data.whole(file), kept)
