"""A call that names a feature set: finding the version, and reading its table."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

from pydantic import InstanceOf

from tensorops.data.tensor import Inputs, Outputs
from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features import selections
from tensorops.features.derived import needed_by
from tensorops.features.feature_set import FeatureSet
from tensorops.features.groups import Group
from tensorops.features.selections import Selections
from tensorops.features.typed_inputs import TypedInputs
from tensorops.ops import Op, Transform
from tensorops.ops.base import Chain, inputs_of
from tensorops.wire.codecs.reading import Allowance


class Version(Transform):
    """Some outputs of a fitted feature set, as an op. Its inputs must have their declared types."""

    reference: str
    """Such as ranker/1."""
    fitted: InstanceOf[FeatureSet]
    chosen: Sequence[str] | None
    """The `outputs` that it stands for."""
    typed: InstanceOf[TypedInputs]
    needed: Sequence[InstanceOf[Chain]]
    groups: Sequence[tuple[str, InstanceOf[Group], Sequence[str]]]
    """The output's name, the group, and the names of its features' outputs."""
    alone: Sequence[str]
    """The outputs of the features and labels that it gives by themselves."""

    @classmethod
    def of(
        cls,
        reference: str,
        fitted: FeatureSet,
        chosen: Sequence[str] | None = None,
        groups: Mapping[str, Group] | None = None,
    ) -> Self:
        """A name that is among `groups`, by default those of the set, stands for that group."""
        groups = fitted.groups if groups is None else groups
        grouped = {name for group in groups.values() for name in group.features}
        usual = [*(name for name in fitted.features if name not in grouped), *groups]
        names = selections.chosen(chosen or usual, fitted.output_names)
        groups = {name: group for name, group in groups.items() if name in names}
        chains = {str(each.feature): each for each in fitted.chains if each.is_output}
        alone = [chains[name] for name in names if name not in groups]
        members = {
            name: [group.member(chains[each]) for each in group.features]
            for name, group in groups.items()
        }
        places = {name: place for place, name in enumerate(chains)}
        distinct = {each.prefix: each for each in itertools.chain(alone, *members.values())}
        returned = sorted(distinct.values(), key=lambda each: places[str(each.feature)])
        needed = [*needed_by(returned, fitted.chains), *returned]
        inputs, declared = set(inputs_of(needed)), {**fitted.features, **fitted.labels}
        return cls(
            features={name: declared[name] for name in [str(each.feature) for each in returned]},
            reference=reference,
            fitted=fitted,
            chosen=chosen and names,
            typed=TypedInputs(fitted.converters(), inputs),
            needed=needed,
            groups=[
                (f"{name}.output", group, [_outputs(each)[0] for each in members[name]])
                for name, group in groups.items()
            ],
            alone=[key for each in alone for key in _outputs(each)],
        )

    def selected(self, outputs: Sequence[str] | None) -> "Version":
        """The same version, with only these outputs and the inputs that they need."""
        if outputs is None:
            return self
        build = partial(Version.of, self.reference, self.fitted)
        return self.derived(_selections).find(outputs, build)

    @property
    def digest(self) -> str:
        return self.fitted.digest or ""

    @property
    def shares_rows(self) -> bool:
        return super().shares_rows and all(group.layout == "matrix" for _, group, _ in self.groups)

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        return self.needed

    def spelt(self) -> str:
        return f"{self.needed}{self.alone}{self.groups}"

    def grouped(self, outputs: Outputs) -> Outputs:
        found = {name: outputs[name] for name in self.alone}
        for name, group, members in self.groups:
            found[name] = group.joined([outputs[each] for each in members])
        return found

    def listing(self) -> dict[str, Any]:
        """What a caller needs to know of it."""
        fitted, inputs = self.fitted, self.typed.types
        return {
            "digest": self.digest,
            "inputs": {name: fitted.inputs[name] for name in inputs},
            "input_options": {
                name: options
                for name, each in fitted.declared.items()
                if (options := each.options())
            },
            "null_values": list(fitted.null_values),
            "outputs": [*self.alone, *(name for name, _, _ in self.groups)],
            "label_inputs": {
                name: kind for name, kind in fitted.inputs.items() if name not in inputs
            },
            "choices": self.derived(_choices),
        }


def _outputs(chain: Chain) -> list[str]:
    return [chain.prefix + name for name in chain.steps[-1].asked]


def _selections(version: Version) -> Selections[Version]:
    return Selections()


def _choices(version: Version) -> dict[str, dict[str, list[str]]]:
    """By each name that `outputs` may have, what it needs and what it gives."""
    fitted = version.fitted
    derived = [each for each in fitted.chains if each.defines]
    choices = {
        str(each.feature): {
            "inputs": inputs_of([*needed_by([each], derived), each]),
            "outputs": _outputs(each),
        }
        for each in fitted.chains
        if each.is_output
    }
    return choices | {
        name: {"inputs": sorted(fitted.inputs_of(group.features)), "outputs": [f"{name}.output"]}
        for name, group in fitted.groups.items()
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
    version: Version = find(versions, op.feature_set).selected(op.outputs)
    return version, version.typed.of_table(read_table, op.context, allowance)
