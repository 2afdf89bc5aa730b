"""`python -m benchmarks [section ...]` measures, and writes the tables of docs/performance.md."""

import platform
import re
import sys
import traceback
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    data_sets,
    derived,
    embedded,
    gpu,
    harness,
    lookups,
    publish,
    ranker,
    resources,
    sdk,
    sequences,
    sizes,
    tables,
    value_steps,
    wire,
)
from benchmarks.criteo import offline, online
from tensorops_server import machine

# These help a user choose, so their tables go into the manual.
PUBLISHED = [
    offline.criteo_offline,
    offline.criteo_scaling,
    online.criteo_online,
    ranker.ranker_call,
    ranker.large_table,
    tables.batches,
    tables.looked_up,
    value_steps.value_steps,
    derived.derived_columns,
    lookups.lookup,
    embedded.hashing,
    sizes.in_process,
    sizes.over_the_wire,
    wire.against_triton,
    data_sets.fit,
    data_sets.fit_shapes,
    resources.startup,
]
# These are for those who tune the code, and are only printed.
PRINTED = [
    tables.batch_scaling,
    sdk.connections,
    wire.round_trips,
    wire.small_calls,
    wire.health,
    embedded.unique,
    embedded.cliffs,
    embedded.layout,
    sequences.sequences,
    resources.memory,
    resources.scaling,
]
SECTIONS = {each.__name__: each for each in [*PUBLISHED, *PRINTED, wire.plot, gpu.gpu]}
IN_THE_MANUAL = [each.__name__ for each in [*PUBLISHED, gpu.gpu]]


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    chip = processor[1] if processor else platform.machine()
    libraries = ("torch", "numpy", "pandas", "polars", "pyarrow", "duckdb")
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    python = platform.python_version()
    return f"Measured on {machine.cores()} cores ({chip}), with Python {python}, {versions}."


def main(names):
    if unknown := set(names) - SECTIONS.keys():
        sys.exit(f"there is no section {min(unknown)}; there are {', '.join(SECTIONS)}")
    about, failed = describe_machine(), []
    print(about)
    for name in names or [section.__name__ for section in [*PUBLISHED, *PRINTED]]:
        harness.report.clear()
        try:
            SECTIONS[name]()
        except Exception:  # The other sections still have their say.
            traceback.print_exc()
            failed.append(name)
            continue
        if name in IN_THE_MANUAL:
            publish.publish(name, "\n".join(harness.report), about, IN_THE_MANUAL)
    if failed:
        sys.exit(f"these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
