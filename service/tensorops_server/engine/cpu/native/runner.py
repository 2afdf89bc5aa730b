"""The executor: it measures a batch, runs the program's lines on it, and cuts out the outputs.

A call's `state` is one array of int64: its registers, then the place of each buffer, then the
span of each cut, the number of lanes that are done, and the number of tasks that they have taken.
"""

from typing import Any

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.jit import I64, U8, helper, inline, kernel, write
from tensorops_server.engine.cpu.native import arrow
from tensorops_server.engine.cpu.native.addresses import (
    add_atomically,
    array_at,
    call,
    copy_bytes,
    record,
)
from tensorops_server.engine.cpu.native.registers import REGISTER, SPACE_BYTES, WORDS, Register

_TABLES = "lines operands layouts terms buffers cuts pairs sources tasks"
CODE = record(" ".join(f"{name} {name}_count" for name in _TABLES.split()))
"""The address and the length of each of a program's tables. `tasks` has the first line of each
task. Then come the first of the lines that wait for all tasks, and the end."""
LINE = record("kernel given first_operand stop_operand lead target results space most", "weight")
"""An instruction. It starts `results` new registers from `target` on, or with 0 goes on in one."""
LAYOUT = record("first_term stop_term values text nulls lengths")
"""Of a register: the terms of its size, and its buffers. With -1, it shares that of its `lead`."""
TERM = record("result word times_word", "factor")
"""Adds a word of the state, times the factor, to the count, the text's bytes or the sequences.
Unless it is -1, `times_word` is a further factor."""
BUFFER = record("word more width task is_packed is_exact")
"""It has `width` bytes for each that the state's `word` counts, and for `more`. It lies in the
scratch memory of its task or, where that is -1, among the outputs. A packed one has no gap before.
"""
CUT = record("first_buffer stop_buffer")
"""An output's array, which is these buffers end to end."""
PAIR = record("first second")
"""Two words of the state that must be equal, such as the lengths of a cross's columns."""

_OPERAND_BYTES = 512
"""A kernel finds copies of its operands' registers side by side, before its working memory."""
_REGISTER_BYTES = REGISTER.itemsize
_VAST = 2.0**41


@inline
def _parts(code: Any, state: Array) -> tuple[Array, Array, Array]:
    """The registers, the buffers' places and the cuts' spans."""
    places = state[WORDS * code.layouts_count :]
    registers = array_at(state.ctypes.data, code.layouts_count, REGISTER)
    return registers, places, places[code.buffers_count :]


@inline
def _aligned(nbytes: int) -> int:
    return (nbytes + 63) & ~63


@inline
def _size(code: Any, layout: Any, state: Array, out: Register) -> None:
    count = text_bytes = sequences = 0.5
    for term in array_at(code.terms, layout.stop_term, TERM)[layout.first_term :]:
        amount = term.factor * state[term.word]
        amount *= state[term.times_word] if term.times_word >= 0 else 1
        count += amount * (term.result == 0)
        text_bytes += amount * (term.result == 1)
        sequences += amount * (term.result == 2)
    out.count, out.text_bytes = np.int64(min(count, _VAST)), np.int64(min(text_bytes, _VAST))
    out.sequences = np.int64(min(sequences, _VAST))


@inline
def _nbytes(buffer: Any, state: Array) -> int:
    return (state[buffer.word] + buffer.more) * buffer.width  # type: ignore[no-any-return]


@inline
def _describe_arrow(code: Any, batch: int, registers: Array) -> bool:
    """The batch's owner keeps its buffers, so the exported array is released here."""
    array, is_plain = array_at(batch, 1, arrow.ARRAY)[0], True
    for source in array_at(code.sources, code.sources_count, arrow.SOURCE):
        is_plain &= arrow.describe(array, source, registers[source.register])
    call(array.release, batch, 0, 0, 0, 0, 0)
    return is_plain


@inline
def _place_buffers(code: Any, state: Array, places: Array) -> tuple[int, int, int]:
    """The bytes of the outputs, of the exact ones among them, and of the largest task's scratch."""
    outputs, exact, scratch, task, end = 0, 0, 0, -1, 0
    for at, buffer in enumerate(array_at(code.buffers, code.buffers_count, BUFFER)):
        end, task = end * (buffer.task == task), buffer.task
        places[at] = end if buffer.is_packed else _aligned(end)
        end = places[at] + _nbytes(buffer, state)
        exact += _nbytes(buffer, state) * buffer.is_exact
        outputs, scratch = (end, scratch) if task < 0 else (outputs, max(scratch, end))
    return _aligned(outputs), exact, _aligned(scratch)


