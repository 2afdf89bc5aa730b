"""A program is an op made ready for inputs of certain types. It is built once, and then kept.

Its chains are compiled where they can be (`compiling`, `code`). The others run `stepwise`.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tensorops.core.codecs.arrow import Batch
from tensorops.core.codecs.arrow.batch import Plain
from tensorops.core.codecs.reading import Allowance
from tensorops.core.errors import InvalidArgumentError, TensorOpsError
from tensorops.core.feature_sets.calls import Version
from tensorops.core.ops import Op
from tensorops.core.ops.base import Chain
from tensorops.core.tensor import Inputs, Outputs, Tensor
from tensorops_server.backends.base import Backend
from tensorops_server.programs import stepwise
from tensorops_server.programs.bound import Bound
from tensorops_server.programs.code import Code, Measured
from tensorops_server.programs.compiling import Assembly, Form, Known
from tensorops_server.programs.cost import Cost
from tensorops_server.programs.stepwise import Planned

_KEPT_BYTES = 32 << 20
# About what a step or a column takes in a program, and a character of the op's parameters.
_STEP_BYTES, _PARAMETER_BYTES = 4 << 10, 16


class Program:
    def __init__(self, op: Op, chains: Sequence[Chain], assembly: Assembly) -> None:
        self.op, self.backend, self.chains = op, assembly.backend, chains
        self._has_groups = isinstance(op, Version) and bool(op.groups)
        self._code: Code | None = None
        self._others = chains
        self._names = [c.prefix + name for c in chains for name in c.steps[-1].asked]
        # A refusal may depend on the batch, or quote its shape, so it is left to each call.
        with suppress(TensorOpsError):
            self._others = [chain for chain in chains if not assembly.add(chain)]
            self._code = Code(assembly) if assembly.chains else None

    def prepare(self, inputs: Inputs, max_reply_bytes: int, allowance: Allowance) -> "Job":
        """Check the call, and the size of its outputs."""
        if self._code and (measured := self._code.measure(inputs)):
            room = max_reply_bytes - measured.cost.reply
            if room >= 0 and not self._others:
                return Job(self, inputs, measured, ())
            with suppress(TensorOpsError):  # Planning all chains tells of the first that is wrong.
                planned = stepwise.plan(self.backend, self._others, inputs, room, allowance)
                if room >= 0:
                    return Job(self, inputs, measured, planned)
        planned = stepwise.plan(self.backend, self.chains, inputs, max_reply_bytes, allowance)
        return Job(self, inputs, None, planned)

    def cost(self, job: "Job") -> Cost:
        cost = job.measured.cost if job.measured else stepwise.cost(self.backend, job.planned)
        if job.measured and job.planned:
            cost = cost.plus(stepwise.cost(self.backend, job.planned))
        if self._has_groups:  # A copy, and a length for each id or a transposed copy.
            more = 2 * cost.reply + 8 * len(self.chains) * _rows(job.inputs)
            cost = cost.plus(Cost(0, 0, more, more, 0, 0))
        return cost

    def run(self, job: "Job") -> Outputs:
        if not (self._code and job.measured):
            return stepwise.run(self.backend, job.planned)
        outputs = self._code.run(job.measured)
        if isinstance(outputs, int):
            planned = stepwise.plan(self.backend, self.chains, job.inputs, 2**63, Allowance())
            refused = self._code.chains[outputs]
            stepwise.run(self.backend, [each for each in planned if each.chain is refused])
            raise InvalidArgumentError("the Arrow data is malformed")
        if not job.planned:
            return outputs
        outputs |= stepwise.run(self.backend, job.planned)
        return {name: outputs[name] for name in self._names}


@dataclass(slots=True)
class Job:
    """One call of a program, ready to run."""

    program: Program
    inputs: Inputs
    measured: Measured | None
    planned: Sequence[Planned]
    _cost: Cost | None = None

    @property
    def cost(self) -> Cost:
        """Only a server asks, since it alone has a budget."""
        self._cost = self._cost or self.program.cost(self)
        return self._cost

    def run(self, *, detached: bool = False) -> Outputs:
        """With `detached`, as the wire would give them: sharing no memory with an input."""
        outputs = self.program.run(self)
        for chain, inputs, stages in self.planned if detached else ():
            for name in stages[-1].outputs:
                key = chain.prefix + name
                outputs[key] = stepwise.detached(outputs[key], inputs)
        return self.program.op.grouped(outputs)


class Programs:
    """Those of one backend, within a bound in bytes. Any thread may use it, and a fork too."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._kept: dict[Hashable, Program] = {}
        self._known: Known = {}
        self._kept_bytes = 0

    def find(self, op: Op, inputs: Inputs, allowance: Allowance) -> Program:
        plain: Mapping[str, Plain] = {}
        layout_key, checks_text = "", False
        if isinstance(inputs, Batch):
            plain, layout_key, checks_text = (
                inputs.layout.plain,
                inputs.layout.key,
                not inputs.trusted,
            )
        bound: Mapping[str, tuple[str, bool]] = {}
        if isinstance(inputs, Bound):
            bound, layout_key = inputs.forms, f"bound {[*inputs.tensors]}"
            names = list(inputs.tensors)
        else:
            names = [] if len(plain) == len(inputs) else [n for n in inputs if n not in plain]
        others = tuple([(name, _form(inputs[name])) for name in names])
        key = op.derived(_spelt), layout_key, checks_text, others
        if (program := self._kept.get(key)) is not None:
            return program
        chains = op.chains(inputs)
        size = _STEP_BYTES * sum([len(chain.steps) + len(chain.inputs) for chain in chains])
        size += _PARAMETER_BYTES * (len(key[0]) + sum(map(len, inputs)))
        allowance.spend(size)
        forms = {name: Form(each.dtype, bool(each.list_width)) for name, each in plain.items()}
        forms |= {name: Form(*form) for name, form in bound.items()}
        forms |= {name: Form(*form) for name, form in others if form}
        forms = {name: form for name, form in forms.items() if (name, None) not in others}
        program = Program(
            op, chains, Assembly(self.backend, plain, forms, checks_text, self._known)
        )
        if self._kept_bytes + size > _KEPT_BYTES:
            self._kept, self._known, self._kept_bytes = {}, {}, 0
        if size <= _KEPT_BYTES:
            self._kept[key], self._kept_bytes = program, self._kept_bytes + size
        return program


def _rows(inputs: Inputs) -> int:
    return inputs.rows if isinstance(inputs, Bound) else inputs.table.num_rows  # type: ignore[attr-defined]


def _spelt(op: Op) -> str:
    return op.spelt()


def _form(x: Tensor) -> tuple[str, bool, bool] | None:
    if len(x.data.shape) != 1 or len(x.lod) > 1:
        return None
    return x.dtype, bool(x.lod), (x.nulls is not None or not x.data.size) and x.spec.is_untyped
