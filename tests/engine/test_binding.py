"""The kernel binds JSON rows to what the table of conversions makes of their cells."""

import json
import random
import tracemalloc

import numpy as np
import pytest

from tensorops import Feature, FeatureSet, Input, TensorOpsError
from tensorops.features import json_calls
from tensorops.features.calls import Version
from tensorops.ops import Transform
from tensorops.wire.codecs.arrow import writing
from tensorops.wire.codecs.json import EXPANSION
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops_server.engine.programs import binding, packing
from tests.server.test_fuzz import EFFORT, damaged

EDGES = [sign * 2**bits + step for bits in range(65) for sign in (1, -1) for step in (-1, 0)]
NUMBERS = ["0.1", "-0.0", "7", "1e-46", "3.4028235e38", "16777217", str(2**64 - 1), "-2.5E3"]
TEXTS = [json.dumps(each) for each in ("", "NA", "é\n😀", "a" * 31, "b" * 32, "c" * 256)]
ODD = [
    *("-0", "7.0", "7.5", '"7"', "1e39", "3.4028235677973366e38", "1e999", "9" * 30, "true"),
    *("[]", "[[1]]", '{"a": [1, {}]}', '"\\ud800"', '"a\\": -0,"', "1234567890123456.78", '"é"'),
    json.dumps(dict.fromkeys(map(str, range(16)))),
    *map(str, (128, -129, 2**31, 2**63, -1)),
]
USUAL = {
    **{
        kind: [str(n) for n in EDGES if np.iinfo(kind).min <= n <= np.iinfo(kind).max]
        for kind in ("int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")
    },
    "float16": NUMBERS[:3],
    "float32": NUMBERS,
    "float64": NUMBERS,
    "string": TEXTS,
    "bytes": TEXTS,
    "bool": ["true", "false"],
    "date32": ['"2025-03-09"'],
    "decimal[18,2]": ['"1.5"', "1234567890123456.78"],
    Input("int32", null_values=[-1, "?"], invalid="null"): ["-1", "5"],
    Input("float32", null_values=[0.1]): NUMBERS,
    Input("string", null_values=["NA"], text_only=True): TEXTS,
    Input("timestamp[s,UTC]", format="epoch_s"): ["1741521600"],
    "list<int8, 2>": ["[1, 2]"],
    "list<list<int8>>": ["[[1], []]"],
}
USUAL |= {
    f"list<{kind}>": [
        f"[{','.join(random.Random(size).choices([*USUAL[kind], 'null'], k=size))}]"
        for size in (0, 1, 15, 16)
    ]
    for kind in ("int16", "uint64", "float32", "string", "bool", "date32")
}


def version_of(inputs):
    features = {f"f{number}": Feature(name) for number, name in enumerate(inputs)}
    return Version.of("set/1", FeatureSet(inputs=inputs, features=features))


def bound(version, text):
    """None where the binder leaves the whole body to the reader of cells."""

    def read(names):
        return json_calls.convert_rows(text, version.typed, None, names, Allowance())

    binder = version.derived(binding.Binder)
    if (packed := packing.pack(text, binder.names, {"feature_set": "set/1"})) is None:
        return None
    survey = binding.JsonBounds.of(np.frombuffer(text, np.uint8))
    return binder.bind(packed.cells, survey, packed.other_keys, read, Allowance())


def by_cells(version, text):
    arguments = ReadOptions(), Transform, {"feature_set": "set/1"}, {"set/1": version}, Allowance()
    return json_calls.decode(text, *arguments)[1]


def outcome(read, version, text):
    """As text, which tells -0.0 from 0.0."""
    try:
        if (inputs := read(version, text)) is None:
            return None
        return repr({n: (x.dtype, writing.to_array(x).to_pylist()) for n, x in inputs.items()})
    except TensorOpsError:
        return "refused"