@kernel((I64, I64, write(I64)))
def measure(program: int, batch: int, state: Array) -> Any:
    """Bound every register, and give each buffer its place. `batch` is an Arrow array, or 0.

    Gives whether the inputs are well formed; whether all results are within their functions'
    limits; the three sizes of `_place_buffers`; the bytes of a lane's working memory; and the
    weight of all tasks, and of the heaviest.
    """
    code = array_at(program, 1, CODE)[0]
    registers, places, _ = _parts(code, state)
    if batch and not _describe_arrow(code, batch, registers):
        return False, False, 0, 0, 0, 0, 0.0, 0.0
    lines = array_at(code.lines, code.lines_count, LINE)
    layouts = array_at(code.layouts, code.layouts_count, LAYOUT)
    tasks = array_at(code.tasks, code.tasks_count, np.int64)
    is_valid, is_within, space, total, heaviest = True, True, 0, 0.0, 0.0
    for task in range(tasks.size - 1):
        weight = 0.0
        for line in lines[tasks[task] : tasks[task + 1]]:
            for at in range(line.target, line.target + line.results):
                _size(code, layouts[at], state, registers[at])
                is_within &= registers[at].count <= line.most
                is_within &= registers[at].text_bytes <= 16 * line.most
            x = registers[line.lead]
            space = max(space, line.space * x.count)
            weight += line.weight * (x.count + x.text_bytes / 32)
        total, heaviest = total + weight, max(heaviest, weight)
    for pair in array_at(code.pairs, code.pairs_count, PAIR):
        is_valid &= state[pair.first] == state[pair.second]
    outputs, exact, scratch = _place_buffers(code, state, places)
    space = _aligned(_OPERAND_BYTES + SPACE_BYTES + space)
    return is_valid, is_within, outputs, exact, scratch, space, total, heaviest


@inline
def _address(code: Any, places: Array, buffer: int, memory: Any, otherwise: int) -> int:
    if buffer < 0:
        return otherwise
    is_output = array_at(code.buffers, code.buffers_count, BUFFER)[buffer].task < 0
    return places[buffer] + (memory[0] if is_output else memory[1])  # type: ignore[no-any-return]


@helper
def _run_lines(code: Any, state: Array, span: Any, memory: Any, part: int, parts: int) -> Any:
    """`memory` has the addresses of the outputs, of the task's scratch and of the lane's space.

    Gives -1 twice, or else a line and the position of the element that it has refused.
    """
    registers, places, _ = _parts(code, state)
    layouts = array_at(code.layouts, code.layouts_count, LAYOUT)
    operands, space = array_at(code.operands, code.operands_count, np.int64), memory[2]
    for number in range(span[0], span[1]):
        line = array_at(code.lines, code.lines_count, LINE)[number]
        for at in range(line.target, line.target + line.results):
            layout, lead, out = layouts[at], registers[line.lead], registers[at]
            _size(code, layout, state, out)  # An operand may have come out below its bound.
            out.values = _address(code, places, layout.values, memory, lead.values)
            out.text = _address(code, places, layout.text, memory, lead.text)
            out.lengths = _address(code, places, layout.lengths, memory, lead.lengths)
            out.nulls = _address(code, places, layout.nulls, memory, 0)
        for k, at in enumerate(operands[line.first_operand : line.stop_operand]):
            source = np.int64(state.ctypes.data) + at * _REGISTER_BYTES
            copy_bytes(space + k * _REGISTER_BYTES, source, _REGISTER_BYTES)
        out = registers[line.target]
        refused = call(line.kernel, space, out, line.given, part, parts, space + _OPERAND_BYTES)
        if refused:
            return number, refused - 1
    return -1, -1


@inline
def _memory(out: Array, scratch: Array, space: Array) -> Any:
    return np.int64(out.ctypes.data), np.int64(scratch.ctypes.data), np.int64(space.ctypes.data)


@inline
def _cut(code: Any, state: Array, outputs: int) -> None:
    """Find the span of each cut, in elements."""
    _, places, spans = _parts(code, state)
    buffers = array_at(code.buffers, code.buffers_count, BUFFER)
    for number, cut in enumerate(array_at(code.cuts, code.cuts_count, CUT)):
        end = places[cut.first_buffer]
        for at in range(cut.first_buffer, cut.stop_buffer):
            nbytes = _nbytes(buffers[at], state)
            if places[at] != end:  # One before it came out below its bound.
                copy_bytes(outputs + end, outputs + places[at], nbytes)
            end += nbytes
        width = buffers[cut.first_buffer].width
        spans[2 * number], spans[2 * number + 1] = places[cut.first_buffer] // width, end // width


@kernel((I64, write(I64), write(U8), write(U8), I64, I64))
def run_tasks(
    program: int, state: Array, out: Array, lane: Array, space_bytes: int, lanes: int
) -> Any:
    """Take tasks until none is left, or one is refused. The last of the lanes ends the call."""
    code, taken = array_at(program, 1, CODE)[0], np.int64(state[-1:].ctypes.data)
    tasks = array_at(code.tasks, code.tasks_count, np.int64)
    memory = _memory(out, lane[space_bytes:], lane)
    for _ in range(tasks.size - 2):
        task = add_atomically(taken, 1)
        if task >= tasks.size - 2:
            break
        line, position = _run_lines(code, state, (tasks[task], tasks[task + 1]), memory, 0, 1)
        if line >= 0:
            return line, position
    if add_atomically(taken - 8, 1) == lanes - 1:
        _run_lines(code, state, (tasks[-2], tasks[-1]), memory, 0, 1)
        _cut(code, state, memory[0])
    return -1, -1


@kernel((I64, write(I64), write(U8), write(U8), write(U8), I64, I64, I64, I64))
def run_part(
    program: int,
    state: Array,
    out: Array,
    scratch: Array,
    space: Array,
    first: int,
    stop: int,
    part: int,
    parts: int,
) -> Any:
    """One lane's part of the lines of one node, where a column is long enough for all to share."""
    code = array_at(program, 1, CODE)[0]
    return _run_lines(code, state, (first, stop), _memory(out, scratch, space), part, parts)
