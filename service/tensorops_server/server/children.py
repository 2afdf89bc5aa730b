"""What every process that the server starts has in common."""

import multiprocessing
import os
import threading

# Never fork: neither gRPC nor CUDA survives it.
CONTEXT = multiprocessing.get_context("spawn")


def die_with_parent() -> None:
    """A child that outlived a killed parent would keep its ports and its memory for ever."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
