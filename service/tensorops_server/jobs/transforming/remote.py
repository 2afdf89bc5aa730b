"""transform with --url, where a server computes and has the vocabularies."""

import threading
from collections import Counter
from collections.abc import Container, Mapping
from contextlib import closing
from functools import partial

import numpy as np

from tensorops.data.tensor import Outputs
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features import checks
from tensorops.ops import Feature, Lookup, Op, Step, Transform
from tensorops.ops.plan import plan
from tensorops.sdk import transports
from tensorops.sdk.retries import Patience
from tensorops.sdk.transports.base import Endpoint
from tensorops.wire.calls import Request
from tensorops.wire.codecs import arrow
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.series import LookupSeries
from tensorops_server.jobs.batches import Prepared, Totals
from tensorops_server.jobs.locations import Location


def vocabulary_names(op: Transform, present: Container[str], owner: str) -> list[str]:
    """Those that the op looks up, each as `name` or as `name@digest`."""
    names = []
    for reference in checks.lookups(op.chains(())):
        names.append(_name_of(reference, present))
        if names[-1] not in present:
            raise InvalidArgumentError(f"{owner} has no vocabulary {quoted(reference)}")
    return names


def _name_of(reference: str, names: Container[str]) -> str:
    return reference if reference in names else reference.rpartition("@")[0]


class Remote:
    files: Mapping[str, Location] = {}
    nbytes = 0
    most_batch_bytes = 8 << 20  # Far below a server's default limits.

    def __init__(self, op: Transform, endpoint: Endpoint, timeout: float | None) -> None:
        self.endpoint, self.timeout = endpoint, timeout
        self.digests: Mapping[str, str] = {}
        """Those of the vocabularies in use, as they are at the start."""
        if checks.lookups(op.chains(())):
            with closing(transports.connect(endpoint)) as transport:
                served = Patience(timeout, None).run(transport.info)["vocabularies"]
            names = vocabulary_names(op, served, "the server")
            self.digests = {name: served[name]["digest"] for name in names}

    def open(self, op: Transform) -> "RemoteSession":
        return RemoteSession(self, op)


class RemoteSession:
    """A server does not tell a caller how its lookups went, so their ids are asked for too."""

    def __init__(self, remote: Remote, op: Transform) -> None:
        self._remote = remote
        self._counts: Totals = Counter()
        self._lock = threading.Lock()
        features = {
            name: Feature(each.columns, *map(self._pinned, each.steps))
            for name, each in op.features.items()
        }
        self._lookups = _add_lookups(features)
        self.op: Op = op.model_copy(update={"features": features})
        self._transport = transports.connect(remote.endpoint)

    def _pinned(self, step: Step) -> Step:
        """A lookup then refuses any other version, whichever replica it reaches."""
        digests = self._remote.digests
        if not (isinstance(step, Lookup) and step.vocabulary in digests):
            return step
        reference = f"{step.vocabulary}@{digests[step.vocabulary]}"
        return step.model_copy(update={"vocabulary": reference})

    def prepare(self, inputs: arrow.Batch, allowance: Allowance) -> Prepared:
        chains = plan(self.op, inputs).chains
        nbytes = sum(stage.nbytes for _, stages in chains for stage in stages)
        return Prepared(nbytes, partial(self._call, Request(self.op, inputs)))

    def _call(self, request: Request) -> Outputs:
        outputs = Patience(self._remote.timeout, None).run(partial(self._transport.call, request))
        for feature, step in self._lookups.items():
            ids = outputs[f"{feature}.ids"].data
            known = int(np.count_nonzero(ids > step.oov_buckets))
            present = int(np.count_nonzero(ids))
            series = LookupSeries(_name_of(step.vocabulary, self._remote.digests), "")
            with self._lock:
                self._counts[series, "known"] += known
                self._counts[series, "unknown"] += present - known
                self._counts[series, "null"] += ids.size - present
        return outputs

    def totals(self) -> Totals:
        return self._counts

    def close(self) -> None:
        self._transport.close()


def _add_lookups(features: dict[str, Feature]) -> dict[str, Lookup]:
    """See to it that each distinct lookup is the last step of a feature, and name that feature."""
    names = {feature: name for name, feature in features.items()}
    lookups = {}
    for feature in list(names):
        for position, step in enumerate(feature.steps):
            if isinstance(step, Lookup):
                ids = Feature(feature.columns, *feature.steps[: position + 1])
                unused_name = f"ids {len(features)}"
                while unused_name in features:
                    unused_name += "_"
                name = names.setdefault(ids, unused_name)
                features[name], lookups[name] = ids, step
    return lookups
