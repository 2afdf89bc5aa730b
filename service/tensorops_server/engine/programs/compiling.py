"""The compiler: from a typed graph and its outputs to the tables that the executor runs.

schedule    the nodes in use, in order, as tasks that need nothing of each other
number      a register for each result
allocate    a buffer for each part that a kernel fills, among the outputs or in scratch memory
emit        a line for each instruction, and the terms that bound each register
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.features.graph.functions import Measure
from tensorops.features.graph.nodes import Node, spelt
from tensorops.features.graph.types import Part
from tensorops_server.engine.backend import Backend
from tensorops_server.engine.cpu.native import arrow, runner
from tensorops_server.engine.cpu.native.addresses import address_of, filled
from tensorops_server.engine.cpu.native.registers import REGISTER, Instruction, word
from tensorops_server.engine.programs.outputs import Buffer, Deliveries

_MEASURES: tuple[Measure, ...] = ("count", "text_bytes", "sequences")
_COUNTED_BY: dict[Part, Measure] = {"text": "text_bytes", "lengths": "sequences"}
_AMONG_OUTPUTS = -1


class Line(NamedTuple):
    node: Node
    instruction: Instruction


class Compiled(NamedTuple):
    tables: dict[str, Array]
    code: Array
    """The executor's `CODE`, which points to the tables."""
    state: Array
    """What each call's starts as."""
    registers: Mapping[Node, int]
    """That of each node's first result."""
    lines: Sequence[Line]


def compile_graph(wanted: Deliveries, columns: Sequence[str], backend: Backend) -> Compiled:
    """The first registers are those of `columns`, which a call fills."""
    tasks = [*_schedule(wanted.nodes), wanted.matrices]
    nodes = [node for task in tasks for node in task]
    registers, count = _number(nodes, columns)
    buffers = _allocate(tasks, wanted)
    lines = _lines(nodes, backend)
    tables = {
        **_emit_lines(lines, tasks, registers),
        **_emit_layouts(nodes, registers, count, buffers),
        **_emit_buffers(buffers, wanted, registers),
        "pairs": _emit_pairs([node for task in tasks[:-1] for node in task], registers),
        "sources": np.array([each.detail for each in nodes if _loads(each)], arrow.SOURCE),
    }
    addresses = {name: address_of(table) for name, table in tables.items()}
    counts = {f"{name}_count": len(table) for name, table in tables.items()}
    state = _first_state(registers, count, len(buffers) + 2 * len(wanted.cuts) + 2)
    return Compiled(tables, filled(runner.CODE, **addresses, **counts), state, registers, lines)


def _loads(node: Node) -> bool:
    return node.function.name == "load_arrow"


def _schedule(wanted: Iterable[Node]) -> list[list[Node]]:
    """Nodes that share a computed one are in one task, each after all that it needs."""
    joined_to: dict[Node, Node] = {}

    def leader(node: Node) -> Node:
        while joined_to[node] is not node:
            node = joined_to[node]
        return node

    for root in wanted:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            if node in joined_to or not node.operands:
                continue
            computed = [each for each in node.needs if each.operands]
            if missing := [each for each in computed if each not in joined_to]:
                waiting += [node, *reversed(missing)]
                continue
            joined_to[node] = node
            for each in computed:
                joined_to[leader(node)] = leader(each)
    tasks: dict[Node, list[Node]] = {}
    for node in joined_to:
        tasks.setdefault(leader(node), []).append(node)
    return list(tasks.values())


def _number(nodes: Sequence[Node], columns: Sequence[str]) -> tuple[dict[Node, int], int]:
    """Also gives how many registers there are."""
    positions, count = {name: at for at, name in enumerate(columns)}, len(columns)
    registers: dict[Node, int] = {}
    for node in chain.from_iterable((*each.needs, each) for each in nodes):
        if node.function.name == "input":
            registers[node] = positions[node.detail]
        elif node not in registers:
            registers[node], count = count, count + len(node.types)
    return registers, count


def _allocate(tasks: Sequence[Sequence[Node]], wanted: Deliveries) -> dict[Buffer, int]:
    """Each buffer with its task, in the order of their places."""
    in_cuts = [each for cut in wanted.cuts for each in cut]
    buffers = dict.fromkeys([*in_cuts, *wanted.outlasting_their_tasks()], _AMONG_OUTPUTS)
    for task, nodes in enumerate(tasks):
        for node in nodes:
            for result, kind in enumerate(node.types):
                for part in filter(node.function.fills.__contains__, kind.parts):
                    buffers.setdefault(Buffer(node, result, part), task)
    return buffers


