import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("jax")


def test_programs_on_four_devices():
    """XLA fixes its number of CPU devices when it starts, so these tests have a process of their own."""
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("on_four_devices.py")]
    settings = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    finished = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stdout + finished.stderr
