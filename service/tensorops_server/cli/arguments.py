"""The flags, derived from the op models and from the settings."""

import argparse
import inspect
import os
from typing import NoReturn

from pydantic.fields import FieldInfo

from tensorops import __version__
from tensorops.ops import OPS, Op, Transform
from tensorops.ops.parameters import SPELLINGS
from tensorops_server.cli import data_sets, diff
from tensorops_server.settings import Settings, flag, variable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    about = "Turn raw rows into a model's input, the same on files and as a service."
    top = _Parser(prog="tensorops", description=about)
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="command")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        # No abbreviations: one that works today could become ambiguous with the next flag.
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    serve = command("serve", "Serve feature sets and the ops, over REST and gRPC.")
    for name, field in Settings.model_fields.items():
        meaning = f"{_help(field)} [{variable(name)}]"
        serve.add_argument(flag(name), default=argparse.SUPPRESS, help=meaning)
    _add_connection(command("info", "Show a server's feature sets, ops, device and limits."))
    for name, kind in OPS.items():
        if kind is Transform:  # Its command reads whole data sets.
            continue
        op_parser = command(name, inspect.getdoc(kind) or "")
        op_parser.set_defaults(kind=kind)
        _add_files(op_parser, kind)
        _add_parameters(op_parser, kind)
        _add_connection(op_parser)
    data_sets.add_fit(
        command("fit", "Fit a feature set, or a vocabulary per column, on a data set.")
    )
    transform = command("transform", "Encode a data set's rows as features, in Parquet files.")
    data_sets.add_transform(transform)
    _add_connection(transform)
    show = command("show", "Show what a version of a feature set takes, gives and was fitted on.")
    explain = command("explain", "Show each feature's value after each step, for one row.")
    for each in (show, explain):
        each.add_argument("version", help="A version's folder, such as sets/ranker/1.")
    show.add_argument("--json", action="store_true", help="Print all of it, for a program.")
    explain.add_argument("--row", required=True, help='A JSON object, such as {"item": 7}.')
    diff.add_diff(command("diff", "List what differs between two versions of a feature set."))
    return top


def _help(field: FieldInfo) -> str:
    if field.is_required() or field.default is None:
        return f"{field.description}{' Required.' * field.is_required()}"
    return f"{field.description} Default: {field.default}."


def _add_parameters(command: argparse.ArgumentParser, kind: type[Op]) -> None:
    group = command.add_argument_group("parameters")
    for name, field in kind.model_fields.items():
        action = argparse.BooleanOptionalAction if field.annotation is bool else "store"
        group.add_argument(flag(name), action=action, default=argparse.SUPPRESS, help=_help(field))
        for other in (other for other, usual in SPELLINGS.items() if usual == name):
            group.add_argument(flag(other), default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def _add_files(command: argparse.ArgumentParser, kind: type[Op]) -> None:
    command.add_argument(
        "input", help="A .npy, .npz, Arrow or Feather, Parquet or JSON file; - for standard input."
    )
    command.add_argument(
        "-o",
        "--output",
        help="The file to write: .npy, .npz, .arrow, .feather, .arrows, .parquet or .json. "
        "Without it, a summary is printed.",
    )
    if kind.takes_table:
        meaning = "The columns in order, as in user_id,item_id. Default: all."
        command.add_argument("--columns", type=data_sets.names, action="extend", help=meaning)
    else:
        command.add_argument("--column", help="The Arrow or Parquet column, if there are several.")
    command.add_argument("--lists", help="dense reads a List column as a matrix. Default: ragged.")
    command.add_argument("--dtype", help="The dtype of JSON data, or of bits, such as bytes.")


def _add_connection(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("where to compute")
    for name, default, meaning in (
        ("url", None, "A server. Without one, the op runs in this process."),
        ("token", None, "The server's bearer token."),
        ("device", "cpu", "The device to use without a server. Default: cpu."),
    ):
        default = os.environ.get(variable(name)) or default
        group.add_argument(flag(name), default=default, help=f"{meaning} [{variable(name)}]")
    group.add_argument("--vocabularies", help="The folder of lookup's files, without a server.")
    group.add_argument("--timeout", type=float, help="Seconds for a call. Default: no limit.")
    group.add_argument("--ca-file", help="The certificates to trust, in PEM.")
    group.add_argument("--cert-file", help="The client's certificate, for mutual TLS.")
    group.add_argument("--key-file", help="Its private key.")