def _lines(nodes: Iterable[Node], backend: Backend) -> list[Line]:
    """Many columns go through the same step, whose constants may be large."""
    known: dict[object, Sequence[Instruction]] = {}
    lines = []
    for node in nodes:
        operands = tuple([(each.type, each.is_constant) for each in node.needs])
        key = node.function.name, spelt(node.detail), operands
        if key not in known:
            known[key] = backend.instructions(node)
        lines += [Line(node, each) for each in known[key]]
    return lines


def _emit_lines(
    lines: Sequence[Line], tasks: Sequence[Sequence[Node]], registers: Mapping[Node, int]
) -> dict[str, Array]:
    rows: list[tuple[Any, ...]] = []
    operands: list[int] = []
    first_lines: dict[Node, int] = {}
    for number, (node, instruction) in enumerate(lines):
        starts = first_lines.setdefault(node, number) == number
        first = len(operands)
        operands += [registers[node.needs[each]] for each in instruction.operands]
        rows.append(
            (
                instruction.kernel.address,
                address_of(instruction.given),
                first,
                len(operands),
                registers[node.operands[node.lead]],
                registers[node],
                len(node.types) * starts,
                instruction.space,
                node.most_elements,
                instruction.weight,
            )
        )
    firsts = [first_lines[task[0]] if task else len(lines) for task in tasks]
    return {
        "lines": np.array(rows, runner.LINE),
        "operands": np.array(operands, np.int64),
        "tasks": np.array([*firsts, len(lines)], np.int64),
    }


def _emit_layouts(
    nodes: Iterable[Node], registers: Mapping[Node, int], count: int, buffers: Iterable[Buffer]
) -> dict[str, Array]:
    numbers = {each: number for number, each in enumerate(buffers)}
    layouts: list[tuple[int, ...]] = [(0, 0, -1, -1, -1, -1)] * count
    terms: list[tuple[int, int, int, float]] = []
    for node in nodes:
        for result, kind in enumerate(node.types):
            first = len(terms)
            has_measure = {
                "count": True,
                "text_bytes": "text" in kind.parts,
                "sequences": kind.is_list,
            }
            for term in node.function.size(node.detail, [x.type for x in node.operands], kind):
                if has_measure[term.result]:
                    operand = node.operands[node.lead if term.operand is None else term.operand]
                    source = word(registers[operand], term.measure)
                    times = -1
                    if term.times_count_of is not None:
                        times = word(registers[node.operands[term.times_count_of]], "count")
                    terms.append((_MEASURES.index(term.result), source, times, term.factor))
            parts: tuple[Part, ...] = (kind.parts[0], "text", "nulls", "lengths")
            filled_here = [numbers.get(Buffer(node, result, part), -1) for part in parts]
            layouts[registers[node] + result] = (first, len(terms), *filled_here)
    return {"layouts": np.array(layouts, runner.LAYOUT), "terms": np.array(terms, runner.TERM)}


def _emit_buffers(
    buffers: Mapping[Buffer, int], wanted: Deliveries, registers: Mapping[Node, int]
) -> dict[str, Array]:
    ends = np.cumsum([0, *map(len, wanted.cuts)]).tolist()
    starts, rows = {*ends}, []
    for number, ((node, result, part), task) in enumerate(buffers.items()):
        width = {"text": 1, "nulls": 1, "lengths": 8}.get(part)
        is_in_cut = number < ends[-1]
        rows.append(
            (
                word(registers[node] + result, _COUNTED_BY.get(part, "count")),
                part == "offsets",
                width or dtypes.width(node.types[result].dtype),
                task,
                is_in_cut and number not in starts,
                is_in_cut and node.is_exact,
            )
        )
    cuts = np.array(list(pairwise(ends)), runner.CUT)
    return {"buffers": np.array(rows, runner.BUFFER), "cuts": cuts}


def _emit_pairs(nodes: Iterable[Node], registers: Mapping[Node, int]) -> Array:
    """The columns that a function takes must be equally long."""
    pairs = []
    for node in (each for each in nodes if each.function.name != "in_every_row"):
        measure = "sequences" if node.function.takes_value_per_list else "count"
        lead = word(registers[node.operands[node.lead]], measure)
        columns = [each for each in node.needs[node.lead + 1 :] if not each.is_constant]
        pairs += [(lead, word(registers[each], "count")) for each in columns]
    return np.array(pairs, runner.PAIR)


def _first_state(registers: Mapping[Node, int], count: int, further_words: int) -> Array:
    state = np.zeros(count * REGISTER.itemsize // 8 + further_words, np.int64)
    for node, register in registers.items():
        if node.is_constant:
            state[word(register, "count")] = node.detail.size
            state[word(register, "values")] = address_of(node.detail)
    return state
