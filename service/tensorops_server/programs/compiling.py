"""Chains and the types of their columns, as tables for the native runner.

A step's model says how large its outputs are for any input. Here it is asked about four made-up
inputs, which gives the formula that the runner then applies to each batch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorops.core import dtypes
from tensorops.core.codecs.arrow.batch import Plain
from tensorops.core.dtypes import Array
from tensorops.core.ops.base import Chain, Stage, Step
from tensorops.core.ops.numbers import keeper_of_infinity
from tensorops.core.ops.plan import stage_of
from tensorops.core.tensor import Shape, Spec
from tensorops_server.backends.base import Backend
from tensorops_server.backends.cpu import blanks, numbers
from tensorops_server.backends.cpu.native import arrow, endings, runner
from tensorops_server.backends.cpu.native.addresses import address_of, filled
from tensorops_server.backends.cpu.native.registers import Instruction

# Elements, bytes of text and sequences: some of each, and then twice as many of each in turn.
_PROBES = ((16, 16, 16), (32, 16, 16), (16, 32, 16), (16, 16, 32))
_MOST_GROWTH = 1 << 20
_SAME_SIZES = {f"{size}_by_{size}": 1 for size in runner.SIZES}

Rule: TypeAlias = tuple[float, ...]


@lru_cache(maxsize=256)
def _rule(**fields: float) -> Rule:
    """All fields of the runner's `RULE` after the first, which is the cut."""
    return tuple([fields.get(name, 0) for name in (runner.RULE.names or ())[1:]])


class Form(NamedTuple):
    """A column with one value a row, or one list of values."""

    dtype: str
    is_list: bool
    is_untyped: bool = False
    """It has only nulls, or nothing at all, and so passes for any dtype."""

    def probe(self, count: int = 16, text: int = 16, sequences: int = 16) -> Spec:
        lod = (np.zeros(sequences, np.int64),) * self.is_list
        return Spec(
            self.dtype,
            (count,),
            lod,
            text * dtypes.is_strings(self.dtype),
            only_nulls=self.is_untyped,
        )


class Output(NamedTuple):
    name: str
    dtype: str
    cut: int
    """For strings, that of the offsets. Their text is the next."""
    row: Shape
    lengths: int | None
    """The cut of its lod, if it has one."""


class _Compiled(NamedTuple):
    """A step on inputs of certain forms."""

    instructions: Sequence[Instruction]
    outputs: Mapping[str, Spec]
    rules: Sequence[Rule]


Known: TypeAlias = dict[object, _Compiled | None]
"""By step and forms. Features share steps, and so do the programs for a table's null patterns."""


