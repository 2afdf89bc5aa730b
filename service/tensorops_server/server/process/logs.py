"""Logs: one JSON object a line, on standard error.

The message of a library's exception or warning may quote a request, so it is left out.
"""

import logging
import traceback
import warnings
from typing import Any

from pythonjsonlogger.orjson import OrjsonFormatter

# uvicorn's way to say that a reply was cut short. The call's own line has the cause.
_NOISE = "ASGI callable returned without"


class _Formatter(OrjsonFormatter):
    def formatException(self, exc_info: Any) -> str:  # noqa: N802
        """The frames and the class of an exception, without its message."""
        kind, _, frames = exc_info
        return "".join([*traceback.format_tb(frames), kind.__name__])


def _admit(record: logging.LogRecord) -> bool:
    if record.name == "asyncio":  # Its further lines show tasks, with their results and errors.
        record.msg = str(record.msg).partition("\n")[0]
    return not str(record.msg).startswith(_NOISE)


def _log_warning(
    message: object, category: type[Warning], filename: str, lineno: int, *_: object
) -> None:
    place = {"raised_at": f"{filename}:{lineno}"}
    logging.getLogger("py.warnings").warning(category.__name__, extra=place)


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        _Formatter(
            "%(levelname)s %(name)s %(process)s %(message)s",
            rename_fields={"levelname": "level", "name": "logger", "process": "pid"},
            timestamp="time",
        )
    )
    handler.addFilter(_admit)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tensorops_server").setLevel(level.upper())
    warnings.showwarning = _log_warning  # type: ignore[assignment]
