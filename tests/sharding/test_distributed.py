import contextlib
import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import canter as ct

pytest.importorskip("jax")

SCRIPT = Path(__file__).with_name("training_process.py")
PATIENCE = 60  # seconds; only so that a hang fails the test


@contextlib.contextmanager
def two_processes(steps):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {
        name: value for name, value in os.environ.items() if name != "XLA_FLAGS" and "proxy" not in name.lower()
    }
    with contextlib.ExitStack() as stack:
        processes = []
        for index in range(2):
            command = [sys.executable, SCRIPT, address, str(index), str(steps)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            processes.append(stack.enter_context(subprocess.Popen(command, env=settings, text=True, **pipes)))
            stack.callback(processes[-1].kill)
        yield processes


def weights_from(process):
    line = next((line for line in process.stdout if line.startswith("weights")), None)
    assert line, process.stderr.read()
    return json.loads(line.removeprefix("weights"))


def test_two_processes_train_as_one_does():
    script = runpy.run_path(str(SCRIPT))
    w, x, y = script["problem"]()
    for _ in range(3):
        w = script["step"](w, x, y)
    with two_processes(steps=3) as processes:
        for process in processes:
            assert_allclose(weights_from(process), w, rtol=1e-5)
        assert [process.wait(PATIENCE) for process in processes] == [0, 0]


def test_when_one_process_is_killed_the_other_stops_and_says_why():
    with two_processes(steps=0) as (survivor, victim):
        weights_from(victim)
        victim.kill()
        report = survivor.communicate(timeout=PATIENCE)[1]
    assert survivor.returncode != 0
    assert "DeviceError: lost contact with another process" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("127.0.0.1:1", 2, 2), "process_id must be from 0"),
        (("127.0.0.1", 2, 0), "host:port"),
        (("127.0.0.1:1", 2, 0), "before anything uses XLA"),
    ],
)
def test_misuse_says_what_to_do(arguments, message):
    ct.devices("xla:cpu")
    with pytest.raises(ct.CanterError, match=message):
        ct.distributed.initialize(*arguments)
    assert (ct.distributed.is_initialized(), ct.distributed.process_count()) == (False, 1)
