"""transform: a Parquet file of features for each file of a data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath
from typing import cast

from tensorops.core.codecs import json
from tensorops.core.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.core.ops import Feature, Transform
from tensorops.core.ops.plan import plan
from tensorops.core.tensor import Inputs
from tensorops.sdk.transports.base import FilePath
from tensorops_server.datasets.locations import Listing, Location
from tensorops_server.datasets.reading import formats
from tensorops_server.datasets.reading.data_set import DataSet, File, blaming
from tensorops_server.datasets.reading.formats.base import Dialect
from tensorops_server.datasets.running.runners import LEAST_SHARE, Phase, Runner
from tensorops_server.datasets.transforming import encoding
from tensorops_server.datasets.transforming.encoding import Encoder, Target
from tensorops_server.datasets.transforming.engines import Engine
from tensorops_server.datasets.writing import staging

_SUFFIX = ".parquet"
_TASKS_A_SLOT = 4


def read_features(features: Mapping[str, object] | FilePath) -> Transform:
    if isinstance(features, Mapping):
        return Transform(features=cast("Mapping[str, Feature]", features))  # It checks them.
    location = Location.of(features)
    with blaming(location), location.system.open_input_stream(location.path) as file:
        return Transform(features=json.parse(file.read()))


def least_share(columns: int) -> int:
    """Parquet's reader and writer hold pages and a dictionary of each column."""
    return max(LEAST_SHARE, columns * (6 << 20))


def transform(
    listing: Listing,
    dialect: Dialect,
    op: Transform,
    output: Location,
    runner: Runner,
    engine: Engine,
    *,
    keep: Sequence[str],
    other_inputs: Sequence[Location],
) -> int:
    data = DataSet.open(listing, list(dict.fromkeys([*op.columns, *keep])), dialect)
    # A marker with no bytes and no known ending is not a part.
    files = [file for file in data.files if file.size or formats.split_name(file.location.name)[1]]
    is_file = listing.base is None and _names_a_file(output)
    folder = output.parent if is_file else output
    names = {output.name: files[0]} if is_file else _output_names(listing, files)
    staging.check_spares_inputs(folder, [folder / name for name in names], listing, other_inputs)
    if not is_file:
        _check_no_strays(folder, names)

    inputs = encoding.read_inputs(op, encoding.no_rows(data.schema))
    _check_row_per_row(op, inputs)
    written = list(encoding.column_names(plan(op, inputs)).values())
    targets = [_target(data, name, file, written, keep) for name, file in names.items()]
    with staging.stage(folder, runner) as stage:
        encoder = Encoder(op, engine, stage.folder, runner.share)
        count = min(len(targets), _TASKS_A_SLOT * runner.slots)
        targets.sort(key=lambda target: -target.part.size)
        tasks = [partial(encoder, targets[i::count]) for i in range(count)]
        results = runner.run(Phase("transform", data.size, "B"), tasks)
        staged = {name: each for result in results for name, each in result.items()}
        stage.publish({name: location for name, (location, _) in staged.items()})
    return sum(rows for _, rows in staged.values())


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


def _check_no_strays(folder: Location, names: Mapping[str, File]) -> None:
    """Whoever reads the folder would take them for a part of the output."""
    for found in folder.files() if folder.is_folder else ():
        if found.location.under(folder) not in names:
            raise InvalidArgumentError(
                f"{found.location} is in the output folder, and this run would not replace it; "
                "remove it, or write to another folder"
            )


def _check_row_per_row(op: Transform, inputs: Inputs) -> None:
    for chain in op.chains(inputs):
        specs = [inputs[name].spec for name in chain.inputs]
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
                break


def _target(
    data: DataSet, name: str, file: File, written: Sequence[str], keep: Sequence[str]
) -> Target:
    """The output has the folders of the input, such as `day=1/`, and they are columns too."""
    in_path = [key for key in file.partitions if f"/{key}=" in f"/{name}"]
    kept = [each for each in dict.fromkeys(keep) if each in file.found or each not in in_path]
    taken = Counter([*written, *dict.fromkeys([*kept, *in_path])])
    if twice := [column for column, count in taken.items() if count > 1]:
        raise InvalidArgumentError(
            f"the output would have two columns {quoted(twice[0])}; rename the feature"
        )
    return Target(name, data.whole(file), kept)
