"""TensorFlow's own string hash, in a process and an environment of its own: it needs protobuf 7."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support.programs import output

PACKAGE = "tensorflow-cpu==2.21.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = CACHE / f"tensorops-{PACKAGE.replace('==', '-')}"

# The strings are a tensor before the clock starts. Each line that it reads is one call.
PROGRAM = """
import sys, numpy as np, tensorflow as tf
words = tf.constant(open("words").read().split())
def buckets():
    return tf.strings.to_hash_bucket_fast(words, int(sys.argv[1]))
np.save("buckets.npy", buckets().numpy())
for _ in sys.stdin:
    buckets()
    print(flush=True)
"""


@contextmanager
def hashing(words, buckets):
    """Gives TensorFlow's buckets of `words`, and a function that has it compute them again."""
    if not (FOLDER / "installed").exists():
        output(sys.executable, "-m", "venv", FOLDER)
        output(FOLDER / "bin/pip", "install", "--no-compile", PACKAGE)
        (FOLDER / "installed").touch()
    command = [FOLDER / "bin/python", "-c", PROGRAM, str(buckets)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "words").write_text(" ".join(words))
        with subprocess.Popen(command, cwd=folder, bufsize=0, **pipes) as process:

            def again():
                process.stdin.write(b"\n")
                if not process.stdout.readline():
                    raise RuntimeError("TensorFlow has stopped")

            again()
            yield np.load(Path(folder, "buckets.npy")), again
