"""One row's way through a version: the program of a call, with its inner values as outputs."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tensorops.data.tensor import Outputs, Tensor
from tensorops.errors import InvalidTypeError, TensorOpsError
from tensorops.features import json_calls, row_keys
from tensorops.features.calls import Version
from tensorops.features.conversion.converter import Converted
from tensorops.features.derived import needed_by
from tensorops.features.feature_set import FeatureSet
from tensorops.features.typed_inputs import TypedInputs
from tensorops.ops import Step
from tensorops.ops.base import Chain, PassThrough, inputs_of
from tensorops.wire.codecs import json
from tensorops.wire.codecs.reading import Allowance
from tensorops_server import machine
from tensorops_server.engine import devices
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.programs.program import Program
from tensorops_server.engine.versions.folder import load

_INPUTS = "inputs"


class Point(NamedTuple):
    """A place on the row's way: an input, or the end of a step."""

    section: str
    name: str
    step: Step | None
    result: Mapping[str, Tensor] | TensorOpsError | None
    """Its outputs by name, or why it refused the row. None if the row did not get this far."""


class Explainer:
    def __init__(self, fitted: FeatureSet, row: bytes) -> None:
        """`row` is a JSON object. A label is explained if the row has all that only it needs."""
        folder = fitted.local_folder("explain")
        if not isinstance(cells := json.parse(row), dict):
            raise InvalidTypeError('the row must be one JSON object, such as {"item": 7}')
        given = {name for name in fitted.inputs if row_keys.cell(cells, name) is not None}
        given.update(fitted.feature_inputs)
        labels = [name for name in fitted.labels if fitted.inputs_of([name]) <= given]
        self._fitted, self._body = fitted, b'{"rows":[%b]}' % row
        self._traced = Version.of("", fitted, [*fitted.features, *labels], groups={})
        vocabularies = load(folder, fitted, {}, machine.memory()).vocabularies
        self._backend: Backend = devices.create("cpu", "cpu", vocabularies=vocabularies)

    def call(self) -> Outputs:
        """What a usual call gives for the row. It raises that call's refusal."""
        version = Version.of("", self._fitted)
        columns = self._converted(version.typed, list(version.typed.types))
        return self._run(version, version.needed, version.typed, columns)

    def points(self) -> Iterator[Point]:
        """Each point is computed with only what it depends on, so a refusal hides no other."""
        typed, columns, refused = self._traced.typed, dict[str, Converted](), set[str | None]()
        try:
            self._converted(typed, [])
        except TensorOpsError:  # A misspelt key stops the whole row, and `call` tells of it.
            return
        for name in typed.types:
            try:
                columns |= self._converted(typed, [name])
                as_read = Chain((), (name,), False, name, self._fitted.null_values, False)
                yield Point(_INPUTS, name, None, self._values(as_read, columns))
            except TensorOpsError as error:
                refused.add(name)
                yield Point(_INPUTS, name, None, error)
        for chain in self._traced.needed:
            is_reached = refused.isdisjoint(chain.inputs)
            for step, so_far in _beginnings(chain):
                result: Outputs | TensorOpsError | None = None
                try:
                    result = self._values(so_far, columns) if is_reached else None
                except TensorOpsError as error:
                    result, is_reached = error, False
                yield Point(chain.section, str(chain.feature), step, result)
            if not is_reached:
                refused.add(chain.defines)

    def _converted(self, typed: TypedInputs, names: Sequence[str]) -> dict[str, Converted]:
        return json_calls.convert_rows(self._body, typed, None, names, Allowance())

    def _values(self, chain: Chain, columns: Mapping[str, Converted]) -> Outputs:
        chains = [*needed_by([chain], self._traced.needed), chain]
        converters = {name: self._traced.typed.converters[name] for name in inputs_of(chains)}
        outputs = self._run(None, chains, TypedInputs(converters, converters), columns)
        return {name.removeprefix(chain.prefix): x for name, x in outputs.items()}

    def _run(
        self,
        version: Version | None,
        chains: Sequence[Chain],
        typed: TypedInputs,
        columns: Mapping[str, Converted],
    ) -> Outputs:
        """Only a `version` groups the outputs."""
        inputs = typed.batch(columns, Allowance())
        program = Program(version or typed.needed(None), chains, inputs, self._backend)
        return program.prepare(inputs, sys.maxsize, Allowance()).run(detached=True)


def _beginnings(chain: Chain) -> Iterator[tuple[Step, Chain]]:
    """Each step, with the chain up to it. Only a feature's last step refuses to give a null."""
    steps = [step for step in chain.steps if not isinstance(step, PassThrough)]
    for count, step in enumerate(steps, 1):
        is_output = chain.is_output and count == len(steps)
        yield step, replace(chain, steps=steps[:count], is_output=is_output, defines=None)
