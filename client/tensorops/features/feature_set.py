"""The `FeatureSet` that users write, fit, and load again."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tensorops.errors import InvalidArgumentError, InvalidTypeError, TensorOpsError, quoted
from tensorops.features import checks, numbering, records, side_tables, stored, vocabulary_files
from tensorops.features import derived as derived_columns
from tensorops.features.conversion.converter import Converter
from tensorops.features.conversion.input import Input, Marker, checked_markers, marker_text
from tensorops.features.groups import Group
from tensorops.features.side_tables import SideTable
from tensorops.features.sql.scope import Zones
from tensorops.ops import Feature, Step, Transform
from tensorops.ops.base import Chain, inputs_of
from tensorops.ops.transform import check_name, read_feature
from tensorops.wire.calls import FilePath
from tensorops.wire.codecs.json import parse
from tensorops.wire.codecs.parameters import strict

_KEYS = (
    "inputs",
    "tables",
    "derived",
    "features",
    "labels",
    "vocabularies",
    "groups",
    "null_values",
    "zones",
)


class Limits(BaseModel):
    """Which values a vocabulary keeps."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    min_count: int = Field(default=1, ge=1, lt=2**60)
    top_k: int | None = Field(default=None, ge=1, lt=2**60)


class Fitted(BaseModel):
    """The file of a vocabulary or of a side table."""

    size: int
    digest: str


def _read(what: str, kind: Any, given: object) -> Any:
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as failure:
        error = failure.errors()[0]
        place = "".join(f"[{quoted(each)}]" for each in error["loc"])
        raise InvalidArgumentError(f"{what}{place}: {error['msg']}") from None


def _read_labels(given: object) -> Mapping[str, Feature]:
    labels = {}
    for name, each in _read("labels", dict[str, Any], given).items():
        try:
            check_name(name)
            labels[name] = read_feature(each)
        except TensorOpsError as error:
            raise error.within(f"labels[{quoted(name)}]") from None
    return labels


def _described(features: Mapping[str, Feature]) -> Any:
    return strict(Transform(features=features).given()["features"])


