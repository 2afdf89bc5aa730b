"""The command that compares two versions. Its exit status is a gate for a deployment."""

import sys
from argparse import ArgumentParser, Namespace

from tensorops.errors import TensorOpsError, quoted

_INCOMPATIBLE, _FAILED = 1, 2


def add_diff(command: ArgumentParser) -> None:
    command.add_argument("old", help="The version that a model knows, such as sets/ranker/1.")
    command.add_argument("new", help="The version that is to feed it.")
    command.epilog = "It exits 0 if each old output keeps its meaning, 1 if not, and 2 on an error."


def diff(given: Namespace) -> None:
    from tensorops_server.jobs import comparing

    try:
        changes, broken = comparing.diff(given.old, given.new)
    except (TensorOpsError, OSError) as error:
        print(f"tensorops: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(_FAILED)
    for line in changes:
        print(line)
    for name, reason in broken.items():
        print(f"incompatible: {quoted(name)}: {reason}")
    if broken:
        sys.exit(_INCOMPATIBLE)
    print("compatible: each output keeps its meaning")
