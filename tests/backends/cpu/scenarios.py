"""What test_runtime.py needs a process of its own for: scenarios.py NAME [ARGUMENT]. Each fails by raising."""

import gc
import hashlib
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8
DATA = np.random.default_rng(1).standard_normal((8192, 64), np.float32)


def layer(xp, w, x):
    y = xp.tanh(x @ w)
    return y, y.sum(axis=0), y.sum()


def compiled():
    return ct.compile(lambda w, x: layer(cnp, w, x), [WEIGHTS, ct.InputInfo(((1, 1024, None), 64), ct.float32)])


def check(f, x):
    for actual, expected in zip(f(x), layer(np, WEIGHTS, x.astype(np.float64))):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-3)


def status(field):
    """A figure of this process: kibibytes, or a count."""
    return int(Path("/proc/self/status").read_text().partition(f"\n{field}:")[2].split()[0])


def with_pool():
    check(f := compiled(), DATA)
    assert status("Threads") > threading.active_count(), "the pool has not started"
    return f


def threads():
    f = with_pool()
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda seed: [check(f, DATA[seed : seed + n]) for n in (1 + seed, 100 * seed + 7, 4000 + seed) * 3],
                range(8),
            )
        )


def thread_counts():
    digests = set()
    for count in "1237":
        os.environ["CANTER_NUM_THREADS"] = count
        f = compiled()
        digests.add(
            hashlib.sha256(b"".join(np.asarray(y).tobytes() for n in (5, 999, 8192) for y in f(DATA[:n]))).digest()
        )
    assert len(digests) == 1


def fork():
    f, stop = with_pool(), threading.Event()

    def keep_busy():
        while not stop.is_set():
            f(DATA)

    (busy := threading.Thread(target=keep_busy)).start()
    try:
        for _ in range(3):
            if (child := os.fork()) == 0:
                signal.alarm(30)
                try:
                    check(f, DATA)
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        busy.join()


def idle():
    with_pool()
    deadline = time.monotonic() + 30
    others = [task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]

    def snapshot():
        texts = [(task / "status").read_text() for task in others]
        return [
            line for text in texts for line in text.split("\n") if line.startswith("State") or "ctxt_switches" in line
        ]

    while "running" in str(asleep := snapshot()):
        assert time.monotonic() < deadline, "the workers never sleep"
        time.sleep(0.05)
    time.sleep(0.2)
    assert snapshot() == asleep, "an idle worker woke up"


def interrupt():
    def squared_until_one(x):
        return ct.lax.while_loop(lambda y: (y != 1).all(), lambda y: y * y, x)

    def nested(x):
        return ct.lax.fori_loop(0, 2, lambda _, y: squared_until_one(y), x)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for function, size in ((squared_until_one, 1), (nested, 1), (squared_until_one, 5000)):  # in registers, and not
        f, ones = ct.jit(function), np.ones(size, np.float32)
        assert (f(-ones) == 1).all()
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            f(0 * ones)
        assert (f(-ones) == 1).all()


def out_of_memory():
    f = ct.compile(lambda n: cnp.arange(n, dtype=ct.float32), [ct.DimensionInputInfo((0, 8, None))])
    resource.setrlimit(resource.RLIMIT_AS, ((status("VmSize") << 10) + (1 << 30), resource.RLIM_INFINITY))
    with pytest.raises(MemoryError) as caught:
        f(1 << 30)
    assert isinstance(caught.value, ct.CanterError) and f(3).tolist() == [0, 1, 2]


def growth(job, count):
    """Kibibytes gained over `count` runs, after as many to settle."""
    marks = []
    for _ in range(2):
        for turn in range(count):
            job(turn)
        gc.collect()
        marks.append(status("VmRSS"))
    print(f"resident KiB after {count} and {2 * count} runs: {marks}")
    return marks[1] - marks[0]


def many_calls(count=20_000):
    f, parts = compiled(), [DATA[: 1 + n * n % 31 + 600 * (n % 100 == 0)] for n in range(1000)]
    assert growth(lambda turn: f(parts[turn % 1000]), int(count)) < 256  # the least leak, 32 bytes a call, exceeds it


def many_functions(count=150):
    """Their code comes from the cache, but each is loaded anew."""
    assert growth(lambda turn: ct.jit(lambda x: x * 3 + 1)(DATA[:2]), int(count)) < 384


def outliving_views():
    """The view is read after its array and function are gone, and released only as the interpreter ends."""
    global kept
    kept = np.from_dlpack(with_pool()(DATA)[0])
    gc.collect()
    check(compiled(), -DATA)
    np.testing.assert_allclose(kept, np.tanh(DATA @ WEIGHTS), atol=1e-5)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