class FeatureSet:
    """All that a model needs to turn raw rows into its input. It is checked when it is made.

    `inputs` gives each column a type, such as "int64" or "list<string>", or an `Input`.
    `tables` declares each `SideTable` that a `Join` reads.
    `derived` names columns, each an SQL expression or a `Feature`, that features read as they
    read inputs, and that are not returned.
    `labels` are features that `transform` of files gives, and a call only if it asks for them.
    `vocabularies` may give each `min_count` and `top_k`. A group has a `layout`, "matrix" or
    "jagged", and its `features`. `null_values` are the values that mean null in any input.
    """

    digest: str | None = None
    """Stands for all of a fitted set. None before `fit`."""
    folder: str | None = None
    """Where a fitted set lies, such as /data/sets/ranker/1."""
    record: records.Record | None = None
    """What `fit` saw of the data. None before `fit`, and for a version that has no record."""

    def __init__(
        self,
        *,
        features: Mapping[str, Feature | Mapping[str, Any]],
        inputs: Mapping[str, Input | Mapping[str, Any] | str | pa.DataType] | None = None,
        tables: Mapping[str, SideTable | Mapping[str, Any]] | None = None,
        derived: Mapping[str, str | Feature | Mapping[str, Any]] | None = None,
        labels: Mapping[str, Feature | Mapping[str, Any]] | None = None,
        vocabularies: Mapping[str, Mapping[str, int]] | None = None,
        groups: Mapping[str, Mapping[str, Any]] | None = None,
        null_values: Sequence[Marker] = ("",),
        zones: Zones | None = None,
    ) -> None:
        self.features: Mapping[str, Feature] = Transform(features=features).features  # type: ignore[arg-type]
        self.derived = derived_columns.read(derived or {})
        self.tables = side_tables.read(tables or {})
        self.labels = _read_labels(labels or {})
        self.zones: Zones = _read("zones", dict[str, dict[str, list[int]]], zones or {})
        """The offsets of the time zones that expressions work in, which `fit` stores."""
        self.null_values: Sequence[str] = tuple(map(marker_text, checked_markers(null_values)))
        chains = [
            *derived_columns.chains(self.derived, self.null_values, self.zones),
            *(each.chain(name, self.null_values) for name, each in self.features.items()),
            *(
                replace(each.chain(name, self.null_values), section="labels")
                for name, each in self.labels.items()
            ),
        ]
        chains = side_tables.with_typed_joins(chains, self.tables)
        self.chains = numbering.with_one_hot_sizes(chains, {})
        """The derived columns, the features and the labels, each after all that it reads."""
        given_inputs = _read("inputs", dict[str, Any], inputs or {})
        readers = [*self.features.values(), *self.labels.values()]
        self.columns = derived_columns.inputs_read(self.derived, readers, given_inputs)
        self.declared: Mapping[str, Input] = {
            name: self._input(name, given) for name, given in given_inputs.items()
        }
        self.inputs: Mapping[str, str] = {
            name: str(each.type) for name, each in self.declared.items()
        }
        """The name of each input's type."""
        self.vocabularies: Mapping[str, Limits] = _read(
            "vocabularies", dict[str, Limits], vocabularies or {}
        )
        self.groups: Mapping[str, Group] = _read("groups", dict[str, Group], groups or {})
        self.fitted: Mapping[str, Fitted] = {}
        self._check_names()
        self.outputs = checks.check(self.chains, self.types, self.groups)
        """What a call gives, as far as the inputs' types are known."""
        self._values: dict[str, pa.Array] = {}

    def _input(self, name: str, given: Any) -> Input:
        if name not in self.columns:
            raise InvalidArgumentError(
                f"inputs[{quoted(name)}]: no feature reads it; they read {quoted(self.columns)}"
            )
        try:
            return Input.of(given)
        except TensorOpsError as error:
            raise error.within(f"inputs[{quoted(name)}]") from None

    def _check_names(self) -> None:
        used = checks.lookups(self.chains)
        for name in used:
            if not stored.NAME.fullmatch(name):
                raise InvalidArgumentError(
                    f"vocabulary {quoted(name)} must be named with letters, digits, _, . and -"
                )
        if len({name.lower() for name in used}) < len(used):
            raise InvalidArgumentError("two vocabularies' names differ only in case")
        for name in self.vocabularies.keys() - used.keys():
            raise InvalidArgumentError(f"vocabularies[{quoted(name)}]: no feature looks it up")
        for name, group in self.groups.items():
            if not (name.isprintable() and name and group.features):
                raise InvalidArgumentError(f"groups[{quoted(name)}] needs a name and features")
        for name in self.labels.keys() & {*self.features, *self.groups}:
            raise InvalidArgumentError(f"labels[{quoted(name)}]: a feature or a group has its name")

    @property
    def output_names(self) -> list[str]:
        """Those among which `outputs` chooses."""
        return list({**self.features, **self.groups, **self.labels})

    @property
    def feature_inputs(self) -> dict[str, Input]:
        """The declared inputs, without those that only labels need."""
        needed = self.inputs_of(self.features)
        return {name: each for name, each in self.declared.items() if name in needed}

    def inputs_of(self, names: Collection[str]) -> set[str]:
        """The inputs that these features and labels need."""
        readers = [each for each in self.chains if each.is_output and each.feature in names]
        return set(inputs_of([*derived_columns.needed_by(readers, self.chains), *readers]))

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {name: each.arrow_type for name, each in self.declared.items()}

    def converters(self) -> dict[str, Converter]:
        """How each declared input is read."""
        return {name: Converter.of(each, self.null_values) for name, each in self.declared.items()}

    def description(self) -> dict[str, Any]:
        """The keywords that make it, as JSON has them."""
        tables = {name: each.description() for name, each in self.tables.items()}
        return {
            "inputs": {name: each.description() for name, each in self.declared.items()},
            **({"tables": tables} if tables else {}),
            **({"derived": derived_columns.description(self.derived)} if self.derived else {}),
            "features": _described(self.features),
            **({"labels": _described(self.labels)} if self.labels else {}),
            "vocabularies": {
                name: each.model_dump(exclude_defaults=True)
                for name, each in self.vocabularies.items()
            },
            "groups": {name: each.description() for name, each in self.groups.items()},
            "null_values": list(self.null_values),
            **({"zones": self.zones} if self.zones else {}),
        }

    def changed(self, **keywords: Any) -> FeatureSet:
        """A set that is not fitted, with these keywords in place of this one's."""
        return FeatureSet(**self.description() | keywords)

    def with_steps_of(self, chains: Sequence[Chain]) -> dict[str, dict[str, Any]]:
        """The keywords that differ once `fit` has put constants into the set's chains."""
        sections = {key: dict(getattr(self, key)) for key in ("derived", "features", "labels")}
        hidden: list[Chain] = []
        for chain in chains:
            section, name = sections[chain.section], str(chain.feature)
            if isinstance(given := section[name], Feature):
                section[name] = Feature(chain.inputs, *chain.steps[: len(given.steps)])
            elif chain.defines != name:
                hidden.append(chain)
            else:
                section[name], hidden = given.fitted(hidden), []
        return sections

    def save(self, path: FilePath) -> None:
        """Write the description as JSON, for `tensorops fit --feature-set`."""
        Path(path).write_bytes(written(self.description()))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """A description's file, or the folder of a fitted version such as sets/ranker/1."""
        file = Path(path, stored.FILE) if Path(path).is_dir() else Path(path)
        if Path(path).is_dir() and not file.exists():
            raise InvalidArgumentError(f"{path} has no {stored.FILE}; name a version's folder")
        with vocabulary_files.blaming(file):
            found = cls.parse(file.read_bytes())
        if found.digest:
            found.folder = str(file.absolute().parent)
            record_file = file.with_name(records.FILE)
            found.record = records.read(record_file, record_file.read_bytes)
        return found

    @classmethod
    def parse(cls, text: bytes) -> Self:
        """The JSON of a description or of a fitted version."""
        document, fitted, digest = parse(text), dict[str, Any](), None
        if not isinstance(document, dict):
            raise InvalidTypeError("a feature set must be a JSON object")
        if not document.keys().isdisjoint(("format", "fitted", "digest")):
            document, fitted, digest = stored.opened(document)
        if "features" not in document or not document.keys() <= {*_KEYS}:
            raise InvalidArgumentError(
                f"it has the keys {quoted(list(document))}, but takes {', '.join(_KEYS)}, "
                "and needs features"
            )
        found = cls(**document)
        found.fitted, found.digest = _read("fitted", dict[str, Fitted], fitted), digest
        return found

    def num_embeddings(self, feature: str) -> int:
        """How many rows an embedding table needs for this feature's ids."""
        sizes = {name: each.size for name, each in self.fitted.items()}
        return numbering.count(feature, self._steps(feature), sizes)

    def decode(self, feature: str, ids: Any) -> pa.Array:
        """The values that these ids stand for, in their shape. 0 and unknown values give null."""
        step = numbering.lookup_of(feature, self._steps(feature))
        folder = self.local_folder("decode")
        if (name := step.vocabulary) not in self._values:
            path = folder / stored.file_name(name)
            self._values[name] = vocabulary_files.values(path, self.fitted[name].digest)
        return numbering.decoded(ids, self._values[name], step, self.num_embeddings(feature))

    def local_folder(self, needed_by: str) -> Path:
        """Where its files are. `needed_by` names the caller in the refusal."""
        if self.folder is None or "://" in self.folder:
            raise InvalidArgumentError(f"{needed_by} needs a fitted set, in a local folder")
        return Path(self.folder)

    def _steps(self, name: str) -> Sequence[Step]:
        """Those of a feature or a label, after those of the derived columns that it reads."""
        for chain in self.chains:
            if chain.is_output and chain.feature == name:
                return numbering.steps_up_to(chain, len(chain.steps), self.chains)
        known = [*self.features, *self.labels]
        raise InvalidArgumentError(f"there is no feature {quoted(name)}, only {quoted(known)}")


def written(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode() + b"\n"
