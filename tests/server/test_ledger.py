"""The ledger by itself: its rules one by one, and a seeded simulation of many callers."""

import random
from collections import Counter

import pytest

from tensorops import TooLargeError, UnavailableError
from tensorops_server.server.admission.ledger import Ledger


@pytest.fixture
def ledger():
    """100 bytes for small calls, of up to 50 each, and 700 for any."""
    return Ledger(800, max_queue=2)


def asking(ledger, nbytes, account=None, expected=0):
    account = account or ledger.open()
    ledger.ask(account, nbytes, expected, lambda: None)
    return account


def test_small_calls_pass_a_full_queue_of_large_ones(ledger):
    assert [asking(ledger, 700).held for _ in range(3)] == [700, 0, 0]
    with pytest.raises(UnavailableError):
        asking(ledger, 51)
    assert asking(ledger, 50).held == 50


def test_small_calls_overflow_into_free_memory(ledger):
    assert [asking(ledger, 50).held for _ in range(17)] == [50] * 16 + [0]


def test_a_large_call_is_not_overtaken(ledger):
    running, largest, later = (asking(ledger, nbytes) for nbytes in (100, 700, 100))
    ledger.close(running)
    assert (largest.held, later.held) == (700, 0)
    ledger.close(largest)
    assert later.held == 100


def test_a_call_passes_with_memory_that_the_head_will_not_need(ledger):
    held = [asking(ledger, nbytes).held for nbytes in (300, 500, 200, 100)]
    assert held == [300, 0, 200, 0]


def test_nobody_waits_with_a_call_that_waits_for_a_slow_caller(ledger):
    reader, largest, later = (asking(ledger, nbytes) for nbytes in (100, 700, 300))
    ledger.set_slow(reader, True)
    assert (largest.held, later.held) == (0, 300)
    ledger.set_slow(later, True)
    ledger.close(reader)
    assert asking(ledger, 300).held == 0  # Or slow callers in a row would starve the largest.


def test_a_slow_upload_lends_what_it_has_not_filled_only_to_one_that_waits(ledger):
    upload = asking(ledger, 600, expected=700)
    ledger.set_slow(upload, True)
    assert not ledger.lend(upload, 60)
    other = asking(ledger, 500)
    assert ledger.lend(upload, 60)
    assert (upload.held, other.held) == (60, 500)


def test_bodies_leave_each_other_room_to_run(ledger):
    assert [asking(ledger, 70, expected=560).held for _ in range(5)] == [70, 70, 70, 0, 0]


def test_a_call_that_gives_up_lets_the_next_one_in(ledger):
    _, quitter, behind = (asking(ledger, nbytes) for nbytes in (100, 700, 100))
    ledger.close(quitter)
    assert (behind.held, ledger.used, ledger.waiting) == (100, 200, 0)


def test_of_two_that_wait_for_each_other_the_younger_steps_aside(ledger):
    older, younger = asking(ledger, 300), asking(ledger, 300)
    asking(ledger, 600, older)
    asking(ledger, 600, younger)
    assert (older.wish.step_aside, younger.wish.step_aside) == (False, True)
    ledger.step_aside(younger)
    assert older.held == 600
    ledger.close(older)
    assert younger.held == 600


def test_one_that_can_run_does_not_step_aside(ledger):
    older, younger = asking(ledger, 300), asking(ledger, 300)
    asking(ledger, 600, older)
    assert asking(ledger, 400, younger).held == 400


def test_small_bodies_that_wait_to_be_large_calls_leave_room_for_small_calls(ledger):
    asking(ledger, 700)
    both = [asking(ledger, 40), asking(ledger, 40)]
    assert [asking(ledger, 700, each).wish.step_aside for each in both] == [False, True]


def test_what_could_never_fit_is_not_told_to_retry(ledger):
    with pytest.raises(TooLargeError, match="700"):
        asking(ledger, 701)


BUDGET, CALLERS, STEPS = 80_000, 24, 1500


def life(ledger, draw, seen):
    """One call. It yields at each step of time, with whether it is waiting for memory."""
    account, woken = ledger.open(), []
    size = draw.choice([400, 400, 400, 4000, 20_000, ledger.largest])
    body = draw.randint(1, size)
    peak = min(body * draw.choice([1, 2, 5, 8, 40, 1000]), ledger.largest)

    def hold(nbytes, expected=0):
        woken.clear()
        ledger.ask(account, nbytes, expected, lambda: woken.append(True))
        while account.wish:
            yield True
            if woken and woken.pop() and account.wish:
                assert account.wish.step_aside
                yield True  # Putting a body aside takes time, and the wish may come true meanwhile.
                seen["stepped aside"] += bool(account.wish)
                ledger.step_aside(account)
        assert account.held == nbytes

    def transfer(nbytes, expected):
        steps = draw.choice([1, 1, 1, 1, 2, 12])
        for step in range(1, steps + 1):
            filled = max(nbytes * step // steps, 1)
            if filled > account.held:
                yield from hold(filled, expected)
            yield False
            if step > 1:
                ledger.set_slow(account, True)
                seen["lent"] += bool(expected) and ledger.lend(account, filled)
        ledger.set_slow(account, False)

    try:
        yield from hold(body, 8 * body)
        yield from transfer(body, 8 * body)
        for nbytes in sorted([draw.randint(body, peak), peak]):  # Decode, then compute.
            yield from hold(nbytes)
            yield False
        ledger.keep(account, reply := draw.randint(1, peak))
        yield from transfer(reply, 0)
        seen["largest" if peak == ledger.largest else "others"] += 1
    finally:
        ledger.close(account)


@pytest.mark.parametrize("seed", range(8))
def test_many_callers_stay_within_the_budget_and_none_is_refused_or_starves(seed):
    draw, seen = random.Random(seed), Counter()
    ledger = Ledger(BUDGET, max_queue=CALLERS)
    calls, idle = {}, 0
    for now in range(2 * STEPS):
        while now < STEPS and len(calls) < CALLERS:
            calls[life(ledger, draw, seen)] = now
        waits = []
        for call in draw.sample(list(calls), len(calls)):
            if draw.random() < 0.001:  # Its caller leaves.
                call.close()
            waits.append(next(call, None))
            if waits[-1] is None:
                del calls[call]
            assert ledger.used <= BUDGET
        idle = idle + 1 if waits and all(waits) else 0
        assert idle < 6, "deadlock"
        # One after another, with slow callers on both sides, they would take 27 steps each.
        assert now - min(calls.values(), default=now) < 27 * CALLERS, "starvation"
    assert (calls, ledger.used, ledger.waiting) == ({}, 0, 0)
    assert all(seen[event] > 5 for event in ("largest", "others", "lent", "stepped aside")), seen
