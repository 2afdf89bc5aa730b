"""Timing in turns, and the rows of the report."""

import statistics
import time

import numpy as np

ROUNDS = 9
# A peer that takes seconds is steady enough to need fewer rounds.
PATIENCE_SECONDS = 3
FEWEST_ROUNDS = 3


def medians(contenders, rounds=ROUNDS):
    """By name, median seconds. Each round runs all in turn, so that drift hits all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, task in contenders.items():
            if len(times[name]) < FEWEST_ROUNDS or sum(times[name]) < PATIENCE_SECONDS:
                start = time.perf_counter()
                result = task()
                times[name].append(time.perf_counter() - start)
                del result
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def milliseconds(seconds):
    return f"{1000 * seconds:,.{0 if seconds >= 0.01 else 1 if seconds >= 0.001 else 3}f} ms"


def speedup(ratio):
    if ratio < 1:
        return f"{ratio:.2f}x its speed"
    return f"{ratio:.{1 if ratio >= 2 else 2}f}x faster"


report = []
"""The lines of the section that is running."""


def heading(title):
    report.extend([f"\n### {title}\n", "| work | tensorops | peer | ratio |", "|---|---|---|---|"])
    print(f"\n{title}", flush=True)


def row(work, ours, peer, ratio, target="", met=True):
    """The target is for those who tune the code, so it is printed and stays out of the manual."""
    report.append(line := f"| {work} | {ours} | {peer} | {ratio} |")
    print(line, *[f"target: {target}"] * bool(target), *["MISSED"] * (not met), flush=True)


def compare(work, ours, peers, *, faster=None, within=None, rounds=ROUNDS):
    """Against the best of `peers`: that many times `faster`, or `within` that many times."""
    times = medians({"ours": ours, **peers}, rounds)
    seconds, best = times.pop("ours"), min(times, key=times.get)
    cells = (work, milliseconds(seconds), f"{best} {milliseconds(times[best])}")
    if within:
        ratio = seconds / times[best]
        row(*cells, f"{ratio:.2f}x the time", f"within {within}x", ratio <= within)
    else:
        ratio = times[best] / seconds
        target = f"{faster}x" if faster else ""
        row(*cells, speedup(ratio), target, ratio >= (faster or 0))


def check(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        if not np.array_equal(np.asarray(got), np.asarray(want)):
            raise AssertionError("tensorops gave a wrong answer")
