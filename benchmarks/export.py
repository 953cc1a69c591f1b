"""MiniLM in ONNX Runtime: the original file beside the one that canter loads and exports."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from suite.measure import in_turns
from suite.workloads import minilm_feed, minilm_path

import canter as ct

SHAPES = (1, 16), (1, 128), (8, 128)


def main():
    original, options = minilm_path(), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or the idle session would take a core
    with tempfile.TemporaryDirectory() as folder:
        ct.save(ct.load(original), exported := Path(folder, "minilm.onnx"))
        sessions = [onnxruntime.InferenceSession(path, options) for path in (original, exported)]
    for shape in SHAPES:
        calls = [functools.partial(session.run, None, minilm_feed(*shape)) for session in sessions]
        np.testing.assert_allclose(*[call()[0] for call in calls], atol=1e-5)
        before, after = in_turns(*calls, rounds=11)
        print(f"{shape}: original {before * 1000:.2f} ms, exported {after * 1000:.2f} ms, ratio {before / after:.2f}")


if __name__ == "__main__":
    main()
