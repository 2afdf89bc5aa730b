"""`python -m benchmarks [section ...]` prints the tables of docs/performance.md."""

import platform
import sys

import numpy as np
import torch

from benchmarks import embedded, gpu, resources, wire
from tensorops_server import machine

USUAL = [
    wire.round_trips,
    wire.small_calls,
    wire.health,
    embedded.unique,
    embedded.cliffs,
    embedded.hashing,
    embedded.layout,
    resources.memory,
    resources.scaling,
    resources.startup,
]
SECTIONS = {section.__name__: section for section in [*USUAL, wire.plot, gpu.gpu]}

if unknown := set(sys.argv[1:]) - SECTIONS.keys():
    sys.exit(f"there is no section {min(unknown)}; there are {', '.join(SECTIONS)}")
print(
    f"{machine.cores()} cores ({platform.machine()}), Python {platform.python_version()}, "
    f"torch {torch.__version__}, NumPy {np.__version__}"
)
for section in [SECTIONS[name] for name in sys.argv[1:]] or USUAL:
    section()
