"""A call that names a feature set: finding the version, and reading its table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from pydantic import InstanceOf

from tensorops.data.tensor import Inputs, Outputs
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.derived import needed_by
from tensorops.features.feature_set import FeatureSet
from tensorops.features.groups import Group
from tensorops.features.typed_inputs import TypedInputs
from tensorops.ops import Op, Transform
from tensorops.ops.base import Chain
from tensorops.wire.codecs.reading import Allowance


class Version(Transform):
    """A fitted feature set as an op. Its inputs must have their declared types."""

    reference: str
    """Such as ranker/1."""
    digest: str
    null_values: Sequence[str]
    typed: InstanceOf[TypedInputs]
    derived_chains: Sequence[InstanceOf[Chain]]
    groups: Sequence[tuple[str, InstanceOf[Group], Sequence[str]]]
    """The output's name, the group, and the names of its features' outputs."""
    alone: Sequence[str]
    """The outputs of the features that are in no group."""

    @classmethod
    def of(cls, reference: str, fitted: FeatureSet, *, grouped: bool = True) -> Self:
        outputs = {
            name: [f"{name}.{key}" for key in each.chain(name).steps[-1].asked]
            for name, each in fitted.features.items()
        }
        groups = fitted.groups if grouped else {}
        members = {name for group in groups.values() for name in group.features}
        return cls(
            features=fitted.features,
            reference=reference,
            digest=fitted.digest or "",
            null_values=fitted.null_values,
            derived_chains=[chain for chain in fitted.chains if chain.defines],
            typed=TypedInputs(fitted.converters()),
            groups=[
                (f"{name}.output", group, [outputs[each][0] for each in group.features])
                for name, group in groups.items()
            ],
            alone=[key for name, keys in outputs.items() if name not in members for key in keys],
        )

    @property
    def shares_rows(self) -> bool:
        return super().shares_rows and all(group.layout == "matrix" for _, group, _ in self.groups)

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        features = [each.chain(name, self.null_values) for name, each in self.features.items()]
        return [*needed_by(features, self.derived_chains), *features]

    def spelt(self) -> str:
        return f"{super().spelt()}{self.null_values}{self.derived_chains}{self.groups}"

    def grouped(self, outputs: Outputs) -> Outputs:
        found = {name: outputs[name] for name in self.alone}
        for name, group, members in self.groups:
            found[name] = group.joined([outputs[each] for each in members])
        return found

    def listing(self, fitted: FeatureSet) -> dict[str, Any]:
        """What a caller needs to know of it."""
        return {
            "digest": self.digest,
            "inputs": dict(fitted.inputs),
            "input_options": {
                name: options
                for name, each in fitted.declared.items()
                if (options := each.options())
            },
            "null_values": list(self.null_values),
            "outputs": [*self.alone, *(name for name, _, _ in self.groups)],
        }


Versions: TypeAlias = Mapping[str, Version]


def find(versions: Mapping[str, Any], reference: str) -> Any:
    """By `name/version`, or `name/version@digest` to refuse a folder that was fitted anew."""
    name, _, digest = reference.partition("@")
    if (found := versions.get(name)) is None:
        if of_that_set := [each for each in versions if each.partition("/")[0] == name]:
            raise InvalidArgumentError(
                f"a call must name the version, as in {quoted(of_that_set[-1])}"
            )
        known = f"there are {quoted(list(versions))}"
        raise InvalidArgumentError(
            f"there is no feature set {quoted(name)}; "
            + (known if versions else "none is loaded (see --feature-sets)")
        )
    if digest and digest != (served_digest := found.digest):
        raise InvalidArgumentError(
            f"the feature set {quoted(name)} has the digest {served_digest}, not {quoted(digest)}"
        )
    return found


def read(
    op: Op, versions: Versions, read_table: Callable[[Op], Inputs], allowance: Allowance
) -> tuple[Op, Inputs]:
    """The op that is to run and its inputs, for any op that takes a table."""
    if not isinstance(op, Transform) or op.feature_set is None:
        return op, read_table(op)
    version: Version = find(versions, op.feature_set)
    return version, version.typed.of_table(read_table, op.context, allowance)
