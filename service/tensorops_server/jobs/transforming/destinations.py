"""Where a transform writes: a Parquet file for each file of the data set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tensorops.errors import InvalidArgumentError, quoted
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading import formats
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.files import File
from tensorops_server.jobs.reading.listing import Listing
from tensorops_server.jobs.transforming.task import OutputFile
from tensorops_server.jobs.writing import guards
from tensorops_server.jobs.writing.staging import Check

_SUFFIX = ".parquet"


class Destination(NamedTuple):
    folder: Location
    sources: Mapping[str, File]
    """By its path from the folder, the file that an output is made from."""
    check: Check | None
    """What must still hold of the folder when the files are published."""

    def files(self, data: DataSet, written: Sequence[str], keep: Sequence[str]) -> list[OutputFile]:
        """`written` are the columns that the features make."""
        return [
            _output_file(data, name, file, written, keep) for name, file in self.sources.items()
        ]


def find(
    listing: Listing, data: DataSet, output: Location, other_inputs: Sequence[Location] = ()
) -> Destination:
    """It is refused if it would replace an input, or be mixed with other files."""
    # A marker with no bytes and no known ending is not a part.
    files = [file for file in data.files if file.size or formats.split_name(file.location.name)[1]]
    is_file = listing.base is None and _names_a_file(output)
    folder = output.parent if is_file else output
    names = {output.name: files[0]} if is_file else _output_names(listing, files)
    guards.check_spares_inputs(folder, [folder / name for name in names], listing, other_inputs)
    if is_file:
        return Destination(folder, names, None)
    guards.check_no_strays(folder, names)
    return Destination(folder, names, guards.check_no_strays)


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
