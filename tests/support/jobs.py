"""A call as the server prepares it, with its cost, in this process."""

from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine import devices
from tensorops_server.engine.programs.program import Programs


def prepared(op, inputs):
    inputs = inputs if op.takes_table else {"input": inputs}
    program = Programs(devices.create("cpu", "cpu")).find(op, inputs, Allowance())
    return program.prepare(inputs, 2**32, Allowance())
