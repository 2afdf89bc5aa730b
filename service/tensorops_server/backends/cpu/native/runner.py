"""The loop that runs a program: once dry, to measure a batch, and then once on each core."""

from typing import Any

import numpy as np

from tensorops.core.dtypes import Array
from tensorops_server.backends.cpu.jit import I64, U8, helper, inline, kernel, write
from tensorops_server.backends.cpu.native import arrow
from tensorops_server.backends.cpu.native.addresses import add_atomically, array_at, call, record
from tensorops_server.backends.cpu.native.registers import REGISTER, SPACE_BYTES, Register

CODE = record("lines rules sources source_count features feature_count register_count")
"""The addresses of a program's tables. `features` has the first line of each, and then the end."""
LINE = record("kernel given source target outputs space", "weight")
"""An instruction. It fills `outputs` new registers from `target` on, or with 0 goes on in one."""
SIZES = ("count", "text", "sequences")
RULE = record(
    "cut width is_text owns_values owns_text owns_nulls owns_lengths",
    " ".join(f"{size}_by_{of}" for size in SIZES for of in SIZES),
)
"""How large a register can be, given its source, and which of its buffers are its own.

`cut` is -1 for a register in scratch memory, and for an output its row among the cuts.
"""

MOST_ELEMENTS = 1 << 18
"""A longer column outgrows the caches, and is better off with all cores on one step at a time."""


@inline
def _aligned(nbytes: int) -> int:
    return (nbytes + 63) & ~63


@inline
def _bound(x: Register, by_count: float, by_text: float, by_sequences: float) -> Any:
    return np.int64(x.count * by_count + x.text_bytes * by_text + x.sequences * by_sequences + 0.5)


@inline
def _place(rule: Any, x: Register, out: Register, at: int) -> int:
    """Give `out` its sizes, and its own buffers from `at` on. Returns where they end."""
    out.count = _bound(x, rule.count_by_count, rule.count_by_text, rule.count_by_sequences)
    out.text_bytes = _bound(x, rule.text_by_count, rule.text_by_text, rule.text_by_sequences)
    out.sequences, out.lengths, out.values, out.text = x.sequences, x.lengths, x.values, x.text
    out.nulls = 0
    if rule.owns_values:
        out.values, at = at, at + _aligned((out.count + rule.is_text) * rule.width)
    if rule.owns_text:
        out.text, at = at, at + _aligned(out.text_bytes)
    if rule.owns_nulls:
        out.nulls, at = at, at + _aligned(out.count)
    if rule.owns_lengths:
        out.sequences = _bound(
            x, rule.sequences_by_count, rule.sequences_by_text, rule.sequences_by_sequences
        )
        out.lengths, at = at, at + _aligned(8 * out.sequences)
    return at


@helper
def _place_outputs(
    line: Any, rules: Array, registers: Array, in_outputs: int, in_scratch: int
) -> tuple[int, int]:
    for at in range(line.target, line.target + line.outputs):
        is_output = rules[at].cut >= 0
        start = in_outputs if is_output else in_scratch
        end = _place(rules[at], registers[line.source], registers[at], start)
        in_outputs, in_scratch = (end, in_scratch) if is_output else (in_outputs, end)
    return in_outputs, in_scratch


@inline
def _tables(code: Any, state: Array) -> tuple[Array, Array, Array, Array]:
    features = array_at(code.features, code.feature_count + 1, np.int64)
    return (
        features,
        array_at(code.lines, features[code.feature_count], LINE),
        array_at(code.rules, code.register_count, RULE),
        array_at(state.ctypes.data, code.register_count, REGISTER),
    )


@kernel((I64, I64, write(I64), write(I64)))
def measure(program: int, batch: int, state: Array, starts: Array) -> Any:
    """Whether the batch suits the program, the bytes of its outputs and of a lane's scratch memory,
    and the weight of all features and of the heaviest.

    `batch` is an exported Arrow array, or 0. Its owner keeps the buffers, so it is released here.
    `starts` gets the place of each feature's outputs.
    """
    code, suits = array_at(program, 1, CODE)[0], True
    features, lines, rules, registers = _tables(code, state)
    if batch:
        array = array_at(batch, 1, arrow.ARRAY)[0]
        sources = array_at(code.sources, code.source_count, arrow.SOURCE)
        for at in range(sources.size):
            suits &= arrow.describe(array, sources[at], registers[at])
        call(array.release, batch, 0, 0, 0, 0, 0)
    outputs, scratch, total, heaviest = 0, 0, 0.0, 0.0
    for feature in range(code.feature_count):
        starts[feature], used, weight = outputs, 0, 0.0
        for at in range(features[feature], features[feature + 1]):
            line = lines[at]
            count = registers[line.source].count
            suits &= line.outputs > 0 or count == registers[line.target].count  # Of a cross.
            if not suits or max(count, registers[line.source].sequences) > MOST_ELEMENTS:
                return False, 0, 0, 0.0, 0.0
            outputs, used = _place_outputs(line, rules, registers, outputs, used)
            scratch = max(scratch, used + SPACE_BYTES + line.space * count)
            suits &= registers[line.target].count <= 16 * MOST_ELEMENTS
            weight += line.weight * (count + registers[line.source].text_bytes / 32)
        total, heaviest = total + weight, max(heaviest, weight)
    return suits, outputs, scratch, total, heaviest


@kernel((I64, write(I64), write(I64), write(I64, 2), write(U8), write(U8)))
def run(program: int, state: Array, starts: Array, cuts: Array, out: Array, scratch: Array) -> int:
    """Take features until none is left. Returns the number of one that was refused, or -1.

    The last of `starts` counts the features taken. A cut gets an output's span in `out`.
    """
    code = array_at(program, 1, CODE)[0]
    features, lines, rules, registers = _tables(code, state)
    taken, base = np.int64(starts.ctypes.data) + 8 * code.feature_count, np.int64(out.ctypes.data)
    for _ in range(code.feature_count):
        feature = add_atomically(taken, 1)
        if feature >= code.feature_count:
            break
        in_outputs, in_scratch = base + starts[feature], np.int64(scratch.ctypes.data)
        for at in range(features[feature], features[feature + 1]):
            line = lines[at]
            in_outputs, in_scratch = _place_outputs(line, rules, registers, in_outputs, in_scratch)
            x, target = registers[line.source], registers[line.target]
            if call(line.kernel, x, target, line.given, 0, 1, in_scratch):
                return feature  # type: ignore[no-any-return]
            for each in range(line.target, line.target + line.outputs):
                rule, own = rules[each], registers[each]
                if rule.cut >= 0:
                    start = (own.values - base) // rule.width
                    cuts[rule.cut, 1], cuts[rule.cut, 2] = start, start + own.count + rule.is_text
                    if rule.is_text:
                        cuts[rule.cut + 1, 1] = own.text - base
                        cuts[rule.cut + 1, 2] = own.text - base + own.text_bytes
    return -1
