"""Inputs and layers that several parts share."""

import numpy as np


def normal(*shapes, dtype=np.float32):
    """Seeded arrays of these shapes."""
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, dtype) for shape in shapes]


def weights(*shapes):
    """Seeded arrays whose products keep the scale of their inputs."""
    return [w * float(np.prod(w.shape[:-1])) ** -0.5 for w in normal(*shapes)]


def attention(m, q, k, v, causal=False):
    scores = m.xp.einsum("hqd,hkd->hqk", q, k) / q.shape[-1] ** 0.5
    if causal:
        scores = m.xp.where(m.xp.tril(m.xp.ones(scores.shape[1:], bool)), scores, -np.inf)
    return m.xp.einsum("hqk,hkd->hqd", m.nn.softmax(scores), v)


def minilm_path():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm_feed(batch, length):
    ids = np.random.default_rng(0).integers(1000, 30000, size=(batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
