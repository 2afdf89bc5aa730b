"""The commands on whole data sets. Each flag is a keyword of the Python function."""

import argparse
import re
import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from tensorops import FeatureSet
from tensorops.features import stored
from tensorops.features.records import Record
from tensorops_server import jobs
from tensorops_server.jobs.reading.dialect import Keywords

if TYPE_CHECKING:
    from tensorops_server.jobs.transforming.drift import Drift

_SHARED = (*Keywords.__annotations__, "memory_budget", "cluster", "progress")
_CONNECTION = (
    "url",
    "token",
    "device",
    "vocabularies",
    "timeout",
    "ca_file",
    "cert_file",
    "key_file",
)


def add_fit(command: ArgumentParser) -> None:
    _add_source(command, "*")
    what = command.add_mutually_exclusive_group()
    what.add_argument("--feature-set", help="The JSON file that describes a feature set.")
    what.add_argument(
        "--columns",
        type=names,
        action="extend",
        help="For plain vocabularies, as in user_id,item_id.",
    )
    command.add_argument(
        "--extend",
        help="Keep every id of this version, such as sets/ranker/1, and add the new values. "
        "With --feature-set, also change the set, and fit only what is new. "
        "With --columns, it is a folder of vocabularies.",
    )
    command.add_argument(
        "--table",
        type=_named,
        action=_Update,
        metavar="NAME=PATH",
        help="The rows of one of the set's side tables. With --extend, no other data is needed.",
    )
    command.add_argument(
        "--table-flags",
        type=_table_flags,
        action=_Update,
        metavar="NAME=FLAGS",
        help="How to read that table's files, as in movies='--delimiter :: --encoding latin-1'. "
        "The flags below are for the data alone.",
    )
    command.add_argument(
        "-o",
        "--output",
        required=True,
        help="The folder for the set's versions, or for each <column>.parquet.",
    )
    command.add_argument(
        "--transform-to",
        help="Also write there what transform would write of this data, by the new version. "
        "That is faster than two commands.",
    )
    _add_keep(command)
    command.add_argument(
        "--min-count", type=int, default=1, help="Leave out rarer values. Default: 1."
    )
    command.add_argument("--top-k", type=int, help="Keep at most this many values a column.")
    command.add_argument(
        "--overwrite", action="store_true", help="Replace a vocabulary even if its ids change."
    )
    command.add_argument(
        "--scratch", help="A folder for what does not fit in memory. Default: the output's."
    )
    _add_shared(command)


def fit(given: Namespace) -> None:
    from tensorops_server.jobs import set_files
    from tensorops_server.jobs.locations import Location

    reports: list[Drift] = []
    found: dict[str, int] | FeatureSet = jobs.fit(
        given.source,
        set_files.read(given.feature_set) if given.feature_set else given.columns,
        given.output,
        min_count=given.min_count,
        top_k=given.top_k,
        scratch=given.scratch,
        overwrite=given.overwrite,
        extend=given.extend,
        tables=given.table,
        table_options=given.table_flags,
        transform_to=given.transform_to,
        keep=given.keep,
        on_drift=reports.append,
        **{name: getattr(given, name) for name in _SHARED},
    )
    sizes = found if isinstance(found, dict) else {k: each.size for k, each in found.fitted.items()}
    for name, size in sizes.items():
        noun = "row" if name.startswith(stored.TABLE_PREFIX) else "value"
        print(f"{name}: {size:,} {noun}{'s' * (size != 1)}")
    if isinstance(found, FeatureSet):
        version = Location.of(str(found.folder))  # Unlike a URL, it shows no keys.
        shown = f"{given.output.rstrip('/')}/{version.name}" if version.is_local else version
        print(f"wrote {shown}")
        if reports and found.record:
            _print_transformed(found.record.rows, reports[0], found.record)


def add_transform(command: ArgumentParser) -> None:
    _add_source(command, "+")
    what = command.add_mutually_exclusive_group(required=True)
    what.add_argument("--feature-set", help="A fitted version's folder, such as sets/ranker/1.")
    what.add_argument("--features", help="A JSON file: by name, each one's columns and steps.")
    command.add_argument(
        "-o",
        "--output",
        required=True,
        help="The folder for a Parquet file per input file; for one file, also a .parquet.",
    )
    _add_keep(command)
    command.add_argument(
        "--outputs",
        type=names,
        action="extend",
        help="Features, groups and labels of the set. Default: each feature and label.",
    )
    _add_shared(command)


