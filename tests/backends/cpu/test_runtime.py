import os
import subprocess
import sys
from pathlib import Path

import pytest

import canter as ct
from canter.backends.cpu import runtime
from canter.backends.cpu.runtime.layout import MOST_THREADS


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "scenario",
    "threads thread_counts fork idle interrupt out_of_memory many_calls many_functions outliving_views".split(),  # noqa: SIM905
)
def test_in_a_process_of_its_own(scenario):
    command = [sys.executable, Path(__file__).with_name("scenarios.py"), scenario]
    settings = os.environ | {"CANTER_NUM_THREADS": "3", "OPENBLAS_NUM_THREADS": "1"}
    finished = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60)
    assert finished.returncode == 0, finished.stdout + finished.stderr


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, MOST_THREADS),
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n", "c/cpu.max": "1 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "100000 50000\n"}, 2),
        ("0::/outside/this/namespace\n", {"cpu.max": "400000 100000\n"}, 4),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, MOST_THREADS),
        (
            "3:cpu,cpuacct:/job\n2:memory:/other\n0::/\n",
            {"cpu/job/cpu.cfs_quota_us": "200000\n", "cpu/job/cpu.cfs_period_us": "100000\n"},
            2,
        ),
        (None, {"cpu.max": "nonsense"}, MOST_THREADS),
    ],
)
def test_the_tightest_cgroup_quota_counts(tmp_path, membership, files, cores):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert runtime._cgroup_cores(tmp_path, tmp_path / "membership") == cores


def test_the_thread_count_follows_the_setting_then_affinity_and_quota(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 4}, raising=False)
    for setting, quota, count in [("5", 2, 5), ("99999", 2, MOST_THREADS), ("", 2, 2), ("", 8, 3)]:
        monkeypatch.setenv("CANTER_NUM_THREADS", setting)
        monkeypatch.setattr(runtime, "_cgroup_cores", lambda quota=quota: quota)
        assert runtime.thread_count() == count


@pytest.mark.parametrize("setting", ["0", "-1", "two"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("CANTER_NUM_THREADS", setting)
    with pytest.raises(ct.InvalidValueError, match="CANTER_NUM_THREADS"):
        runtime.thread_count()
