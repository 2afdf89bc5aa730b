"""The models of hash, hash_bucket and cross."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, TypeAlias

from pydantic import PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from tensorops.data import dtypes
from tensorops.data.tensor import Shape, Spec, check_shape
from tensorops.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    TensorOpsError,
    TooLargeError,
    quoted,
)
from tensorops.ops.base import Scratch, Stage, Step, require_dtype
from tensorops.ops.parameters import Flag, Positive, from_numpy

# A long row with many seeds is small coming in and going out, yet could keep a core for days.
MAX_HASHED_BYTES = 2**36

CrossScheme: TypeAlias = Literal["tensorflow", "spark_hash", "spark_xxhash64"]
Scheme: TypeAlias = Literal[
    "tensorflow", "sklearn", "spark_hash", "spark_xxhash64", "spark_hashing_tf", "iceberg"
]

_BYTES = (dtypes.STRING, dtypes.BYTES, dtypes.UUID)
_OF_SQL = (dtypes.DATE, dtypes.TIMESTAMP, dtypes.DECIMAL)
_SPARK_TAKES = (*_BYTES, "bool", "int8", "int16", "int32", "int64", "float32", "float64", *_OF_SQL)
_TAKES = {
    "tensorflow": (*_BYTES, *dtypes.INTEGERS),
    "sklearn": _BYTES,
    "spark_hash": _SPARK_TAKES,
    "spark_xxhash64": _SPARK_TAKES,
    "spark_hashing_tf": (dtypes.STRING,),
    "iceberg": (*_BYTES, *dtypes.INTEGERS, *_OF_SQL),
}
_SKIP_NULLS = ("spark_hash", "spark_xxhash64")


def _mask_value(given: object) -> int | str | None:
    value = from_numpy(given)
    if value is None or (type(value) is int and -(2**63) <= value < 2**64):
        return value
    if not isinstance(value, str):
        raise PydanticCustomError("mask_type", "must be a string or an integer of 64 bits")
    value.encode()  # A lone surrogate is a ValueError.
    return value


def _salt(given: object) -> object:
    if given is None:
        return None
    is_pair = isinstance(given, list | tuple)
    key = tuple(map(from_numpy, given if isinstance(given, list | tuple) else [given]))
    if len(key) != 1 + is_pair or not all(type(part) is int for part in key):
        raise PydanticCustomError("salt_type", "must be an integer or a pair of them")
    if not all(0 <= part < 2**64 for part in key):
        raise PydanticCustomError("salt", "must lie in [0, 2**64)")
    return key if is_pair else key[0]


_KEY_PART = {"type": "integer", "minimum": 0}
_KEY_PAIR = {"type": "array", "items": _KEY_PART, "minItems": 2, "maxItems": 2}
MaskValue = Annotated[
    int | str | None,
    PlainValidator(_mask_value),
    WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string"}, {"type": "null"}]}),
]
Salt = Annotated[
    int | Sequence[int] | None,
    PlainValidator(_salt),
    WithJsonSchema({"anyOf": [_KEY_PART, _KEY_PAIR, {"type": "null"}]}),
]


class Hash(Step):
    """XXH64 of each row of integers, which is the last axis, once per seed, as in PaddlePaddle."""

    name = "hash"
    outputs = ("buckets",)
    shares_rows: ClassVar[bool] = True
    example = {"input": [5, 8, 9], "num_hash": 2}

    mod_by: Positive = 100000
    """The number of buckets."""
    num_hash: Positive = 1
    """How many hashes each row gets, with the seeds 0, 1, ..."""

    @staticmethod
    def rows(shape: Shape) -> tuple[Shape, int]:
        """The shape that an input's rows make, and their length."""
        return (shape, 1) if len(shape) == 1 else (shape[:-1], shape[-1])

    def plan(self, x: Spec) -> dict[str, Spec]:
        require_dtype(x, dtypes.INTEGERS)
        if not x.shape:
            raise InvalidArgumentError("the input is 0-d, but must be [N], [N, D] or [..., D]")
        if self.work(x) > MAX_HASHED_BYTES:
            raise TooLargeError(
                f"num_hash={self.num_hash} times the input's bytes is past the limit of 64 GiB"
            )
        shape = check_shape((*self.rows(x.shape)[0], self.num_hash, 1))
        return {"buckets": Spec("int64", shape, x.lod, exact=x.exact)}

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def scratch(self, stage: Stage) -> Scratch:
        return Scratch(
            cpu=0, torch=16 * stage.x.size + 2 * stage.x.nbytes + 16 * stage.output.nbytes
        )

    def work(self, x: Spec) -> int:
        return x.size * dtypes.NUMPY[x.dtype].itemsize * self.num_hash


