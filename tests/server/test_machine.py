"""What the server takes to be its share of the machine."""

import pytest

from tensorops_server import machine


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
