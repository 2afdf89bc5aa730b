"""A call of a feature set. The SDK asks the server once what the version takes and gives."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorops.data.tensor import Inputs, Outputs
from tensorops.errors import InvalidTypeError, TensorOpsError
from tensorops.features import calls
from tensorops.features.conversion.converter import Converter
from tensorops.features.conversion.input import Input
from tensorops.features.typed_inputs import Column, Context, TypedInputs
from tensorops.ops import Transform
from tensorops.sdk import call, table_inputs
from tensorops.wire.calls import Info, Request
from tensorops.wire.codecs.reading import Allowance
from tensorops.wire.tables import selection


class KnownVersion:
    """Calls name its digest, so a folder that was fitted anew cannot be taken for it."""

    def __init__(self, reference: str, info: Info) -> None:
        listings = {k: SimpleNamespace(**each) for k, each in info.get("feature_sets", {}).items()}
        try:
            listing = calls.find(listings, reference)
        except TensorOpsError as error:
            raise error.within(Transform.name) from None
        self._op = Transform(feature_set=f"{reference.partition('@')[0]}@{listing.digest}")
        options = getattr(listing, "input_options", {})  # An older server lists none.
        inputs = {
            name: Input(kind, **options.get(name, {})) for name, kind in listing.inputs.items()
        }
        self._typed = TypedInputs(
            {name: Converter.of(each, listing.null_values) for name, each in inputs.items()}
        )
        self._outputs: dict[str, list[str]] = {}
        for feature, _, name in (key.rpartition(".") for key in listing.outputs):
            self._outputs.setdefault(feature, []).append(name)
        self._forms = [call.form_of(*each) for each in self._outputs.items()]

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
