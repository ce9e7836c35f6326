import pytest

from matinee import machine

GB = 10**9
VERSION_2 = {
    "cgroup": "0::/pod/job\n",
    "groups/pod/cpu.max": "250000 100000",
    "groups/pod/job/cpu.max": "max 100000",
    "groups/pod/memory.max": str(4 * GB),
    "groups/pod/memory.current": str(3 * GB),
    "groups/pod/memory.stat": f"anon 5\ninactive_file {GB}\n",
    "groups/pod/job/memory.max": "max",
}
VERSION_1 = {  # inside a container, which sees its own group at the root
    "cgroup": "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f\n",
    "groups/cpu,cpuacct/cpu.cfs_quota_us": "300000",
    "groups/cpu,cpuacct/cpu.cfs_period_us": "100000",
    "groups/memory/memory.limit_in_bytes": str(4 * GB),
    "groups/memory/memory.usage_in_bytes": str(3 * GB),
    "groups/memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GB}\n",
}
NO_QUOTA = {"cgroup": "1:cpu:/\n", "groups/cpu/cpu.cfs_quota_us": "-1", "groups/cpu/cpu.cfs_period_us": "1"}


@pytest.mark.parametrize(
    ("files", "cores", "free"), [(VERSION_2, 3, 2), (VERSION_1, 3, 2), (NO_QUOTA, 64, 500), ({}, 64, 500)]
)
def test_a_container_has_only_its_share_of_the_host(files, cores, free, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"available": 500 * GB}))
    assert (machine.cores.__wrapped__(), machine.free_memory()) == (cores, free * GB)
