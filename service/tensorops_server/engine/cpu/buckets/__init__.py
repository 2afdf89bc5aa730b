"""hash_bucket and cross: which bytes each scheme hashes for each dtype, and with what."""

from functools import partial

from tensorops.data import dtypes
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError
from tensorops.ops import Cross, HashBucket
from tensorops_server.engine.cpu import masks
from tensorops_server.engine.cpu.buckets import kernel
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import filled
from tensorops_server.engine.cpu.native.registers import Instruction
from tensorops_server.engine.hash_constants import INFINITY_BITS, SPARK_NAN

_FUNCTIONS = {
    "tensorflow": kernel.FARM,
    "sklearn": kernel.SKLEARN,
    "spark_hash": kernel.SPARK_HASH,
    "spark_xxhash64": kernel.SPARK_XXH64,
    "spark_hashing_tf": kernel.HASHING_TF,
    "iceberg": kernel.ICEBERG,
}


def hash_bucket(op: HashBucket, x: Spec) -> list[Instruction]:
    function = _FUNCTIONS[op.scheme] if op.salt is None else kernel.SIP
    key0, key1 = op.key or (0, 0)
    flags = kernel.FIRST | kernel.LAST | kernel.MASKED * op.masks | kernel.SIGNS * op.return_signs
    hashing = _hashing(x, function, flags=flags, divisor=op.mod_by - op.masks, key0=key0, key1=key1)
    return [hashing, *masks.of_value(op.mask_value, x, op.return_signs)]


def cross(op: Cross, *columns: Spec) -> list[Instruction]:
    found = []
    for position, x in enumerate(columns):
        function = _FUNCTIONS[op.scheme]
        if function == kernel.FARM:
            function = kernel.CAT_FARM if dtypes.is_strings(x.dtype) else kernel.CAT_WORD
        flags = kernel.FIRST * (position == 0) | kernel.LAST * (position == len(columns) - 1)
        hashing = _hashing(
            x, function, flags=flags | kernel.MASKED * op.mask, divisor=op.mod_by - op.mask
        )
        found.append(hashing._replace(operands=(position,)))
    return [*found, *map(masks.of_nulls, range(len(columns) - 1 if op.mask else 0))]


def fingerprints(x: Spec, count: int) -> Instruction:
    """Fingerprint64 of each string, modulo `count`."""
    return _hashing(x, kernel.FARM, flags=kernel.FIRST | kernel.LAST, divisor=count)


def _hashing(x: Spec, function: int, **rule: int) -> Instruction:
    given = filled(kernel.GIVEN, function=function, **rule, **_spelling(x.dtype, function))
    return Instruction(kernel.hash_column, given, weight=2, refusal=partial(_too_far, x.dtype))


def _spelling(dtype: str, function: int) -> dict[str, int]:
    """The form in which the function takes this dtype, and how to get there."""
    if dtypes.is_strings(dtype):
        return {"form": kernel.TEXT}
    described, form, more = dtypes.describe(dtype), kernel.EIGHT_BYTES, dict[str, int]()
    if described.kind == dtypes.TIMESTAMP:
        more = widening.scale_of(dtype, "us") | {"rounds": described.unit == "ns"}
    elif function in (kernel.FARM, kernel.SIP):
        form = kernel.UNSIGNED_DIGITS if dtype == "uint64" else kernel.SIGNED_DIGITS
    elif function == kernel.ICEBERG and described.kind == dtypes.DECIMAL:
        form = kernel.SHORTEST
    elif function in (kernel.SPARK_HASH, kernel.SPARK_XXH64):
        form = kernel.FOUR_BYTES if dtypes.width(dtype) < 8 or dtype == dtypes.DATE else form
        more = {"is_date": dtype == dtypes.DATE}
        if dtype in SPARK_NAN:
            more = {"infinity": INFINITY_BITS[dtype], "nan": SPARK_NAN[dtype]}
    widen, kind = widening.as_integers.address, widening.kind_of(dtype)
    return {"form": form, "widen": widen, "kind": kind, **more}


def _too_far(dtype: str, position: int) -> InvalidArgumentError:
    if dtype == dtypes.DATE:
        return InvalidArgumentError(
            "a date is more than 2**31 days from 1970, which Spark's is not"
        )
    return InvalidArgumentError(f"a {dtype} is too far out to be counted in microseconds")
