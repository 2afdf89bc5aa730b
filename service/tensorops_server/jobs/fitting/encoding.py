"""`fit --transform-to`: the transform of a fit's own data, by the version that it has staged."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from tensorops.errors import InvalidArgumentError, TensorOpsError
from tensorops.features import checks, joins
from tensorops.features.feature_set import FeatureSet
from tensorops_server.jobs.engine import Engine
from tensorops_server.jobs.fitting.vocabulary import Written
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.reading.data_set import DataSet
from tensorops_server.jobs.reading.decoded import DecodedRows
from tensorops_server.jobs.reading.dialect import Dialect
from tensorops_server.jobs.reading.listing import Listing
from tensorops_server.jobs.running.runners import Runner, Starter
from tensorops_server.jobs.transforming import destinations, planning
from tensorops_server.jobs.transforming.drift import Drift
from tensorops_server.jobs.transforming.outputs import open_for_set
from tensorops_server.jobs.writing import staging


@dataclass(frozen=True)
class Encoding:
    listing: Listing
    dialect: Dialect
    output: Location
    keep: Sequence[str]
    on_drift: Callable[[Drift], object] | None

    def check(
        self,
        data: DataSet,
        typed: FeatureSet,
        absent: Container[str],
        versions: Location,
        other_inputs: Sequence[Location],
        runner: Runner,
    ) -> None:
        """Refuse now what `transform` would, and not after a long fit."""
        ours, theirs = self.output.resolved(), versions.resolved()
        if ours == theirs or ours.under(theirs) or theirs.under(ours):
            raise InvalidArgumentError(
                f"--transform-to {self.output} and --output {versions} must be apart, "
                "with neither inside the other"
            )
        names = [*typed.features, *typed.labels]
        if absent:
            names = [n for n in names if not any(each in absent for each in typed.inputs_of([n]))]
        destination = destinations.find(self.listing, data, self.output, other_inputs)
        destination.files(data, names, self.keep)
        with staging.stage(destination.folder, runner, outside=True):
            pass  # So it can be written to, by any worker too.

    def run(
        self,
        fitted: FeatureSet,
        files: Mapping[str, Written],
        start: Starter,
        decoded: DecodedRows | None,
        publish_version: Callable[[], Location],
    ) -> Location:
        """The version is published only once the files are complete, and just before them."""
        op, data = open_for_set(self.listing, self.dialect, fitted, None, self.keep)
        data = replace(data, decoded=decoded)
        needed = *checks.lookups(op.needed), *joins.tables_read(op.needed)
        engine = Engine(
            "cpu",
            {name: files[name].location for name in needed},
            {name: fitted.fitted[name].digest for name in needed},
        )
        destination = destinations.find(self.listing, data, self.output)
        versions: list[Location] = []

        def publish() -> None:
            versions.append(publish_version())

        try:
            _, drift = planning.transform(data, op, destination, start, engine, self.keep, publish)
        except (OSError, TensorOpsError) as error:
            if not versions:
                raise
            # It is not taken back: a server may have loaded it, and some files may have its ids.
            raise InvalidArgumentError(
                f"{versions[0]} is published, but not all of its files could be moved to "
                f"{self.output} ({error}); write them with transform --feature-set {versions[0]}"
            ) from None
        if self.on_drift:
            self.on_drift(drift)
        return versions[0]
