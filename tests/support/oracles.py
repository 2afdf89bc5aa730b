"""Each op in plain Python, written from its definition. NumPy only holds and indexes elements."""

import itertools
import math

import numpy as np
import pyarrow as pa
import xxhash

from tests.support import hash_oracles
from tests.support.values import Value


def run(op, x, **params):
    op = "unique_sequences" if params.pop("of_sequences", False) else op
    return globals()[op](x, **params)


def unique(
    x,
    sorted=True,
    return_inverse=False,
    return_counts=False,
    return_index=False,
    axis=None,
    equal_nan=False,
    consecutive=False,
    index_dtype="int64",
    per_sequence=False,
):
    items = x.array.reshape(-1) if axis is None else np.moveaxis(x.array, axis, 0)
    rows = items.reshape(len(items), math.prod(items.shape[1:])).tolist()

    def key(element, position):
        if isinstance(element, str):
            return element.encode()
        return (1, 0 if equal_nan else position) if element != element else (0, element)

    keys = [tuple(key(element, i) for element in row) for i, row in enumerate(rows)]
    per_row = math.prod(x.array.shape[1:]) if axis is None else 1
    sizes = [n * per_row for n in x.lod[-1]] if per_sequence else [len(keys)]
    groups, lengths = [], []
    for start, stop in itertools.pairwise(itertools.accumulate([0, *sizes])):
        if consecutive:
            in_sequence = [
                list(run) for _, run in itertools.groupby(range(start, stop), keys.__getitem__)
            ]
        else:
            seen = {}
            for i in range(start, stop):
                seen.setdefault(keys[i], []).append(i)
            in_sequence = list(seen.values())
            if sorted:
                in_sequence.sort(key=lambda places: keys[places[0]])
        groups += in_sequence
        lengths.append(len(in_sequence))

    first = np.array([places[0] for places in groups], index_dtype)
    inverse = [0] * len(keys)
    for group, places in enumerate(groups):
        for place in places:
            inverse[place] = group
    lod = [*x.lod[:-1], lengths] if per_sequence else []
    values = items[first] if axis is None else np.moveaxis(items[first], 0, axis)
    outputs = {"values": Value(values, lod)}
    if return_inverse:
        shape = x.array.shape if axis is None else len(keys)
        outputs["inverse"] = Value(np.array(inverse, index_dtype).reshape(shape), x.lod)
    if return_counts:
        outputs["counts"] = Value(np.array([len(places) for places in groups], index_dtype), lod)
    if return_index:
        outputs["indices"] = Value(first, lod)
    return outputs


def unique_sequences(x, index_dtype="int64", equal_nan=False, **params):
    """A sequence is a row of its elements' ranks, filled up with a rank below them all."""
    inverse = unique(Value(x.array), return_inverse=True, equal_nan=equal_nan)["inverse"].array
    inverse = inverse if inverse.size else np.zeros(len(inverse), int)  # An empty row counts too.
    bounds = list(itertools.pairwise(itertools.accumulate([0, *x.lod[-1]])))
    rows = np.full((len(bounds), inverse.size), -1)
    for row, (start, stop) in zip(rows, bounds, strict=True):
        row[: inverse[start:stop].size] = inverse[start:stop].reshape(-1)
    asked = params | {"axis": 0, "return_index": True, "index_dtype": index_dtype}
    outputs = unique(Value(rows), **asked)
    first = outputs["indices"].array.tolist()
    kept = [row for sequence in first for row in range(*bounds[sequence])]
    outputs["values"] = Value(x.array[kept], [[x.lod[-1][sequence] for sequence in first]])
    if "inverse" in outputs:
        outputs["inverse"].lod = x.lod[:-1]
    if not params.get("return_index"):
        del outputs["indices"]
    return outputs


def _built(shape, dtype, element):
    out = np.zeros(shape, dtype)
    for index in itertools.product(*map(range, shape)):
        out[index] = element(*index)
    return out


def unstack(x, axis=0, num=None):
    a, axis = x.array, axis % x.array.ndim
    shape = (a.shape[axis], *a.shape[:axis], *a.shape[axis + 1 :])
    pieces = _built(shape, a.dtype, lambda i, *rest: a[(*rest[:axis], i, *rest[axis:])])
    return {"pieces": Value(pieces)}


def stack(x, axis=0):
    a, axis = x.array, axis % x.array.ndim
    shape = (*a.shape[1 : axis + 1], len(a), *a.shape[axis + 1 :])
    output = _built(shape, a.dtype, lambda *at: a[(at[axis], *at[:axis], *at[axis + 1 :])])
    return {"output": Value(output)}


