"""`python -m benchmarks [section ...]` measures, and writes the tables of docs/performance.md."""

import platform
import re
import sys
import traceback
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    data_sets,
    embedded,
    gpu,
    harness,
    lookups,
    publish,
    resources,
    sdk,
    sequences,
    sizes,
    tables,
    value_steps,
    wire,
)
from tensorops_server import machine

USUAL = [
    tables.batches,
    tables.looked_up,
    tables.batch_scaling,
    sizes.over_the_wire,
    sizes.in_process,
    sdk.connections,
    wire.round_trips,
    wire.small_calls,
    wire.against_triton,
    wire.health,
    embedded.unique,
    embedded.cliffs,
    embedded.hashing,
    embedded.layout,
    value_steps.value_steps,
    lookups.lookup,
    sequences.sequences,
    data_sets.fit,
    data_sets.fit_shapes,
    resources.memory,
    resources.scaling,
    resources.startup,
]
SECTIONS = {section.__name__: section for section in [*USUAL, wire.plot, gpu.gpu]}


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
    for name in names or [section.__name__ for section in USUAL]:
        harness.report.clear()
        try:
            SECTIONS[name]()
        except Exception:  # The other sections still have their say.
            traceback.print_exc()
            failed.append(name)
        else:
            publish.publish(name, "\n".join(harness.report), about, SECTIONS)
    if failed:
        sys.exit(f"these sections failed: {', '.join(failed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
