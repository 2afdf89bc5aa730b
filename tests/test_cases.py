"""The table of cases, on every caller and every backend."""

from contextlib import closing

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests.support import oracles
from tests.support.callers import CALLERS, RefusedError, carries
from tests.support.cases import CASES, REFUSALS
from tests.support.values import Value, assert_same


@pytest.fixture(scope="module", params=CALLERS)
def caller(request, each_server):
    with closing(CALLERS[request.param](each_server)) as call:
        yield request.param, call


def check_cases(name, call, group):
    carried = [case for case in CASES[group] if carries(name, case.x)]
    assert carried or (name, group) == ("rest-npy", "ragged")
    for case in carried:
        try:
            assert_same(call(case.op, case.x, **case.params), case.expected)
        except Exception as error:
            error.add_note(f"in {case}")
            raise


def check_refusals(name, call):
    for case in [case for case in REFUSALS if carries(name, case.x)]:
        with pytest.raises(RefusedError) as refusal:
            call(case.op, case.x, **case.params)
        assert case.mentions in str(refusal.value)
        assert refusal.value.code == (None if name.startswith("triton") else case.code), case


@pytest.mark.parametrize("group", CASES)
def test_cases(caller, group):
    check_cases(*caller, group)


def test_refusals(caller):
    check_refusals(*caller)


@pytest.mark.parametrize("group", CASES)
def test_cases_embedded(embedded, group):
    check_cases("embedded", embedded, group)


def test_refusals_embedded(embedded):
    check_refusals("embedded", embedded)


def test_the_oracles_agree_with_the_real_systems():
    for case in CASES["vectors"]:
        assert_same(oracles.run(case.op, case.x, **case.params), case.expected)


def test_the_four_ops_on_handwritten_digits(caller):
    _, call = caller
    images = load_digits().images.astype(np.int32)
    found = call("unique", Value(images), return_counts=True)
    values, counts = np.unique(images, return_counts=True)
    assert_same(found, {"values": Value(values), "counts": Value(counts)})
    assert_same(
        call("unstack", Value(images), axis=2), {"pieces": Value(images.transpose(2, 0, 1))}
    )
    windows = np.lib.stride_tricks.sliding_window_view(images, 3, axis=1)[:, ::2]
    assert_same(call("unfold", Value(images), axis=1, size=3, step=2), {"windows": Value(windows)})
    rows = Value(images.reshape(-1, 64))
    assert_same(call("hash", rows, num_hash=2), oracles.hash(rows, num_hash=2))


@pytest.fixture(scope="module")
def halves():
    x = np.random.default_rng(0).random(208 * 3136 * 19 * 5, np.float32) * 20 - 10
    x = x.astype(np.float16).reshape(208, 3136, 19, 5)
    expected = {}
    for bits, count in enumerate(np.bincount(x.reshape(-1).view(np.uint16)).tolist()):
        if count:
            number = float(np.uint16(bits).view(np.float16))
            expected[number] = expected.get(number, 0) + count
    return x, expected


def test_unique_of_62_million_float16(each_client, halves):
    x, expected = halves
    values, counts = each_client.unique(x, return_counts=True)
    assert values.dtype == np.float16
    assert list(zip(values.tolist(), counts.tolist(), strict=True)) == sorted(expected.items())


def test_a_reply_past_the_default_message_size_of_grpc(each_client):
    x = np.arange(4096, dtype=np.float32)
    assert np.array_equal(each_client.unfold(x, 0, 512), x[:3585, None] + np.arange(512))