def unfold(x, axis, size, step=1, pad_before=0, pad_after=0, pad_value=0, tail="drop"):
    a, axis = x.array, axis % x.array.ndim
    windows, counts, start = [], [], 0
    for length in x.lod[-1] if x.lod else [a.shape[axis]]:
        places = [None] * pad_before + list(range(start, start + length)) + [None] * pad_after
        cut = [places[at : at + size] for at in range(0, len(places) - size + 1, step)]
        rest = places[len(cut) * step :]
        reached = (len(cut) - 1) * step + size if cut else 0
        if tail == "pad" and length and rest and reached < len(places):
            cut.append(rest + [None] * (size - len(rest)))
        windows += cut
        counts.append(len(cut))
        start += length

    def element(*at):
        place = windows[at[axis]][at[-1]]
        return pad_value if place is None else a[(*at[:axis], place, *at[axis + 1 : -1])]

    shape = (*a.shape[:axis], len(windows), *a.shape[axis + 1 :], size)
    return {"windows": Value(_built(shape, a.dtype, element), x.lod and [*x.lod[:-1], counts])}


def fold(x, axis, length, step=1, reduce="sum", tail="drop"):
    a = x.array
    if a.dtype.kind == "c":
        real, imag = (
            fold(Value(p), axis, length, step, reduce)["output"] for p in (a.real, a.imag)
        )
        out = np.empty(real.array.shape, a.dtype)
        out.real, out.imag = real.array, imag.array
        return {"output": Value(out)}
    *shape, size = a.shape
    axis %= len(shape)
    count, shape[axis] = shape[axis], length

    def element(*at):
        terms = [
            a[(*at[:axis], w, *at[axis + 1 :], at[axis] - w * step)]
            for w in range(count)
            if 0 <= at[axis] - w * step < size
        ]
        if a.dtype.kind in "iu":
            low = np.iinfo(a.dtype).min
            return (sum(map(int, terms)) - low) % 2 ** (8 * a.itemsize) + low
        wide = np.float64 if a.itemsize == 8 else np.float32
        total = wide(0)
        for term in terms:
            total += wide(term)
        if reduce == "mean" and terms:
            total /= wide(len(terms))
        return math.nan if total != total else total

    with np.errstate(all="ignore"):
        return {"output": Value(_built(shape, a.dtype, element))}


def pad(x, length, keep="first", side="right", pad_value=0, return_lengths=False):
    a = x.array
    bounds = itertools.pairwise(itertools.accumulate([0, *x.lod[-1]])) if x.lod else ()
    sequences = [a[start:stop] for start, stop in bounds] if x.lod else list(a)
    kept = [
        items[:length] if keep == "first" else items[::-1][:length][::-1] for items in sequences
    ]

    def element(sequence, place, *rest):
        items = kept[sequence]
        place -= length - len(items) if side == "left" else 0
        return items[(place, *rest)] if 0 <= place < len(items) else pad_value

    shape = (len(kept), length, *a.shape[1 if x.lod else 2 :])
    outputs = {"padded": Value(_built(shape, a.dtype, element), x.lod[:-1])}
    if return_lengths:
        outputs["lengths"] = Value(np.array(list(map(len, kept)), np.int64), x.lod[:-1])
    return outputs


def hash(x, mod_by=100000, num_hash=1):
    shape = x.array.shape[:-1] or x.array.shape
    rows = [x.array[(*at, ...)].tobytes() for at in np.ndindex(shape)]
    flat = [xxhash.xxh64_intdigest(row, seed) % mod_by for row in rows for seed in range(num_hash)]
    return {"buckets": Value(np.array(flat, np.int64).reshape(*shape, num_hash, 1), x.lod)}


def hash_bucket(x, return_signs=False, **params):
    def shaped(flat, dtype):
        return Value(np.array(flat, dtype).reshape(x.array.shape), x.lod)

    column = pa.array(x.array.reshape(-1).tolist(), pa.type_for_alias(x.dtype))
    outputs = {"buckets": shaped(hash_oracles.hash_bucket(column, **params), np.int64)}
    if return_signs:
        outputs["signs"] = shaped(hash_oracles.signs(column), np.int8)
    return outputs


def pipeline(x, steps):
    for step in steps:
        outputs = run(x=x, **step)
        x = next(iter(outputs.values()))
    return outputs
