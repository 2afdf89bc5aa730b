"""`Ragged` as a container, and ragged input from torch."""

import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorops import InvalidArgumentError, InvalidTypeError, Ragged

LISTS = [[1, 2, 3], [], [4], [5, 6]]
FLAT, LENGTHS, OFFSETS = [1, 2, 3, 4, 5, 6], [3, 0, 1, 2], [0, 3, 3, 4, 6]


def plain(x):
    if isinstance(x, Ragged):
        return [plain(each) for each in x]
    return x if isinstance(x, list) else x.to_list() if isinstance(x, pl.Series) else x.tolist()


def labelled(values):
    return pd.Series(values, index=range(len(values), 0, -1))


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor, pa.array, labelled, pl.Series])
def test_it_is_a_list_of_sequences(kind):
    batch = pickle.loads(pickle.dumps(Ragged(kind(FLAT), [LENGTHS])))
    assert (len(batch), plain(batch), batch.offsets.tolist()) == (4, LISTS, OFFSETS)
    assert [plain(batch[i]) for i in range(-4, 4)] == LISTS + LISTS
    assert plain(batch[np.int8(2)]) == plain(batch[torch.tensor(2)]) == [4]
    for picked in ([3, 0, 3], np.array([3, 0, -1]), torch.tensor([3, 0, 3])):
        assert plain(batch[picked]) == [[5, 6], [1, 2, 3], [5, 6]]
    assert plain(batch[np.array(LENGTHS) > 1]) == [[1, 2, 3], [5, 6]]
    assert plain(batch[[]]) == []
    assert batch.to_arrow().equals(pa.array(LISTS))
    for outside in (4, -5, [4]):
        with pytest.raises(IndexError):
            batch[outside]


@given(
    nested=st.lists(st.lists(st.lists(st.integers(-9, 9), max_size=3), max_size=3), max_size=5),
    span=st.slices(6),
)
def test_levels_behave_as_nested_lists_do(nested, span):
    batch = Ragged.from_lists(nested)
    assert plain(batch) == batch.to_arrow().to_pylist() == nested
    assert [plain(batch[i]) for i in range(len(batch))] == nested
    assert plain(batch[span]) == nested[span]


def test_from_lists_keeps_every_value_and_dtype():
    assert plain(Ragged.from_lists([[2**63 + 1], None, range(2)])) == [[2**63 + 1], [], [0, 1]]
    assert plain(Ragged.from_lists(iter([["a\0"], ("b", "")]))) == [["a\0"], ["b", ""]]
    for odd in ([[1, None], [3]], [[b"\xff"], []], [[uuid.UUID(int=7)]]):
        assert Ragged.from_lists(odd).to_arrow().to_pylist() == odd
    masked = Ragged.from_lists([np.ma.array([1, 2], mask=[0, 1]), np.array([3])])
    assert masked.to_arrow().to_pylist() == [[1, None], [3]]
    rows = Ragged.from_lists([np.ones((2, 3), "i2"), np.array([]), np.ones((1, 3), "i2")])
    assert (rows.values.dtype, rows.values.shape, rows.lod) == ("i2", (3, 3), [[2, 0, 1]])
    assert rows.to_arrow().to_pylist() == [[[1] * 3] * 2, [], [[1] * 3]]


@pytest.mark.parametrize(
    ("sequences", "mentions"),
    [
        (7, "list of sequences"),
        ([1, 2], "item 0 at depth 0"),
        (["ab", "c"], "'ab', not a list"),
        ([[1], [[2]]], "item 0 at depth 1"),
        ([[1], ["a"]], "element 1"),
        ([np.array([2**60 + 1]), np.array([0.5])], "float64 .* and int64"),
        ([torch.tensor([2**60 + 1]), torch.tensor([0.5])], "float32 .* and torch.int64"),
        ([torch.tensor([1]), [2]], "all be torch"),
    ],
)
def test_from_lists_refuses(sequences, mentions):
    with pytest.raises(InvalidTypeError, match=mentions):
        Ragged.from_lists(sequences)


