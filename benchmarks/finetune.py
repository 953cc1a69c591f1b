"""One AdamW step of examples/finetune_minilm.py beside the same step in PyTorch, on the same weights and batches."""

import argparse
import runpy
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

import canter as ct

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "finetune_minilm.py"))
RATE, DECAY = 1e-4, 1e-4
STEPS_IN_A_TURN = 4


def canter_step():
    model = ct.load(hf_hub_download(EXAMPLE["REPOSITORY"], "onnx/model.onnx"))
    optimizer = ct.optim.adamw(RATE, weight_decay=DECAY)
    state = EXAMPLE["initial_state"](model, optimizer)
    compiled, head = EXAMPLE["compile_step"](model, optimizer, state), state[0]["head"]

    def step(tokens, labels):
        nonlocal state
        state, loss = compiled(state, tokens, labels)
        return float(loss)

    return step, head


def torch_step(head):
    """BERT as transformers runs it, with fused attention and the fused optimiser, and without dropout."""
    tensors = load_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))
    weights = {name: x.clone() for name, x in tensors.items() if x.is_floating_point() and "pooler" not in name}
    weights["head"] = torch.tensor(head)
    optimizer = torch.optim.AdamW([x.requires_grad_() for x in weights.values()], RATE, weight_decay=DECAY, fused=True)

    def dense(x, name):
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x, name):
        return functional.layer_norm(x, (384,), *(weights[f"{name}.LayerNorm.{p}"] for p in ("weight", "bias")), 1e-12)

    def step(tokens, labels):
        ids, mask, types = (torch.from_numpy(tokens[key]) for key in ("input_ids", "attention_mask", "token_type_ids"))
        lookups = {"word": ids, "token_type": types, "position": torch.arange(ids.shape[1])}
        x = sum(functional.embedding(i, weights[f"embeddings.{kind}_embeddings.weight"]) for kind, i in lookups.items())
        x = norm(x, "embeddings")
        for at in (f"encoder.layer.{layer}" for layer in range(6)):
            parts = [dense(x, f"{at}.attention.self.{part}") for part in ("query", "key", "value")]
            heads = [part.unflatten(2, (12, 32)).transpose(1, 2) for part in parts]
            mixed = (
                functional.scaled_dot_product_attention(*heads, mask[:, None, None].bool()).transpose(1, 2).flatten(2)
            )
            x = norm(x + dense(mixed, f"{at}.attention.output.dense"), f"{at}.attention.output")
            wide = functional.gelu(dense(x, f"{at}.intermediate.dense"))
            x = norm(x + dense(wide, f"{at}.output.dense"), f"{at}.output")
        logits = EXAMPLE["SHARPNESS"] * functional.normalize((x * mask[..., None]).sum(1)) @ weights["head"]
        loss = functional.cross_entropy(logits, torch.from_numpy(labels).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def batch(rng, shape):
    ids = rng.integers(1000, 30000, size=[*map(int, shape.split("x"))])
    tokens = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return tokens, rng.integers(4, size=len(ids), dtype=np.int32)


def turn(step, batches):
    time.sleep(0.3)  # the other engine's threads spin for a while after its last step
    times, losses = [], []
    for tokens, labels in batches:
        start = time.perf_counter()
        losses.append(step(tokens, labels))
        times.append(time.perf_counter() - start)
    return statistics.median(times), losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shapes", nargs="+", default=["8x16", "16x64"], metavar="BATCHxLENGTH")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    ours, head = canter_step()
    theirs = torch_step(head)
    for shape in options.shapes:
        rounds = [[batch(rng, shape) for _ in range(STEPS_IN_A_TURN)] for _ in range(options.rounds)]
        turns = [turn(step, batches) for batches in rounds for step in (ours, theirs)]
        if shape == options.shapes[0]:  # later steps drift apart, as rounding is amplified
            np.testing.assert_allclose(turns[0][1], turns[1][1], rtol=1e-2)
        a, b = (statistics.median(seconds for seconds, _ in turns[side::2]) for side in range(2))
        print(f"{shape}: canter {a * 1000:.0f} ms, PyTorch {b * 1000:.0f} ms, PyTorch / canter {b / a:.2f}")


if __name__ == "__main__":
    main()