def drawn_body(draw, inputs):
    def members(names):
        for name in draw.sample(names, len(names)):
            cell = draw.choice(draw.choices([USUAL[inputs[name]], ["null"], ODD], [30, 5, 1])[0])
            key = draw.choice([json.dumps(name), json.dumps(name, ensure_ascii=False)])
            if name == "u.x" and draw.random() < 0.2:
                key, cell = '"u"', f'{{"x": {cell}}}'
            if draw.random() < 0.9:
                yield key + draw.choice([":", " : ", "\n:"]) + cell
        if draw.random() < 0.05:
            yield f'"{draw.choice(["label", "Item", *inputs])}": null'

    shared = draw.sample(sorted(inputs), draw.choice([0, 0, 1, 2]))
    others = [name for name in inputs if name not in shared]
    rows = ",".join(f"{{{','.join(members(others))}}}" for _ in range(draw.choice([0, 1, 3, 17])))
    context = f', "context": {{{",".join(members(shared))}}}' if shared else ""
    return f'{{"rows": [{rows}]{context}}}'.encode()


@pytest.mark.parametrize("effort", EFFORT)
def test_drawn_and_damaged_rows_are_bound_as_their_cells_are_read(effort):
    draw, read_count, refused_count = random.Random(effort), 0, 0
    for _ in range(100 * effort):
        inputs = dict(zip(["item", "prix_é", "u.x"], draw.sample(list(USUAL), 3), strict=True))
        version = version_of(inputs)
        for _ in range(12):
            text = drawn_body(draw, inputs)
            text = damaged(draw, text) if draw.random() < 0.2 else text
            if (found := outcome(bound, version, text)) is not None:
                assert found == outcome(by_cells, version, text), (inputs, text)
                refused_count += found == "refused"
                read_count += found != "refused"
    assert read_count > 500 * effort
    assert refused_count > 100 * effort


def test_natural_values_are_written_by_the_kernel():
    """The lengths are past 16 bits, which drawn rows do not reach."""
    version = version_of({"n": "uint8", "x": "float32", "s": "string", "ids": "list<int64>"})
    context = {"ids": list(range(-(2**16), 1))}
    rows = [{"n": 255, "x": 0.5, "s": "é" * 2**15}, {"s": "12:30"}]
    inputs = bound(version, json.dumps({"context": context, "rows": rows}).encode())
    assert not inputs.tensors
    assert inputs.shared == ("ids",)
    for name, x in inputs.items():
        given = [context] if name in context else rows
        assert writing.to_array(x).to_pylist() == [row.get(name) for row in given]


def test_the_kernel_writes_only_within_the_memory_that_it_asked_for(monkeypatch):
    guards = []

    def guarded(size, dtype):
        memory = np.full(size + 128, 0xA5, np.uint8)
        guards.extend([memory[:64], memory[64 + size :]])
        return memory[64 : 64 + size]

    monkeypatch.setattr(binding.buffers, "empty", guarded)
    draw = random.Random(0)
    for kind in USUAL:
        version = version_of(inputs := dict.fromkeys(["item", "u.x"], kind))
        for _ in range(10):
            text = drawn_body(draw, inputs)
            assert outcome(bound, version, text) in (None, outcome(by_cells, version, text))
    assert len(guards) > 200
    assert all((guard == 0xA5).all() for guard in guards)


@pytest.mark.parametrize("cell", ["0.1", "0.125", "{}", "[]"])
def test_odd_cells_take_no_more_memory_than_is_reserved_for_json(cell):
    version = version_of({"x": Input("list<float32>", invalid="null")})
    text = f'{{"rows": [{{"x": [{f"{cell}," * 20_000} "1"]}}]}}'.encode()
    reserved = EXPANSION * len(text) + text.count(b"{") * packing.bytes_a_row(1)
    bound(version, text)  # Kernels and modules are loaded.
    tracemalloc.start()
    try:
        assert bound(version, text)["x"].data.size == 20_001
        assert tracemalloc.get_traced_memory()[1] < reserved
    finally:
        tracemalloc.stop()
