"""What a fitted version is, as the document of `tensorops show --json`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensorops.data import dtypes, times
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError
from tensorops.features import checks, stored
from tensorops.features.feature_set import FeatureSet, Limits
from tensorops.features.sql.expression import Expression
from tensorops.features.sql.tree import Literal
from tensorops.ops.base import Stage


def summary(fitted: FeatureSet) -> dict[str, Any]:
    described, planned = fitted.description(), checks.plans(fitted.chains, fitted.types)
    sections: dict[str, dict[str, Any]] = {"derived": {}, "features": {}, "labels": {}}
    outputs = {}
    for number, chain in enumerate(fitted.chains):
        name, stages = str(chain.feature), planned[number]
        entry = described[chain.section][name]
        if chain.defines and isinstance(column := fitted.derived[name], Expression):
            constants = [
                {"aggregate": function, "value": _value(constant)}
                for function, constant in column.fitted_aggregates()
            ]
            entry = {"sql": column.sql, "constants": constants}
        entry = {**entry, **_form(stages[-1].output, stages)}
        sections[chain.section][name] = entry
        if chain.is_output:
            with suppress(InvalidArgumentError):  # It gives no ids.
                entry["num_embeddings"] = fitted.num_embeddings(name)
            for key, spec in stages[-1].outputs.items():
                outputs[chain.prefix + key] = _form(spec, stages)
    for name, group in fitted.groups.items():
        key = f"{name}.output"
        outputs[key] = _form(fitted.outputs[key], ()) | group.description()
        if group.layout == "jagged":
            outputs[key]["shape"][0] = f"{len(group.features)} * rows"
    return {
        "digest": fitted.digest,
        "record": fitted.record and fitted.record.model_dump(mode="json"),
        "inputs": {
            name: {"type": fitted.inputs[name], **each.options()}
            for name, each in fitted.declared.items()
        },
        "null_values": described["null_values"],
        **sections,
        "outputs": {key: outputs[key] for key in fitted.outputs},
        "vocabularies": {
            name: each.model_dump() | fitted.vocabularies.get(name, Limits()).model_dump()
            for name, each in fitted.fitted.items()
            if not name.startswith(stored.TABLE_PREFIX)
        },
        "tables": {
            name: fitted.fitted[stored.table_entry(name)].model_dump() | each.description()
            for name, each in fitted.tables.items()
        },
    }


def _form(x: Spec, stages: Sequence[Stage]) -> dict[str, Any]:
    """The shape is None if it depends on all rows of a call."""
    keeps_rows = all(stage.step.keeps_rows(stage.x) for stage in stages)
    shape = ["rows", *["list"] * len(x.lod), *x.shape[1:]]
    return {"dtype": x.dtype, "shape": shape if keeps_rows else None}


def _value(constant: Literal) -> object:
    dtype = str(constant.dtype)
    if dtypes.kind(dtype) in (dtypes.DATE, dtypes.TIMESTAMP):
        return times.to_text(np.array([constant.value], dtypes.storage(dtype)), dtype)[0]
    return constant.value
