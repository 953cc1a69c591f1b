"""Process start to the first MiniLM result, and peak memory: a .canter file with a warm cache beside ONNX Runtime."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from suite.workloads import minilm_path

SCRIPT = """
import sys
import numpy as np
ids = np.arange(1000, 1000 + {batch} * {length}).reshape({batch}, {length})
feed = dict(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
{call}
print(abs(np.asarray(hidden)).mean(), flush=True)
assert not {{"onnx", "jax"}} & sys.modules.keys()
"""
CALLS = {
    "canter": "import canter; hidden = canter.load(sys.argv[1])(**feed)['last_hidden_state']",
    "onnxruntime": "import onnxruntime; hidden = onnxruntime.InferenceSession(sys.argv[1]).run(None, feed)[0]",
}


def measure(source, model):
    """Seconds until the result is printed, the peak of resident megabytes, and the result."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", source, model], stdout=subprocess.PIPE) as child:
        result, seconds = float(child.stdout.readline()), time.perf_counter() - start
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return seconds, usage.ru_maxrss * 1024 / 1e6, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--shape", type=int, nargs=2, default=(1, 16), metavar=("BATCH", "LENGTH"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CANTER_CACHE_DIR"] = str(Path(folder, "cache"))
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))  # an installed package has its bytecode
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        models = {"canter": Path(folder, "minilm.canter")}
        models["onnxruntime"] = minilm_path()
        command = ["compile", models["onnxruntime"], "--shape", "input_ids=1:1:32,1:64:512", "-o", models["canter"]]
        subprocess.run([sys.executable, "-m", "canter", *command], check=True, stdout=subprocess.DEVNULL)
        sources = {
            name: SCRIPT.format(batch=options.shape[0], length=options.shape[1], call=call)
            for name, call in CALLS.items()
        }
        # The engines take turns, and the first round only warms the caches of files and bytecode.
        rounds = [[measure(sources[name], models[name]) for name in CALLS] for _ in range(options.rounds + 1)][1:]
    ours, theirs = ([*map(statistics.median, zip(*runs))] for runs in zip(*rounds))
    assert abs(ours[2] - theirs[2]) < 1e-4, "the results differ"
    for name, (seconds, megabytes, _) in zip(CALLS, (ours, theirs)):
        print(f"{name:12} {seconds * 1000:5.0f} ms {megabytes:5.0f} MB")
    print(f"ONNX Runtime / canter: time {theirs[0] / ours[0]:.2f}, memory {theirs[1] / ours[1]:.2f}")


if __name__ == "__main__":
    main()
