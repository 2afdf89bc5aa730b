"""A call as the server prepares it, with its cost, in this process."""

from tensorops.core.codecs.reading import Allowance
from tensorops_server import backends
from tensorops_server.programs.program import Programs


def prepared(op, inputs):
    inputs = inputs if op.takes_table else {"input": inputs}
    program = Programs(backends.create("cpu", "cpu")).find(op, inputs, Allowance())
    return program.prepare(inputs, 2**32, Allowance())
