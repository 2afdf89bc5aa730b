"""The model of a table's features, which all run in one call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.ops.base import MAX_COLUMNS, Chain, Op, Step, inputs_of
from tensorops.ops.keep import Keep
from tensorops.ops.steps import STEPS_SCHEMA, read_steps, write_steps

MAX_FEATURES = 2048
MAX_NAME = 200
_KEEP = Keep()

_LIST_SCHEMA = {"type": "array", "items": {"type": "string"}, "minItems": 1}
_NAMES_SCHEMA = {"anyOf": [_LIST_SCHEMA, {"type": "string"}]}
_FEATURES_SCHEMA = {
    "type": "object",
    "minProperties": 1,
    "maxProperties": MAX_FEATURES,
    "additionalProperties": {
        "type": "object",
        "properties": {
            "columns": _NAMES_SCHEMA,
            "steps": STEPS_SCHEMA | {"minItems": 0},
        },
        "required": ["columns"],
        "additionalProperties": False,
    },
}


@dataclass(frozen=True, init=False)
class Feature:
    """A pipeline over one column of a table or, if it starts with `Cross`, over several.

    With no steps, it passes its column through.
    """

    columns: tuple[str, ...]
    steps: tuple[Step, ...]

    def __init__(self, columns: str | Sequence[str], *steps: Step) -> None:
        object.__setattr__(self, "columns", _columns(columns))
        object.__setattr__(self, "steps", read_steps(steps) if steps else ())

    def chain(self, name: str, null_values: Sequence[str] | None = None) -> Chain:
        return Chain(self.steps or (_KEEP,), self.columns, bool(self.steps), name, null_values)


def _columns(columns: object) -> tuple[str, ...]:
    names = (columns,) if isinstance(columns, str) else columns
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidTypeError(f"columns={quoted(columns)} must be a name or a list of names")
    if not 1 <= len(names) <= MAX_COLUMNS:
        raise InvalidArgumentError(
            f"columns has {len(names)} names, but must have 1 to {MAX_COLUMNS}"
        )
    for name in names:
        if not name.isascii() and name.encode(errors="ignore").decode() != name:
            raise InvalidArgumentError(f"the column name {quoted(name)} is not valid Unicode")
    return tuple(names)


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise InvalidTypeError("a feature's name must be a string")
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise InvalidArgumentError(f"a feature's name must be 1 to {MAX_NAME} printable characters")


def write_feature(feature: Feature) -> dict[str, object]:
    return {"columns": list(feature.columns), "steps": write_steps(feature.steps)}


def read_feature(feature: object) -> Feature:
    if isinstance(feature, Feature):
        return feature
    if not isinstance(feature, Mapping):
        raise InvalidTypeError(
            f'{quoted(feature)} must be a Feature, in JSON as {{"columns": [...], "steps": [...]}}'
        )
    if feature.keys() - {"steps"} != {"columns"}:
        raise InvalidArgumentError(
            f"it has the keys {quoted(list(feature))}, but must have columns and steps"
        )
    steps = feature.get("steps", ())
    is_empty = isinstance(steps, list | tuple) and not steps
    return Feature(feature["columns"], *(() if is_empty else read_steps(steps)))


def _features(features: object) -> dict[str, Feature]:
    try:
        if not isinstance(features, Mapping):
            raise InvalidTypeError(f"features={quoted(features)} must map names to features")
        if not 1 <= len(features) <= MAX_FEATURES:
            raise InvalidArgumentError(
                f"there are {len(features)} features, but must be 1 to {MAX_FEATURES}"
            )
        checked = {}
        for name, feature in features.items():
            try:
                check_name(name)
                checked[name] = read_feature(feature)
            except TensorOpsError as error:
                raise error.within(f"features[{quoted(name)}]") from None
        return checked
    except TensorOpsError as error:  # pydantic lets a TypeError through as it is.
        raise error.within(Transform.name) from None


def read_outputs(given: object) -> list[str] | None:
    """A list of names, or one text with commas between them."""
    if given is None:
        return None
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InvalidTypeError(f'outputs={quoted(given)} must be names, as a,b or as ["a", "b"]')
    if not names:
        raise InvalidArgumentError("outputs must have at least one name, or be left out")
    return list(names)


class Transform(Op):
    """A pipeline per feature of a table, all in one call. Outputs are `<feature>.<output>`."""

    name = "transform"
    takes_table = True
    example = {
        "input": {"user_id": [7, 8, 7], "item_id": [30, 30, 41]},
        "features": {
            "user": {
                "columns": ["user_id"],
                "steps": [{"op": "hash_bucket", "mod_by": 1000, "scheme": "tensorflow"}],
            },
            "item": {"columns": ["item_id"], "steps": [{"op": "unique", "return_inverse": True}]},
        },
    }

    features: Annotated[
        Mapping[str, Feature], PlainValidator(_features), WithJsonSchema(_FEATURES_SCHEMA)
    ] = Field(default_factory=dict)
    """By name, the columns that each feature reads and the steps that it runs on them."""
    feature_set: Annotated[str | None, Field(max_length=256)] = None
    """In place of features: a version of one of the server's feature sets, such as ranker/1."""
    context: dict[str, Any] | None = None
    """With a feature set: the values of some inputs, which then hold for every row."""
    outputs: Annotated[
        Sequence[str] | None, PlainValidator(read_outputs), WithJsonSchema(_NAMES_SCHEMA)
    ] = None
    """With a feature set: the features, groups and labels to give, such as a,b."""

    @model_validator(mode="after")
    def _one_of_two(self) -> Self:
        if self.features and self.feature_set is not None:
            raise InvalidArgumentError("give features or feature_set, not both")
        if not self.features and self.feature_set is None:
            raise InvalidArgumentError("features is required, or else feature_set")
        for name in ("context", "outputs"):
            if self.features and getattr(self, name) is not None:
                raise InvalidArgumentError(f"{name} goes only with a feature_set")
        return self

    @property
    def columns(self) -> Sequence[str]:
        return self.derived(_columns_read)

    @property
    def shares_rows(self) -> bool:
        return all(chain.steps[-1].shares_rows for chain in self.chains(()))

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        return [each.chain(name) for name, each in self.features.items()]

    def narrowed(self) -> Self:
        features = {
            name: Feature(
                each.columns, *each.steps[:-1], *[last.narrowed() for last in each.steps[-1:]]
            )
            for name, each in self.features.items()
        }
        return self.model_copy(update={"features": features})

    def given(self) -> dict[str, object]:
        features = {name: write_feature(each) for name, each in self.features.items()}
        given = {
            "features": features or None,
            "feature_set": self.feature_set,
            "context": self.context,
            "outputs": self.outputs,
        }
        return {name: value for name, value in given.items() if value is not None}


def _columns_read(op: Transform) -> Sequence[str]:
    return inputs_of(op.chains(()))