@dataclass
class Assembly:
    """The first registers are the plain Arrow columns, and the next those that are tensors."""

    backend: Backend
    plain: Mapping[str, Plain]
    forms: Mapping[str, Form]
    checks_text: bool
    known: Known
    chains: list[Chain] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    cuts: list[str] = field(default_factory=list)
    """The dtype of each buffer that is cut from the outputs' memory."""
    held: list[object] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tensors = [name for name in self.forms if name not in self.plain]
        self._registers = {name: at for at, name in enumerate([*self.plain, *self.tensors])}
        self._rules: list[Rule] = [(-1, *_rule())] * len(self._registers)
        self._lines: list[tuple[float, ...]] = []
        self._features = [0]
        self._sources = np.zeros(len(self.plain), arrow.SOURCE)
        for at, (_, dtype, width, list_width) in enumerate(self.plain.values()):
            checks = self.checks_text and dtype == dtypes.STRING
            self._sources[at] = at, width, list_width, dtypes.is_strings(dtype), checks

    def add(self, chain: Chain) -> bool:
        """False if the chain cannot be compiled. It raises what planning the chain does."""
        if not all(name in self.forms for name in chain.inputs):
            return False
        forms = tuple([self.forms[name] for name in chain.inputs])
        steps: list[_Compiled] = []
        for step in chain.steps:
            if steps:
                x, *others = steps[-1].outputs.values()
                if others or len(x.shape) > 1:
                    return False
                forms = (Form(x.dtype, bool(x.lod), x.only_nulls),)
            key = step.derived(Step.spelt), forms
            if key not in self.known:
                self.known[key] = _compile(self.backend, step, forms)
            if (compiled := self.known[key]) is None:
                return False
            steps.append(compiled)
        self._emit(chain, steps)
        return True

    def _emit(self, chain: Chain, steps: Sequence[_Compiled]) -> None:
        sources = [self._blanked(name, chain.null_values) for name in chain.inputs]
        keeper, final = keeper_of_infinity(chain), next(iter(steps[-1].outputs.values()))
        for position, (step, compiled) in enumerate(zip(chain.steps, steps, strict=True)):
            for source in sources if step.null_advice else ():
                self._line(endings.REFUSE_NULLS, source, source)
            is_last, target = position == len(steps) - 1, len(self._rules)
            for spec, rule in zip(compiled.outputs.values(), compiled.rules, strict=True):
                self._rules.append((self._cut(spec.dtype) if is_last else -1, *rule))
            for at, each in enumerate(compiled.instructions):
                self._line(each, sources[each.column], target, 0 if at else len(compiled.rules))
            sources = [target]
            if position == keeper and final.dtype in dtypes.FLOATS:
                self._line(numbers.refuse_infinity(final), target, target)
        if step.passes_nulls:
            self._line(endings.REFUSE_NULLS, target, target)
        for register, (name, spec) in enumerate(compiled.outputs.items(), target):
            cut, lengths = int(self._rules[register][0]), None
            if spec.lod:
                lengths = self._cut("int64")
                rule = (lengths, *_rule(width=8, owns_values=1, count_by_sequences=1))
                self._line(endings.COPY_LENGTHS, register, self._register(rule), 1)
            self.outputs.append(
                Output(chain.prefix + name, spec.dtype, cut, spec.shape[1:], lengths)
            )
        self._features.append(len(self._lines))
        self.chains.append(chain)

    def _blanked(self, name: str, null_values: Sequence[str] | None) -> int:
        at = self._loaded(name)
        for each in () if null_values is None else blanks.of(self.forms[name].dtype, null_values):
            source, at = at, self._register((-1, *_rule(owns_nulls=1, **_SAME_SIZES)))
            self._line(each, source, at, 1)
        return at

    def _loaded(self, name: str) -> int:
        at = self._registers[name]
        if name not in self.plain:
            return at
        is_text = dtypes.is_strings(self.forms[name].dtype)
        owns = {"owns_values": is_text, "owns_nulls": 1, "owns_lengths": self.forms[name].is_list}
        target = self._register((-1, *_rule(width=8, is_text=is_text, **owns, **_SAME_SIZES)))
        self._line(Instruction(arrow.load, self._sources[at : at + 1], weight=0.3), at, target, 1)
        return target

    def _register(self, rule: Rule) -> int:
        self._rules.append(rule)
        return len(self._rules) - 1

    def _cut(self, dtype: str) -> int:
        first = len(self.cuts)
        self.cuts += ["int64", "uint8"] if dtypes.is_strings(dtype) else [dtypes.storage(dtype)]
        return first

    def _line(self, each: Instruction, source: int, target: int, outputs: int = 0) -> None:
        self.held.append(each)
        places = each.kernel.address, address_of(each.given), source, target
        self._lines.append((*places, outputs, each.space, each.weight))

    def link(self) -> Array:
        """The runner's `CODE`. What it points to is in `held`."""
        tables = {
            "lines": np.array(self._lines, runner.LINE),
            "rules": np.array(self._rules, runner.RULE),
            "sources": self._sources,
            "features": np.array(self._features, np.int64),
        }
        self.held += tables.values()
        return filled(
            runner.CODE,
            **{name: address_of(table) for name, table in tables.items()},
            source_count=len(self.plain),
            feature_count=len(self.chains),
            register_count=len(self._rules),
        )


def _compile(backend: Backend, step: Step, forms: Sequence[Form]) -> _Compiled | None:
    probes = [[form.probe(*sizes) for form in forms] for sizes in _PROBES]
    first, *others = [stage_of(step, inputs).outputs for inputs in probes]
    if any(len(spec.lod) > 1 or not 0 < spec.size <= _MOST_GROWTH for spec in first.values()):
        return None
    if (instructions := backend.instructions(Stage(step, probes[0], first))) is None:
        return None
    rules = []
    for name, spec in first.items():
        is_text = dtypes.is_strings(spec.dtype)
        rule = {"width": dtypes.width(spec.dtype), "is_text": is_text, "owns_text": is_text}
        rule |= {"owns_values": True, "owns_nulls": step.passes_nulls}
        rule["owns_lengths"] = len(spec.lod) > forms[0].is_list
        rules.append(_rule(**rule, **_formula(spec, [outputs[name] for outputs in others])))
    return _Compiled(instructions, first, rules)


def _formula(base: Spec, doubled: Sequence[Spec]) -> dict[str, float]:
    return {
        f"{size}_by_{of}": (more - usual) / _PROBES[0][0]
        for of, spec in zip(runner.SIZES, doubled, strict=True)
        for size, more, usual in zip(runner.SIZES, _sizes(spec), _sizes(base), strict=True)
    }


def _sizes(spec: Spec) -> tuple[int, int, int]:
    return spec.size, spec.text_bytes, spec.lod[-1].size if spec.lod else 0
