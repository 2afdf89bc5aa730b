"""The `tensorops` command. It imports the server's dependencies only when it has to compute."""

import os
import signal
import sys
from collections.abc import Sequence

from tensorops.core.errors import TensorOpsError
from tensorops_server.cli import arguments, commands


def main(argv: Sequence[str] | None = None) -> None:
    given = arguments.parser().parse_args(argv)
    try:
        if given.command == "serve":
            commands.serve(given)
        else:
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it tidies up.
            (commands.info if given.command == "info" else commands.run_op)(given)
            sys.stdout.flush()
    except TensorOpsError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        remedy = "" if given.command == "serve" else ", or give --url"
        _fail(
            f"{error.name} is missing. Install the server extra, in a clone with "
            f"`pip install '.[server]'`{remedy}"
        )
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _fail(message: str) -> None:
    sys.exit(f"tensorops: {' '.join(message.splitlines())}")
