"""Greedy decoding of SmolLM2 beside transformers: tokens a second, and perplexity with narrow weights.

    python benchmarks/chat.py [--tokens 64] [--rounds 3] [--types float32 int8 int4]

Rounds alternate between the two, and each figure is the best round's. Perplexity is on the first 512 tokens of
the chapter on the execution model in Python's own documentation.
"""

import argparse
import itertools
import math
import runpy
import time
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import torch
import transformers

import canter as ct
import canter.numpy as cnp

chat = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "examples" / "chat.py"))


def timed(generate, count):
    """The seconds to the first token, the tokens a second after it, and the tokens."""
    start = time.perf_counter()
    generate(1)
    middle = time.perf_counter()
    tokens = generate(count)
    return middle - start, (count - 1) / (time.perf_counter() - middle - (middle - start)), tokens


def perplexity(model, tokens, dtype):
    def surprise(model, tokens):
        features, _ = model(tokens[:-1], model.empty_cache(len(tokens)), 0)
        return -cnp.take_along_axis(ct.nn.log_softmax(model.logits(features)), tokens[1:, None], -1).mean()

    f = ct.trace(surprise, args=[model, ct.InputInfo(tokens.shape, ct.int32)])
    return math.exp((f if dtype == "float32" else ct.quantize_weights(f, dtype))(tokens))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--types", nargs="+", default=["float32", "int8", "int4"])
    options = parser.parse_args()
    model, tokenizer = chat.load()
    prompt = tokenizer.encode(chat.prompt("Write a long story about a horse.")).ids
    text = np.array(tokenizer.encode(" ".join(topics["execmodel"].split())).ids[:512], np.int32)
    peer = transformers.AutoModelForCausalLM.from_pretrained(chat.MODEL, dtype="float32")
    peer.generation_config.eos_token_id = None  # both sides make the same number of tokens

    def theirs(count):
        with torch.inference_mode():
            return peer.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[
                0, len(prompt) :
            ].tolist()

    with torch.inference_mode():
        given = torch.tensor(text[None], dtype=torch.long)
        print(f"prompt of {len(prompt)} tokens; transformers' perplexity {peer(given, labels=given).loss.exp():.2f}")
    print("weights  set-up s  first token ms (peer)  tokens/s (peer)  ratio  same tokens  perplexity")
    for dtype in options.types:
        start = time.perf_counter()
        generator = chat.Generator(model, quantize=None if dtype == "float32" else dtype)
        setup = time.perf_counter() - start

        def ours(count, generator=generator):
            generator.past = 0
            return list(itertools.islice(generator.generate(prompt), count))

        ours(2), theirs(2)
        rounds = zip(*[[timed(side, options.tokens) for side in (ours, theirs)] for _ in range(options.rounds)])
        (wait, rate, tokens), (peer_wait, peer_rate, expected) = (
            (min(run[0] for run in runs), max(run[1] for run in runs), runs[0][2]) for runs in rounds
        )
        same = next((i for i, pair in enumerate(zip(tokens, expected)) if pair[0] != pair[1]), len(tokens))
        del generator, ours
        print(
            f"{dtype:8} {setup:8.1f}  {1e3 * wait:14.0f} ({1e3 * peer_wait:4.0f})  {rate:8.1f} ({peer_rate:4.1f})"
            f"  {rate / peer_rate:5.2f}  {same:11}  {perplexity(model, text, dtype):10.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
