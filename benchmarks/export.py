"""MiniLM in ONNX Runtime: the original file beside the one that canter loads and exports."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import canter as ct

SHAPES = {(1, 16): 200, (1, 128): 60, (8, 128): 15}  # with the number of rounds


def seconds(session, feed):
    start = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start


def main():
    original, options = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or the idle session would take a core
    with tempfile.TemporaryDirectory() as folder:
        ct.save(ct.load(original), exported := Path(folder, "minilm.onnx"))
        sessions = [onnxruntime.InferenceSession(path, options) for path in (original, exported)]
    for shape, rounds in SHAPES.items():
        ids = np.random.default_rng(0).integers(1000, 30000, size=shape)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        np.testing.assert_allclose(*[session.run(None, feed)[0] for session in sessions], atol=1e-5)
        before, after = map(
            statistics.median, zip(*[[seconds(each, feed) for each in sessions] for _ in range(rounds)])
        )
        print(f"{shape}: original {before * 1000:.2f} ms, exported {after * 1000:.2f} ms, ratio {before / after:.2f}")


if __name__ == "__main__":
    main()
