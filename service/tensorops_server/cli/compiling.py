"""Telling a person at a terminal why a command's first run takes so long."""

import logging
import sys

from tqdm import tqdm


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        facts = vars(record)
        total = facts.get("total") or f"at most {facts['at_most']}"
        line = f"tensorops: {record.getMessage()}: {facts['done']} done of {total}"
        tqdm.write(line, sys.stderr)  # It moves any progress bar out of the way.


_LINES = _Lines()


def show_progress() -> None:
    # By its name, since importing the module would import the compiler.
    log = logging.getLogger("tensorops_server.engine.cpu.progress")
    log.setLevel(logging.INFO)
    log.addHandler(_LINES)
