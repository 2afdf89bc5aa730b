"""The budget's bookkeeping, by itself."""

import asyncio
import random

import pytest

from tensorops import TooLargeError, UnavailableError
from tensorops_server import machine
from tensorops_server.engine.admission import Admission, Share


def on_a_loop(test):
    def run():
        async def main():
            # 100 bytes for small calls, of up to 50 each, and 700 for large ones.
            test(Admission(800, max_queue=2, changed=lambda: None))

        asyncio.run(main())

    return run


@on_a_loop
def test_small_calls_pass_a_full_queue_of_large_ones(admission):
    assert admission.request(Share(), 700) is None
    assert not any(admission.request(Share(), 700).done() for _ in range(2))
    with pytest.raises(UnavailableError):
        admission.request(Share(), 51)
    assert admission.request(Share(), 50) is None


@on_a_loop
def test_a_large_call_is_not_overtaken(admission):
    running, largest = Share(), Share()
    admission.request(running, 100)
    first, second = admission.request(largest, 700), admission.request(Share(), 100)
    admission.release(running)
    assert (first.done(), second.done()) == (True, False)
    admission.release(largest)
    assert second.done()


@on_a_loop
def test_a_call_that_gives_up_lets_the_next_one_in(admission):
    quitter = Share()
    admission.request(Share(), 100)
    admission.request(quitter, 700)
    behind = admission.request(Share(), 100)
    admission.release(quitter)
    assert (behind.done(), admission.used, admission.waiting) == (True, 200, 0)


@on_a_loop
def test_two_calls_never_wait_for_each_other(admission):
    one, other = Share(), Share()
    admission.request(one, 300)
    admission.request(other, 300)
    grown = admission.request(one, 600, in_use=300)
    with pytest.raises(UnavailableError):
        admission.request(other, 600, in_use=300)
    admission.release(other)
    assert grown.done()


@on_a_loop
def test_what_could_never_fit_is_not_told_to_retry(admission):
    with pytest.raises(TooLargeError, match="700"):
        admission.request(Share(), 701)


@on_a_loop
def test_random_calls_stay_within_the_budget_and_always_move_on(admission):
    draw, calls = random.Random(0), {}
    for _ in range(20_000):
        running = [share for share, wait in calls.items() if wait is None or wait.done()]
        assert running or not calls
        assert admission.small.used <= 100
        assert admission.large.used <= 700
        share = draw.choice([*running, Share()])
        try:
            if share in calls and draw.random() < 0.4:
                raise UnavailableError
            wanted = draw.randint(1, draw.choice([50, 700]))
            calls[share] = admission.request(share, wanted, in_use=draw.randint(0, wanted))
        except UnavailableError:
            admission.release(share)
            calls.pop(share, None)
    for share in calls:
        admission.release(share)
    assert (admission.used, admission.waiting) == (0, 0)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/one",
            {"pod/memory.max": "1000", "pod/one/memory.max": "max", "pod/one/cpu.max": "50 100"},
        ),
        (
            "3:cpu,cpuacct:/elsewhere\n2:memory:/elsewhere",
            {
                "memory/memory.limit_in_bytes": "1000",
                "cpu/cpu.cfs_quota_us": "50",
                "cpu/cpu.cfs_period_us": "100",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_limits_come_from_the_cgroup(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    assert (machine.memory(), machine.cores()) == (1000, 1)


@on_a_loop
def test_small_bodies_that_wait_to_be_large_calls_leave_room_for_small_calls(admission):
    admission.request(Share(), 700)
    first, second = Share(), Share()
    admission.request(first, 40)
    admission.request(second, 40)
    assert not admission.request(first, 700, in_use=40).done()
    with pytest.raises(UnavailableError):
        admission.request(second, 700, in_use=40)
