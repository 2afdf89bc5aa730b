"""The examples that need only Python."""

import subprocess
import sys

from tests.support.server import ROOT


def output_of(script, *arguments):
    command = [sys.executable, ROOT / "examples" / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_near_duplicates_are_those_of_exact_jaccard_similarity():
    assert output_of("near_duplicates.py") == "30 pairs found, 30 of the 30 that are alike\n"