def test_from_offsets():
    for kind in (list, np.uint8, torch.IntTensor, pa.array):
        assert Ragged.from_offsets(FLAT, kind(OFFSETS)).lod == [LENGTHS]
    for wrong in (OFFSETS[:-1], OFFSETS[1:], [], np.uint8([0, 4, 3, 6])):
        with pytest.raises(InvalidArgumentError, match="from 0 to the number of rows, 6"):
            Ragged.from_offsets(FLAT, wrong)
    for wrong in ([0.0, 6.0], [[0, 6]], [0, None, 6]):
        with pytest.raises(InvalidTypeError, match="flat list of integers"):
            Ragged.from_offsets(FLAT, wrong)


def test_lengths_that_do_not_cover_the_values_are_refused_by_each_use():
    for use in (len, list, lambda x: x[0], lambda x: x.offsets, Ragged.to_arrow):
        with pytest.raises(InvalidArgumentError, match="lengths, not offsets"):
            use(Ragged(FLAT, [OFFSETS]))


def jagged(values, **layout):
    layout = {name: torch.tensor(each) for name, each in layout.items()}
    return torch.nested.nested_tensor_from_jagged(values, **layout)


def test_each_kind_of_ragged_input(client):
    flat = torch.tensor(FLAT)
    with_holes = torch.tensor([0, 1, 2, 3, 0, 4, 0, 5, 6, 0])
    for x in (
        Ragged(flat, [torch.tensor(LENGTHS)]),
        Ragged(FLAT, torch.tensor([LENGTHS], dtype=torch.int32)),
        Ragged.from_lists(LISTS),
        jagged(flat, offsets=OFFSETS),
        jagged(with_holes, offsets=[1, 4, 5, 7, 10], lengths=LENGTHS),
    ):
        assert client.pad(x, 2).tolist() == [[1, 2], [0, 0], [4, 0], [5, 6]]
    with pytest.raises(InvalidArgumentError, match="from_lists"):
        client.pad(LISTS, 2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_other_nested_tensors_are_refused(embedded):
    strided = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    turned = jagged(torch.ones(6, 2), offsets=OFFSETS).transpose(1, 2)
    for x in (strided, turned):
        with pytest.raises(InvalidTypeError, match="jagged"):
            embedded.client.pad(x, 2)


def test_a_gradient_reaches_a_jagged_tensor(client):
    rows = torch.ones(6, 2, requires_grad=True)
    client.pad(jagged(rows, offsets=OFFSETS), 2, keep="last").sum().backward()
    assert rows.grad[:, 0].tolist() == [0, 1, 1, 1, 1, 1]


def test_values_and_offsets_feed_an_embedding_bag(client):
    ids = client.hash_bucket(jagged(torch.tensor(FLAT), offsets=OFFSETS), 50, scheme="tensorflow")
    bag = torch.nn.EmbeddingBag(50, 3, mode="sum", include_last_offset=True)
    expected = torch.stack([bag.weight[sequence].sum(0) for sequence in ids])
    torch.testing.assert_close(bag(ids.values, ids.offsets), expected)


def test_unique_sequences_give_the_input_back(each_client):
    column = pa.array([["b"], ["a", None], None, ["b"], ["a", "c"], []])
    found = each_client.unique(column, of_sequences=True, skip_nulls=True, return_inverse=True)
    assert (plain(found.values), found.inverse.tolist()) == (
        [[], ["a", "c"], ["b"]],
        [2, -1, 0, 2, 1, 0],
    )
    column = pa.array([[2], [1, None], None, [2], [1, 3], []], pa.list_(pa.date32()))
    values, inverse = each_client.unique(
        column, of_sequences=True, skip_nulls=True, return_inverse=True
    )
    assert values[inverse[inverse >= 0]].to_arrow().equals(column.take([0, 5, 3, 4, 5]))


def test_unique_sequences_of_empty_rows_take_no_time_per_row(embedded):
    x = Ragged(np.zeros((2**41 + 1, 0)), [[2**40, 1, 2**40]])
    values, inverse = embedded.client.unique(x, of_sequences=True, return_inverse=True)
    assert (values.lod, inverse.tolist()) == ([[1, 2**40]], [1, 0, 1])
