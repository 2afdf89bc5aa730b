"""The `tensorops` command. It imports the server's dependencies only when it has to compute."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from tensorops.errors import TensorOpsError
from tensorops_server import extras
from tensorops_server.cli import arguments, commands, compiling, data_sets, diff

_COMMANDS = {
    "info": commands.info,
    "fit": data_sets.fit,
    "transform": data_sets.transform,
    "show": commands.show,
    "explain": commands.explain,
    "diff": diff.diff,
}


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Or Python spends a fifth of a second on garbage as it ends.
    given = arguments.parser().parse_args(argv)
    try:
        if given.command == "serve":
            commands.serve(given)
        else:
            for ending in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(ending) != signal.SIG_IGN:  # As it is under nohup.
                    signal.signal(ending, signal.default_int_handler)  # So that it tidies up.
            if sys.stderr.isatty():
                compiling.show_progress()
            with warnings.catch_warnings():
                warnings.showwarning = _warn
                _COMMANDS.get(given.command, commands.run_op)(given)
            sys.stdout.flush()
    except TensorOpsError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        if given.command == "serve":
            _fail(extras.advice(error.name, "server"))
        _fail(extras.to_compute(error.name) + ", or give --url" * ("url" in given))
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _warn(message: Warning | str, *_: object, **__: object) -> None:
    print(f"tensorops: {message}", file=sys.stderr)


def _fail(message: str) -> None:
    sys.exit(f"tensorops: {' '.join(message.splitlines())}")
