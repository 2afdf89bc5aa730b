"""Outputs are written under hidden names, and take their own only when all are complete."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from pyarrow import fs

from tensorops.core.errors import InvalidArgumentError
from tensorops.sdk.transports.base import FilePath
from tensorops_server.datasets.locations import Listing, Location, is_hidden, would_read
from tensorops_server.datasets.running.runners import Advance, Phase, Runner

_MARK = "job"
_MOST_COPIED_BY_S3 = 5 << 30


def check_spares_inputs(
    output: Location, targets: Sequence[Location], listing: Listing, others: Sequence[Location] = ()
) -> None:
    inputs = {each.resolved() for each in (*others, *(file.location for file in listing.files))}
    for target in targets:
        if target.resolved() in inputs:
            raise InvalidArgumentError(f"{target} is an input, and would be replaced")
        if target.is_local and target.is_folder:
            raise InvalidArgumentError(f"{target} is a folder, where a file is to be written")
        for glob in listing.globs:
            if would_read(glob, target):
                raise InvalidArgumentError(
                    f"{target} would become part of the data set {glob}; write somewhere else"
                )
    for folder in listing.folders:
        inside = output.resolved().under(folder.resolved())
        if output.resolved() == folder.resolved() or (inside and not is_hidden(inside)):
            raise InvalidArgumentError(
                f"{output} would become part of the data set {folder}; write somewhere else"
            )


def fresh(folder: Location) -> Location:
    """A name of its own for each attempt of a task, since two may run at once."""
    return folder / secrets.token_hex(8)


class Stage:
    def __init__(self, output: Location, folder: Location) -> None:
        self._output = output
        self.folder = folder

    def publish(self, files: Mapping[str, Location]) -> None:
        """Give staged files their names in the output folder."""
        # On a thread, which a signal does not interrupt halfway.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._rename if self._output.is_local else self._copy, files).result()

    def _rename(self, files: Mapping[str, Location]) -> None:
        is_new = not self._output.exists
        root = self.folder / "whole" if is_new else self._output
        os.makedirs(root.path, exist_ok=True)
        for name, staged in files.items():
            os.makedirs((root / name).parent.path, exist_ok=True)
            with open(staged.path, "rb") as file:
                os.fsync(file.fileno())
        for name, staged in files.items():
            os.replace(staged.path, (root / name).path)
        if is_new:
            os.makedirs(self._output.parent.path, exist_ok=True)
            os.rename(root.path, self._output.path)

    def _copy(self, files: Mapping[str, Location]) -> None:
        system = self._output.system

        def copy(name: str, staged: Location) -> None:
            target = (self._output / name).path
            if system.get_file_info(staged.path).size <= _MOST_COPIED_BY_S3:
                system.copy_file(staged.path, target)
            else:
                fs.copy_files(
                    staged.path, target, source_filesystem=system, destination_filesystem=system
                )

        with ThreadPoolExecutor(16) as threads:
            list(threads.map(copy, files, files.values()))


@contextmanager
def stage(output: Location, runner: Runner) -> Iterator[Stage]:
    """For files of the folder `output`, which is not made before they are published."""
    home = output
    while output.is_local and not home.exists:
        home = home.parent
    if home.exists and not home.is_folder:
        raise InvalidArgumentError(f"{home} is a file, where a folder is needed")
    with _hidden_folder(home, runner) as folder:
        yield Stage(output, folder)


@contextmanager
def scratch(given: FilePath | None, staged: Stage, runner: Runner) -> Iterator[Location]:
    """A folder for what tasks hand each other. /tmp comes last, since it may be memory."""
    if given is None and (staged.folder.is_local or runner.is_remote):
        yield staged.folder
        return
    home = Location.of(tempfile.gettempdir() if given is None else given)
    if home.is_local and not home.is_folder:
        raise InvalidArgumentError(f"--scratch {home} is not a folder")
    with _hidden_folder(home, runner) as folder:
        yield folder


@contextmanager
def _hidden_folder(home: Location, runner: Runner) -> Iterator[Location]:
    folder = home / f".tensorops-{secrets.token_hex(8)}"
    try:
        try:
            if folder.is_local:
                os.mkdir(folder.path)
            folder.system.open_output_stream((folder / _MARK).path).close()
        except OSError as error:
            raise InvalidArgumentError(
                f"cannot write in {home}: {error.strerror or error}"
            ) from None
        if runner.is_remote:
            check = partial(_check_shared, folder)
            runner.run(Phase("check", runner.slots, " tasks"), [check] * runner.slots)
        yield folder
    finally:
        with suppress(OSError):
            folder.system.delete_dir(folder.path)


def _check_shared(folder: Location, advance: Advance) -> None:
    if not (folder / _MARK).exists:
        raise InvalidArgumentError(
            f"a worker does not see {folder.parent}: on a cluster, the data set and the output "
            "must be in S3, or mounted everywhere at the same path"
        )
    advance(1)
