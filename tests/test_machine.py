"""The cores and the memory that a process may use."""

from backbench import machine


def test_container_limits_are_read_in_both_cgroup_versions(tmp_path):
    files = {
        "v2": {"cpu.max": "150000 100000", "memory.max": "1000", "memory.stat": "anon 300\nfile 9"},
        "v1": {"cpu.cfs_quota_us": "300000", "cpu.cfs_period_us": "100000"},
        "free": {"cpu.max": "max 100000", "memory.max": "max"},
    }
    for group, contents in files.items():
        (tmp_path / group).mkdir()
        for name, text in contents.items():
            (tmp_path / group / name).write_text(text)
    groups = [tmp_path / group for group in files]
    assert (machine.cpu_quotas(groups), machine.memory_left(groups)) == ([1.5, 3], [700])
