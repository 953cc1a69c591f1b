"""The main job from end to end: a real model, compiled once for all its shapes."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from onnx_text import runtime

import canter as ct
from canter.backends.cpu import CpuExecutable
from canter.program import Builder

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def path():
    return hf_hub_download(REPOSITORY, "onnx/model.onnx")


@pytest.fixture(scope="module")
def model(path):
    return ct.load(path).compile()


@pytest.fixture(scope="module")
def oracle(path):
    return runtime(path)


def tokens(batch, length):
    """Every row but the first ends in padding."""
    rng = np.random.default_rng([batch, length])
    mask = (np.arange(length) < np.r_[length, rng.integers(1, length + 1, batch - 1)][:, None]).astype(np.int64)
    ids = rng.integers(1000, 30522, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


@pytest.mark.parametrize(
    "shape", [(1, 1), (8, 1), (1, 2), (1, 16), (2, 17), (3, 37), (5, 63), (1, 129), (8, 512)], ids=str
)
def test_one_compile_serves_every_shape(model, oracle, shape, monkeypatch):
    feed = tokens(*shape)
    with monkeypatch.context() as patch:
        for maker in (Builder, CpuExecutable):
            patch.setattr(maker, "__init__", lambda *_, **__: pytest.fail("a new shape was traced or compiled"))
        hidden = model(**feed)["last_hidden_state"]
    np.testing.assert_allclose(hidden, oracle(feed)[0], rtol=0, atol=1e-4)


GOOD = tokens(1, 2)
MISTAKES = {
    "dtype": (GOOD | {"input_ids": np.ones((1, 2), np.float32)}, TypeError, r"input_ids.*float32.*int64"),
    "rank": (GOOD | {"input_ids": np.ones(2, np.int64)}, ValueError, r"input_ids.*(rank|dimensions)"),
    "size": (GOOD | {"attention_mask": np.ones((1, 3), np.int64)}, ValueError, r"attention_mask.* 3\b"),
    "missing": ({"input_ids": GOOD["input_ids"]}, TypeError, r"missing.*attention_mask"),
    "token": (GOOD | {"input_ids": np.array([[5, 30522]])}, IndexError, r"index 30522 .*word_embeddings"),
    "negative token": (GOOD | {"input_ids": np.array([[5, -30523]])}, IndexError, r"index -30523 "),
    "length": (tokens(1, 513), ValueError, r"size 513 .* 0\.\.512"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_gets_a_short_error_and_the_model_still_runs(model, name):
    feed, kind, message = MISTAKES[name]
    before = model(**GOOD)["last_hidden_state"]
    with pytest.raises(kind, match=f"(?s){message}") as caught:
        model(**feed)
    assert isinstance(caught.value, ct.CanterError) and len(str(caught.value)) < 400
    np.testing.assert_array_equal(model(**GOOD)["last_hidden_state"], before)


def test_the_demo_pairs_each_sentence_with_its_paraphrase(capsys):
    demo = runpy.run_path(Path(__file__).parents[1] / "examples" / "embed_sentences.py")
    assert sorted(demo["main"]([])) == [(i, i + 1) for i in range(0, len(demo["SENTENCES"]), 2)]
    printed = capsys.readouterr().out
    assert "compiled" in printed and printed.count(" ms ") == len(demo["SENTENCES"])