class HashBucket(Step):
    """Each element's bucket, bit for bit as in TensorFlow, scikit-learn, Spark or Iceberg."""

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
    mask: Flag = False
    """Keep bucket 0 for nulls, and spread all else over the other buckets."""
    mask_value: MaskValue = None
    """A string or an integer that goes to bucket 0 too. It implies `mask`."""
    salt: Salt = None
    """Keras's salt, an integer or a pair: hash with SipHash-2-4 of that key (tensorflow only)."""

    @property
    def masks(self) -> bool:
        return self.mask or self.mask_value is not None

    @property
    def key(self) -> Sequence[int] | None:
        """The two halves of SipHash's key."""
        return (self.salt, self.salt) if isinstance(self.salt, int) else self.salt

    @property
    def null_advice(self) -> str | None:
        return _null_advice(self.scheme, self.masks)

    def plan(self, x: Spec) -> dict[str, Spec]:
        if self.return_signs and self.scheme != "sklearn":
            raise InvalidArgumentError(
                f"return_signs=True needs scheme='sklearn', not {self.scheme!r}"
            )
        if self.salt is not None and self.scheme != "tensorflow":
            raise InvalidArgumentError(f"salt needs scheme='tensorflow', not {self.scheme!r}")
        _check_room(self.mod_by, self.masks)
        _check_dtype(x, self.scheme)
        if self.mask_value is not None and not x.is_untyped:
            check_mask_value(x, self.mask_value)
        planned = {"buckets": Spec("int64", x.shape, x.lod, exact=x.exact)}
        if self.return_signs:
            planned["signs"] = Spec("int8", x.shape, x.lod, exact=x.exact)
        return planned

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def scratch(self, stage: Stage) -> Scratch:
        return _scratch(stage)


class Cross(Step):
    """One bucket for each row of several columns, bit for bit as in Keras or Spark."""

    name = "cross"
    outputs = ("buckets",)
    shares_rows: ClassVar[bool] = True
    takes_table = True
    example = {
        "input": {"user": ["a"], "item": [7]},
        "mod_by": 1000,
        "scheme": "tensorflow",
    }

    mod_by: Positive
    """The number of buckets."""
    scheme: CrossScheme
    """The system whose rule to follow."""
    mask: Flag = False
    """Keep bucket 0 for rows that have a null, and spread all else over the other buckets."""

    @property
    def null_advice(self) -> str | None:
        return _null_advice(self.scheme, self.mask)

    def plan(self, x: Spec, *others: Spec) -> dict[str, Spec]:
        _check_room(self.mod_by, self.mask)
        for position, column in enumerate((x, *others)):
            try:
                if column.lod:
                    raise InvalidArgumentError("it holds lists, but must have one value a row")
                _check_dtype(column, self.scheme)
                if column.shape[1:] not in ((), (1,)):
                    raise InvalidArgumentError(
                        f"it has shape {column.shape}, but must have one value a row"
                    )
                if column.shape[:1] != x.shape[:1]:
                    raise InvalidArgumentError(
                        f"it has shape {column.shape}, but column 0 has {x.shape}: "
                        "the columns must be equally long"
                    )
            except TensorOpsError as error:
                raise error.within(f"column {position}") from None
        return {"buckets": Spec("int64", x.shape)}

    def keeps_rows(self, x: Spec) -> bool:
        return True

    def scratch(self, stage: Stage) -> Scratch:
        return _scratch(stage)


def _null_advice(scheme: Scheme, masks: bool) -> str | None:
    return None if masks or scheme in _SKIP_NULLS else "pass mask=True to give nulls bucket 0"


def _check_room(mod_by: int, masks: bool) -> None:
    if masks and mod_by < 2:
        raise InvalidArgumentError("mod_by=1 must be at least 2 with a mask, which takes bucket 0")


def _check_dtype(x: Spec, scheme: Scheme) -> None:
    if dtypes.kind(x.dtype) not in _TAKES[scheme] and not x.is_untyped:
        raise InvalidTypeError(
            f"the input is {x.dtype}, but with scheme={scheme!r} "
            f"must be one of {', '.join(_TAKES[scheme])}"
        )


def check_mask_value(x: Spec, value: int | str) -> None:
    is_text = x.dtype in (dtypes.STRING, dtypes.BYTES)
    if not is_text and x.dtype not in dtypes.INTEGERS:
        raise InvalidTypeError(f"mask_value is for strings, bytes and integers, not {x.dtype}")
    if is_text != isinstance(value, str):
        remedy = f'give it in double quotes, as "{value}"' if is_text else "give an integer"
        raise InvalidTypeError(
            f"mask_value={quoted(value)} can equal nothing in an input of {x.dtype}; {remedy}"
        )


def _scratch(stage: Stage) -> Scratch:
    return Scratch(cpu=0, torch=32 * stage.output.nbytes)