def transform(given: Namespace) -> None:
    keywords = (*_SHARED, *_CONNECTION, "keep", "outputs")
    from tensorops_server.jobs import set_files

    features, reports = given.features, list["Drift"]()
    if given.feature_set:
        features, _ = set_files.fitted(given.feature_set)
        features.folder = features.folder or given.feature_set
    rows = jobs.transform(
        given.source,
        features,
        given.output,
        on_drift=reports.append,
        **{name: getattr(given, name) for name in keywords},
    )
    _print_transformed(rows, reports[0], features.record if given.feature_set else None)


def _print_transformed(rows: int, drift: "Drift", record: Record | None) -> None:
    print(f"{rows:,} row{'s' * (rows != 1)}")
    for line in drift.lines(record):
        print(line)


def _add_source(command: ArgumentParser, count: str) -> None:
    command.add_argument(
        "source", nargs=count, help="A file, a folder, a glob or a Delta table, local or at s3://."
    )


def _add_keep(command: ArgumentParser) -> None:
    command.add_argument(
        "--keep",
        type=names,
        action="extend",
        default=[],
        help="Columns to copy into the files of features as they are.",
    )


def _add_reading(command: ArgumentParser) -> None:
    group = command.add_argument_group("how to read the files")
    group.add_argument(
        "--format", help="parquet, arrow, csv, tsv or jsonl. Default: as each file's name ends."
    )
    group.add_argument(
        "--types",
        type=_types,
        action=_Update,
        help="As in user_id=int64,day=date32. Without one, a CSV or TSV column is strings.",
    )
    group.add_argument("--names", type=names, help="All columns of a CSV or TSV with no header.")
    group.add_argument(
        "--delimiter",
        help="What separates the fields of a CSV or TSV. Default: a comma, semicolon, tab or |.",
    )
    group.add_argument(
        "--decimal", help="The decimal mark of a CSV or TSV: , as in 1.234,5 or . as in 1,234.5."
    )
    group.add_argument(
        "--no-quoting",
        dest="quoting",
        action="store_false",
        help='Take a " in a CSV or TSV for a character like any other.',
    )
    group.add_argument(
        "--escape", help='What stands before a " inside quotes: \\ for Spark. Default: another ".'
    )
    group.add_argument(
        "--null-values",
        type=names,
        action="extend",
        default=[],
        help="Texts that mean null, as in '\\N,NULL'. An empty field always does.",
    )
    group.add_argument(
        "--skip-rows",
        type=int,
        default=0,
        help="Leave out this many lines at the top of each file. Default: those above the header.",
    )
    group.add_argument("--encoding", default="utf-8", help="That of text files. Default: utf-8.")
    group.add_argument(
        "--verbatim",
        action="store_true",
        help="Keep the space after each delimiter, rows of only delimiters, "
        "and a file's values where its partition has another.",
    )


def _add_shared(command: ArgumentParser) -> None:
    _add_reading(command)
    group = command.add_argument_group("how to run")
    group.add_argument(
        "--memory-budget",
        help="Memory for the data, such as 2GiB; on a cluster, in each worker. "
        "Default: half of the machine's, or of the worker's limit.",
    )
    group.add_argument("--cluster", help="A Dask scheduler, such as tcp://scheduler:8786.")
    group.add_argument(
        "--progress",
        action=argparse.BooleanOptionalAction,
        help="Show progress bars. Default: on a terminal.",
    )


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _named(text: str) -> dict[str, str]:
    name, _, value = text.partition("=")
    if not (name and value):
        raise argparse.ArgumentTypeError("it starts with the table's name, as in movies=...")
    return {name: value}


def _table_flags(text: str) -> dict[str, dict[str, Any]]:
    parser = ArgumentParser("tensorops fit --table-flags", add_help=False)
    _add_reading(parser)
    return {name: vars(parser.parse_args(shlex.split(each))) for name, each in _named(text).items()}


def _types(text: str) -> dict[str, str]:
    outside = r"(?! *(?:tz=)?[\w/+:-]+\])"  # Of the brackets in timestamp[us, tz=UTC].
    pairs = [
        re.split(f"={outside}", each) for each in re.split(f",{outside}", text) if each.strip()
    ]
    pairs = [["=".join(each[:-1]), each[-1]] for each in pairs]
    if not all(name and kind for name, kind in pairs):
        raise argparse.ArgumentTypeError("it takes column=type, as in user_id=int64,day=date32")
    return {name.strip(): kind for name, kind in pairs}


class _Update(argparse.Action):
    """A flag that is given twice adds to its dict."""

    def __call__(
        self, parser: ArgumentParser, given: Namespace, values: object, flag: str | None = None
    ) -> None:
        assert isinstance(values, dict)
        setattr(given, self.dest, (getattr(given, self.dest) or {}) | values)
