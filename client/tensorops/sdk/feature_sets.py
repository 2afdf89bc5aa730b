"""A call of a feature set. The SDK asks the server once what the version takes and gives."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from tensorops.data.tensor import Inputs, Outputs
from tensorops.errors import InvalidTypeError, TensorOpsError
from tensorops.features import calls, selections
from tensorops.features.conversion.converter import Converter
from tensorops.features.conversion.input import Input
from tensorops.features.selections import Selections
from tensorops.features.typed_inputs import Column, Context, TypedInputs
from tensorops.ops import Transform
from tensorops.ops.transform import read_outputs
from tensorops.sdk import call, table_inputs
from tensorops.wire.calls import Info, Request
from tensorops.wire.codecs.reading import Allowance
from tensorops.wire.tables import selection

_LEFT_OUT_BY_OLDER_SERVERS: dict[str, Any] = {
    "input_options": {},
    "label_inputs": {},
    "choices": {},
}


class KnownVersion:
    """Calls name its digest, so a folder that was fitted anew cannot be taken for it."""

    def __init__(self, reference: str, listing: Any, chosen: Sequence[str] | None = None) -> None:
        self._reference, self._listing = reference, listing
        self._op = Transform(feature_set=f"{reference}@{listing.digest}", outputs=chosen)
        self._selections = Selections[KnownVersion]()
        needed, outputs = listing.inputs, listing.outputs
        if chosen:
            choices = [listing.choices[name] for name in selections.chosen(chosen, listing.choices)]
            needed = {name for each in choices for name in each["inputs"]}
            outputs = [name for each in choices for name in each["outputs"]]
        options = listing.input_options
        types = listing.inputs | listing.label_inputs
        inputs = {name: Input(kind, **options.get(name, {})) for name, kind in types.items()}
        self._typed = TypedInputs(
            {name: Converter.of(each, listing.null_values) for name, each in inputs.items()}, needed
        )
        self._outputs: dict[str, list[str]] = {}
        for feature, _, name in (key.rpartition(".") for key in outputs):
            self._outputs.setdefault(feature, []).append(name)
        self._forms = [call.form_of(*each) for each in self._outputs.items()]

    @classmethod
    def of(cls, reference: str, info: Info) -> Self:
        listings = {
            name: SimpleNamespace(**_LEFT_OUT_BY_OLDER_SERVERS | each)
            for name, each in info.get("feature_sets", {}).items()
        }
        try:
            return cls(reference.partition("@")[0], calls.find(listings, reference))
        except TensorOpsError as error:
            raise error.within(Transform.name) from None

    def selected(self, outputs: object) -> "KnownVersion":
        """The same version, with only these outputs and the inputs that they need."""
        try:
            if (names := read_outputs(outputs)) is None:
                return self
            build = partial(KnownVersion, self._reference, self._listing)
            return self._selections.find(names, build)
        except TensorOpsError as error:
            raise error.within(Transform.name) from None

    def request(self, table: Any, context: Context) -> Request:
        try:
            if not isinstance(context, Mapping | None):
                raise InvalidTypeError('context must be a dict, such as {"user": 7}')
            return Request(self._op, self._inputs(table, context))
        except TensorOpsError as error:
            raise error.within(Transform.name) from None

    def _inputs(self, table: Any, context: Context) -> Inputs:
        typed, allowance = self._typed, Allowance()
        if isinstance(table, list | tuple):
            rows = [dict(row) if isinstance(row, Mapping) else row for row in table]
            return typed.batch(typed.convert_rows(rows, context, typed.types, allowance), allowance)
        columns = table_inputs.given_columns(needed := typed.needed(context), table)
        if not columns or not any(map(_is_cells, columns.values())):
            given = columns or table
            return typed.of_table(
                lambda op: table_inputs.read(op, given).tensors, context, allowance
            )
        found = selection.each_column(needed, columns, lambda name: _column(columns[name]))
        return typed.of_columns(found, context, allowance)

    def result(self, outputs: Outputs) -> Any:
        return call.results(self._forms, call.containers(outputs))


def _is_cells(column: Any) -> bool:
    return isinstance(column, list | tuple) or str(getattr(column, "dtype", "")) == "object"


def _column(column: Any) -> Column:
    """Cells keep their own types until they are converted, so they may be mixed."""
    if not _is_cells(column):
        return table_inputs.to_tensor(column)
    return list(column) if isinstance(column, list | tuple) else list(np.asanyarray(column))
