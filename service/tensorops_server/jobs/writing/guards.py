"""What an output may not replace, and where it may not lie."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath

from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.features import vocabulary_files
from tensorops_server.jobs.locations import Location, on_disk
from tensorops_server.jobs.reading import globs
from tensorops_server.jobs.reading.listing import Listing, files_in


def check_spares_inputs(
    output: Location, targets: Sequence[Location], listing: Listing, others: Sequence[Location] = ()
) -> None:
    existing = [target for target in targets if not target.is_local or target.exists]
    read = (*others, *(file.location for file in listing.files)) if existing else ()
    inputs = {each.resolved() for each in read}
    for target in existing:
        if target.resolved() in inputs:
            raise InvalidArgumentError(f"{target} is an input, and would be replaced")
        if target.is_local and target.is_folder:
            raise InvalidArgumentError(f"{target} is a folder, where a file is to be written")
    for glob in listing.globs:
        for target in targets:
            if globs.would_read(glob, target):
                raise InvalidArgumentError(
                    f"{target} would become part of the data set {glob}; write somewhere else"
                )
    for folder in listing.folders:
        inside = output.resolved().under(folder.resolved())
        if output.resolved() == folder.resolved() or (inside and not globs.is_hidden(inside)):
            raise InvalidArgumentError(
                f"{output} would become part of the data set {folder}; write somewhere else"
            )


def check_no_strays(folder: Location, names: Collection[str]) -> None:
    """Whoever reads the folder would take them for a part of the output."""
    for found in files_in(folder) if folder.is_folder else ():
        if found.under(folder) not in names:
            raise InvalidArgumentError(
                f"{found} is in the output folder, and this run would not replace it; "
                "remove it, or write to another folder"
            )


def check_no_twins(folder: Location, names: Collection[str]) -> None:
    """A server refuses a folder with two files of one vocabulary, such as a.parquet and a.txt."""
    stems = {PurePosixPath(name).stem for name in names}
    for name in folder.names() if folder.is_folder else ():
        if name not in names and vocabulary_files.name_of(name) in stems:
            raise InvalidArgumentError(
                f"{folder / name} is a vocabulary of the same name as one that this run would "
                "write; remove it, or write to another folder"
            )


def check_keeps_ids(
    folder: Location, staged: Mapping[str, Location], extended: Mapping[str, str]
) -> None:
    """A model may have been trained on the ids of a vocabulary that is there.

    `extended` has the digest of each that the staged one starts with.
    """
    for name in sorted(staged.keys() & folder.names()):
        with on_disk([folder / name]) as (old,), on_disk([staged[name]]) as (new,):
            if (_digest(old) or "") not in (vocabulary_files.digest(new), extended.get(name)):
                raise InvalidArgumentError(
                    f"{folder / name} exists, and this fit would give its values other ids than "
                    "a model may have been trained on; write to another folder, "
                    "or give --extend or --overwrite"
                )


def _digest(path: Path) -> str | None:
    try:
        return vocabulary_files.digest(path)
    except TensorOpsError:  # It is damaged, or of a later release, or no vocabulary at all.
        return None
