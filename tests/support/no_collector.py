"""The server, with its garbage collector switched off. Run as a script.

On SIGUSR1 it logs the objects of calls that still exist, and then collects them.
"""

import gc
import logging
import signal
from collections import Counter

from tensorops.data.tensor import Tensor
from tensorops.errors import TensorOpsError
from tensorops.wire.codecs.arrow import Batch
from tensorops_server import cli
from tensorops_server.server.admission.call import Call
from tensorops_server.server.admission.upload import Upload

OF_A_CALL = (Batch, Call, Tensor, TensorOpsError, Upload)


def log_leftovers(*_):
    kinds = map(type, gc.get_objects())
    found = Counter(kind.__name__ for kind in kinds if issubclass(kind, OF_A_CALL))
    gc.collect()
    logging.getLogger().warning("leftovers", extra={"objects": dict(found)})


if __name__ == "__main__":
    gc.disable()
    signal.signal(signal.SIGUSR1, log_leftovers)
    cli.main()
