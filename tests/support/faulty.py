"""The server, with faults that a call of hash sets off through its `mod_by`. Run as a script."""

import os
import time
from pathlib import Path

from tensorops_server import cli

HOLD, OUT_OF_MEMORY, BREAK_DEVICE, BUG = 9001, 9002, 9003, 9004


def install():
    import torch

    from tensorops_server.engine.torch import TorchBackend

    apply, gate = TorchBackend.apply, Path(os.environ["GATE"])

    def broken(*arguments):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def faulty(self, stage, x):
        fault = getattr(stage.step, "mod_by", None)
        if fault == HOLD:  # Notes that it runs, then lasts until the gate opens.
            with (gate / "entered").open("a") as entered:
                entered.write(".")
            deadline = time.monotonic() + 60
            while not (gate / "open").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        elif fault == OUT_OF_MEMORY:
            raise torch.OutOfMemoryError("CUDA out of memory")
        elif fault == BREAK_DEVICE:
            torch.ones = broken
            broken()
        elif fault == BUG:
            raise KeyError(x.data.tolist())
        return apply(self, stage, x)

    TorchBackend.apply = faulty


if __name__ in ("__main__", "__mp_main__"):  # The second is a worker.
    install()
if __name__ == "__main__":
    cli.main()
