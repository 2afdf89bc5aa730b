"""Decoding, computing and the start of the reply: one go on one thread, which never waits.

Where it cannot go on it raises, and `call.py` starts it again when and where it can.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from time import perf_counter

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs, Outputs
from tensorops.errors import TooLargeError
from tensorops.features.calls import Version
from tensorops.ops import Op
from tensorops.wire.codecs.arrow import Batch
from tensorops.wire.codecs.body import CHUNK_BYTES, Body, Chunk
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.programs.bound import Bound
from tensorops_server.engine.programs.catalog import Snapshot
from tensorops_server.engine.programs.program import Job
from tensorops_server.server.admission import outline
from tensorops_server.server.admission.ledger import Account
from tensorops_server.server.admission.report import Report
from tensorops_server.server.admission.runtime import Runtime
from tensorops_server.server.admission.tiers import Tier
from tensorops_server.server.admission.upload import Upload
from tensorops_server.server.admission.waiting import Waiting

Decoder = Callable[[Bytes, Allowance], tuple[Op, Inputs]]
"""It asks the allowance before it allocates. After a wait for memory it runs again."""
Encoder = Callable[[Op, Outputs], Body]

# Beside the outputs, a reply in one message exists as bytes, in the message, and serialised.
_MESSAGE_COPIES = 3
# Chunks that have been laid out, and their copies on the way to the socket.
_CHUNKS_BYTES = 3 * CHUNK_BYTES


class ShortOfMemory(Exception):  # noqa: N818
    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes


class WrongTier(Exception):  # noqa: N818
    def __init__(self, tier: Tier) -> None:
        self.tier = tier


class Meter(Allowance):
    """Takes a call's memory from the ledger, and checks that its tier suits the work.

    A decoded table keeps its allowance. So this must not refer to the `Work` that keeps the table,
    or a refused call's memory would stay in use until a garbage collection.
    """

    def __init__(self, runtime: Runtime, account: Account, base: int, tier: Tier) -> None:
        super().__init__(limit=runtime.settings.max_request_bytes)
        self._runtime, self._account = runtime, account
        self.base = base
        """What the call holds anyway: its body, and its own objects."""
        self.tier = tier
        self.in_python = 0
        """What decoding may take for Python's objects. That holds the GIL, so no thread helps."""

    def spend(self, nbytes: int) -> None:
        self.spent += nbytes
        self.check_tier(self.spent - self.in_python)
        if (needed := self.base + self.spent) > self._account.held:
            # Some more if it is there, since a table's decoder asks for every column.
            ample = min(needed + min(self.spent, CHUNK_BYTES), self._runtime.ledger.small)
            if ample < needed or not self._runtime.ledger.take(self._account, ample):
                self.take(needed)

    def check_tier(self, effort: int) -> None:
        if effort > self.tier.most_effort:
            raise WrongTier(self._runtime.tiers.for_effort(effort))

    def take(self, nbytes: int) -> None:
        if not self._runtime.ledger.take(self._account, nbytes):
            raise ShortOfMemory(nbytes)
        self._runtime.heap.make_room(nbytes)


@dataclass(slots=True)
class _Decoded:
    op: Op
    job: Job
    nbytes: int
    """What the inputs take beside the body."""


