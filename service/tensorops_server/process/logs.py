"""Logs: one JSON object a line, on standard error."""

import logging

from pythonjsonlogger.orjson import OrjsonFormatter

# uvicorn's way to say that a reply was cut short. The call's own line has the cause.
_NOISE = "ASGI callable returned without"


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        OrjsonFormatter(
            "%(levelname)s %(name)s %(process)s %(message)s",
            rename_fields={"levelname": "level", "name": "logger", "process": "pid"},
            timestamp="time",
        )
    )
    handler.addFilter(lambda record: not str(record.msg).startswith(_NOISE))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tensorops_server").setLevel(level.upper())
    logging.captureWarnings(True)
