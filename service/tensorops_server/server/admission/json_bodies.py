"""Decoding a JSON body: within the call's memory, and in a helper process if it is large."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs
from tensorops.features import calls, json_calls
from tensorops.features.calls import Version, Versions
from tensorops.features.conversion.converter import Converted
from tensorops.ops import Op, Transform
from tensorops.ops.transform import read_outputs
from tensorops.wire.codecs import json
from tensorops.wire.codecs.reading import Allowance, ReadOptions, Share
from tensorops_server.engine.programs import packing
from tensorops_server.engine.programs.binding import Binder, JsonBounds
from tensorops_server.engine.programs.bound import Bound
from tensorops_server.server.admission import json_helpers
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.work import Meter, WrongTier

T = TypeVar("T")

_PARAMETERS_OF_ROWS = {"feature_set", "context", "outputs"}


class JsonBody:
    def __init__(self, text: Bytes, runtime: Runtime, meter: Meter, versions: Versions) -> None:
        self._text, self._runtime, self._meter, self._versions = text, runtime, meter, versions
        self._reserved, self._in_helper = 0, False
        self._reserve(json.EXPANSION * text.size)

    def parse(self, parse: Callable[..., T], *arguments: object) -> T:
        """`parse(text, *arguments)`, whose objects must be dropped before the next parse."""
        if self._in_helper:
            return self._runtime.json.run(parse, self._text.tobytes(), *arguments)
        return parse(self._text.tobytes(), *arguments)

    def table(
        self, options: ReadOptions, kind: type[Op], in_query: Mapping[str, Any]
    ) -> tuple[Op, Inputs]:
        """The op that is to run and its inputs, for any op that takes a table."""
        if kind is Transform and in_query.keys() <= _PARAMETERS_OF_ROWS:
            reference = in_query.get("feature_set") or self.parse(packing.named_set)
            if isinstance(reference, str):
                outputs = read_outputs(in_query.get("outputs"))
                version = calls.find(self._versions, reference).selected(outputs)
                if (bound := self._rows(version, in_query)) is not None:
                    return version, bound
        arguments = options, kind, in_query, self._versions, self._allowance()
        op, inputs = self.parse(json_calls.decode, *arguments)
        if isinstance(op, Version):  # A helper process gives a copy of it.
            op = self._versions[op.reference].selected(op.chosen)
        return op, inputs

    def _rows(self, version: Version, in_query: Mapping[str, Any]) -> Bound | None:
        def read_cells(names: Sequence[str]) -> Mapping[str, Converted]:
            arguments = version.typed, in_query.get("context"), names, self._allowance()
            return self.parse(json_calls.convert_rows, *arguments)

        binder, bounds = version.derived(Binder), JsonBounds.of(self._text)
        self._reserve(bounds.objects * packing.bytes_a_row(len(binder.names)))
        if (packed := self.parse(packing.pack, binder.names, in_query)) is None:
            return None
        return binder.bind(packed.cells, bounds, packed.other_keys, read_cells, self._meter)

    def _reserve(self, nbytes: int) -> None:
        """Ask for memory for Python's objects, which also tells how long the GIL would be held."""
        self._reserved += nbytes
        self._in_helper = self._reserved >= json.EXPANSION * json_helpers.FROM_BYTES
        if self._in_helper and self._meter.tier is not self._runtime.tiers.json:
            raise WrongTier(self._runtime.tiers.json)
        self._meter.in_python = 2 * self._reserved
        self._meter.spend(nbytes)

    def _allowance(self) -> Allowance:
        """A helper cannot ask for more, so it gets a fixed share."""
        return Share(self._meter.limit, 0, self._reserved) if self._in_helper else self._meter