@dataclass(slots=True)
class Work:
    runtime: Runtime
    snapshot: Snapshot
    meter: Meter
    report: Report
    waiting: Waiting
    upload: Upload
    decode: Decoder
    encode: Encoder
    one_message: bool
    decoded: _Decoded | None = None

    def run(self) -> tuple[Body, int]:
        """The reply, and the memory that it keeps beside any of the body."""
        self.waiting.check()
        seconds, start = self.report.seconds, perf_counter()
        try:
            decoded = self.decoded = self.decoded or self._decode()
        finally:
            seconds["decode"] += perf_counter() - start
        self._admit(decoded)
        self.decoded, start = None, perf_counter()
        outputs = decoded.job.run()
        self.report.outputs = outline.of_tensors(outputs)
        cost = decoded.job.cost
        size = kept = cost.kept
        if decoded.job.planned:  # Their bounds may be far above what came of them.
            specs = [x.spec for x in outputs.values()]
            size = sum([spec.nbytes for spec in specs])
            kept = decoded.job.measured.output_bytes if decoded.job.measured else 0
            kept += size + sum([spec.text_bytes for spec in specs])  # Some formats copy text.
        seconds["compute"] += (computed := perf_counter()) - start

        self.waiting.check()
        if self.one_message and size > self.runtime.settings.max_grpc_message_bytes:
            self._check_message(sum([x.spec.nbytes for x in outputs.values()]))
        reply = self._encode(decoded.op, outputs)
        seconds["encode"] += perf_counter() - computed
        if self.one_message:  # gRPC keeps a copy of what it is writing.
            return reply, 2 * (reply.nbytes or 0)
        kept = cost.kept + decoded.nbytes if cost.views else kept
        return reply, kept + _chunks(size)

    def _decode(self) -> _Decoded:
        settings, allowance = self.runtime.settings, self.meter
        allowance.spent = 0  # What an earlier attempt decoded has been dropped.
        op, inputs = self.decode(self.upload.contents(), allowance)
        if isinstance(op, Version):
            self.report.feature_set = f"{op.reference}@{op.digest}"
        program = self.snapshot.programs(op).find(op, inputs, allowance)
        self.report.inputs, self.report.chains = outline.of_tensors(inputs), program.chains
        job = program.prepare(inputs, settings.max_reply_bytes, allowance)
        self._check_message(job.cost.least_reply)
        if (kept := allowance.spent) > max(self.upload.filled, CHUNK_BYTES):
            ahead = [
                x
                for each in job.planned
                if len(each.stages) < len(each.chain.steps)
                for x in each.inputs
            ]
            size = _held_bytes(inputs) + sum([x.spec.nbytes for x in ahead])
            kept = min(kept, max(size, self.upload.filled))
        return _Decoded(op, job, kept)

    def _admit(self, decoded: _Decoded) -> None:
        self.waiting.check()
        cost = decoded.job.cost
        self.meter.check_tier(cost.effort)
        sending = _chunks(cost.reply)
        if self.one_message:
            sending = _MESSAGE_COPIES * min(
                cost.reply, self.runtime.settings.max_grpc_message_bytes
            )
        self.meter.take(self.meter.base + decoded.nbytes + max(cost.memory, cost.kept + sending))

    def _check_message(self, nbytes: int) -> None:
        if self.one_message and nbytes > (limit := self.runtime.settings.max_grpc_message_bytes):
            raise TooLargeError(
                f"a reply of {nbytes} bytes is past the limit of {limit} for one gRPC message; "
                "use REST or the streaming RPC, Run"
            )

    def _encode(self, op: Op, outputs: Outputs) -> Body:
        body = self.encode(op, outputs)
        if not body.computed:
            return body
        chunks = iter(body)
        first, more = next_chunks(chunks)
        if more:
            return Body(chain(first, chunks), body.nbytes, computed=True)
        return Body(first, sum(map(len, first)))


def _held_bytes(inputs: Inputs) -> int:
    if isinstance(inputs, Batch):  # Its batches may have been joined, too.
        return 2 * int(inputs.table.get_total_buffer_size()) + _held_bytes(inputs.tensors)
    if isinstance(inputs, Bound):
        return inputs.held.size + 2 * _held_bytes(inputs.tensors)
    return sum([x.spec.nbytes for x in inputs.values()])


def next_chunks(chunks: Iterator[Chunk]) -> tuple[list[Chunk], bool]:
    """Enough of them to be worth a hop to a thread, and whether more may follow."""
    taken, size = [], 0
    for chunk in chunks:
        taken.append(chunk)
        if (size := size + len(chunk)) >= CHUNK_BYTES:
            return taken, True
    return taken, False


def _chunks(reply: int) -> int:
    return min(reply, _CHUNKS_BYTES)
