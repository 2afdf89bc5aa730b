"""The models of hash and hash_bucket."""

from typing import ClassVar, Literal, TypeAlias

from tensorops.core import dtypes
from tensorops.core.errors import InvalidArgumentError, TooLargeError
from tensorops.core.ops.base import Scratch, Stage, Step, require_dtype
from tensorops.core.ops.parameters import Flag, Positive
from tensorops.core.tensor import Spec, check_shape

# A long row with many seeds is small coming in and going out, yet could keep a core for days.
MAX_HASHED_BYTES = 2**36

Scheme: TypeAlias = Literal["tensorflow", "sklearn", "spark_hash", "spark_xxhash64"]

_SPARK_TAKES = (dtypes.STRING, "int8", "int16", "int32", "int64")
_TAKES = {
    "tensorflow": (dtypes.STRING, *dtypes.INTEGERS),
    "sklearn": (dtypes.STRING,),
    "spark_hash": _SPARK_TAKES,
    "spark_xxhash64": _SPARK_TAKES,
}


class Hash(Step):
    """XXH64 of each row of an int32 or int64 matrix, once per seed, as PaddlePaddle's `hash`."""

    name = "hash"
    outputs = ("buckets",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [5, 8, 9], "num_hash": 2}

    mod_by: Positive = 100000
    """The number of buckets."""
    num_hash: Positive = 1
    """How many hashes each row gets, with the seeds 0, 1, ..."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, ("int32", "int64"))
        if len(x.shape) not in (1, 2):
            raise InvalidArgumentError(f"the input has shape {x.shape}, but must be [N] or [N, D]")
        if self.work(x) > MAX_HASHED_BYTES:
            raise TooLargeError(
                f"num_hash={self.num_hash} times the input's bytes is past the limit of 64 GiB"
            )
        shape = check_shape((x.shape[0], self.num_hash, 1))
        return {"buckets": Spec("int64", shape, x.lod, exact=x.exact)}

    def scratch(self, stage: Stage) -> Scratch:
        return Scratch(cpu=0, torch=4 * stage.x.nbytes + 16 * stage.output.nbytes)

    def work(self, x: Spec) -> int:
        return x.size * dtypes.NUMPY[x.dtype].itemsize * self.num_hash


class HashBucket(Step):
    """The bucket of each element, bit for bit as TensorFlow, scikit-learn or Spark computes it."""

    name = "hash_bucket"
    outputs = ("buckets", "signs")
    flags = {"signs": "return_signs"}
    shares_rows: ClassVar[bool] = True
    example = {"input": ["shoes", "socks"], "mod_by": 1000, "scheme": "tensorflow"}

    mod_by: Positive
    """The number of buckets."""
    scheme: Scheme
    """The system whose rule to follow."""
    return_signs: Flag = False
    """Also return `signs`, the 1 or -1 that `FeatureHasher` multiplies by (sklearn only)."""

    def plan(self, x: Spec) -> dict[str, Spec]:
        if self.return_signs and self.scheme != "sklearn":
            raise InvalidArgumentError(
                f"return_signs=True needs scheme='sklearn', not {self.scheme!r}"
            )
        if x.size or x.dtype != "int64":  # An empty list is int64 for want of an element.
            require_dtype(x, _TAKES[self.scheme])
        planned = {"buckets": Spec("int64", x.shape, x.lod, exact=x.exact)}
        if self.return_signs:
            planned["signs"] = Spec("int8", x.shape, x.lod, exact=x.exact)
        return planned

    def scratch(self, stage: Stage) -> Scratch:
        return Scratch(cpu=min(64 * stage.x.size, 64 << 20), torch=32 * stage.output.nbytes)
