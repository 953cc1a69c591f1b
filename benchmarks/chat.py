"""Greedy decoding of SmolLM2 beside transformers, and beside llama.cpp if it is installed: speed and perplexity.

    python benchmarks/chat.py [--tokens 64] [--rounds 3] [--types float32 int8 int4]

Rounds alternate between the engines, and each figure is the best round's. Perplexity is on Python's own documentation,
measured as llama.cpp does: on the second half of each of four windows of 512 tokens.
"""

import argparse
import functools
import itertools
import math
import runpy
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace

import llama_cpp
import numpy as np
import torch
import transformers

import canter as ct
import canter.numpy as cnp
from canter.backends.cpu.runtime import thread_count

chat = SimpleNamespace(**runpy.run_path(Path(__file__).parents[1] / "examples" / "chat.py"))
TEXT = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "naming")).split())
WINDOW, WINDOWS = 512, 4


def timed(generate, count):
    """The seconds to the first token, and the tokens a second after it."""
    start = time.perf_counter()
    generate(1)
    middle = time.perf_counter()
    generate(count)
    return middle - start, (count - 1) / (time.perf_counter() - middle - (middle - start))


def perplexity(logits, tokens):
    """`logits` is a function of one window of tokens."""
    surprises, first = [], WINDOW // 2
    for window in np.array(tokens[: WINDOW * WINDOWS], np.int32).reshape(WINDOWS, WINDOW):
        scores = ct.nn.log_softmax(cnp.asarray(logits(window))[first:-1])
        surprises.append(-cnp.take_along_axis(scores, window[first + 1 :, None], -1).mean())
    return math.exp(np.mean(surprises))


def logits_of(model, dtype):
    def logits(model, tokens):
        return model.logits(model(tokens, model.empty_cache(WINDOW), 0)[0])

    f = ct.trace(logits, args=[model, ct.InputInfo((WINDOW,), ct.int32)])
    return f if dtype == "float32" else chat.quantized(f, dtype)


def report(name, runs, score, note=""):
    wait, rate = min(run[0] for run in runs), max(run[1] for run in runs)
    print(f"  {name:13} {1e3 * wait:14.0f} {rate:9.1f} {score:11.2f}  {note}", flush=True)


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--types", nargs="+", default=["float32", "int8", "int4"])
    options = parser.parse_args()
    model, tokenizer = chat.load()
    prompt, text = (tokenizer.encode(each).ids for each in (chat.prompt("Write a long story about a horse."), TEXT))
    peer = transformers.AutoModelForCausalLM.from_pretrained(chat.MODEL, dtype="float32")
    peer.generation_config.eos_token_id = None  # all engines make the same number of tokens
    folder = tempfile.TemporaryDirectory()

    def theirs(count):
        return peer.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=count)[0, len(prompt) :].tolist()

    expected = theirs(options.tokens)
    print(f"{len(prompt)} tokens of prompt  first token ms  tokens/s  perplexity")
    for dtype in options.types:
        start = time.perf_counter()
        generator = chat.Generator(model, quantize=None if dtype == "float32" else dtype)
        print(f"{dtype}, set up in {time.perf_counter() - start:.1f} s")

        def ours(count, generator=generator):
            generator.past = 0
            return list(itertools.islice(generator.generate(prompt), count))

        same = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(ours(options.tokens), expected))))
        engines = {"canter": functools.partial(timed, ours, options.tokens)}
        scores = {"canter": perplexity(logits_of(model, dtype), text)}
        if dtype == "float32":
            engines["transformers"] = functools.partial(timed, theirs, options.tokens)
            scores["transformers"] = perplexity(lambda x: peer(torch.tensor(x[None]).long()).logits[0].numpy(), text)
        if llama_cpp.is_installed():
            other = llama_cpp.Peer(model, tokenizer, dtype, Path(folder.name), thread_count())
            engines["llama.cpp"] = functools.partial(other.timed, len(prompt), options.tokens)
            scores["llama.cpp"] = other.perplexity(TEXT, WINDOW, WINDOWS)
        rounds = [[run() for run in engines.values()] for _ in range(options.rounds)]
        for name, runs in zip(engines, zip(*rounds)):
            report(name, runs, scores[name], f"the first {same} tokens are transformers'" * (name == "canter"))
        del generator, ours, engines


if __name__ == "__main__":
    main()
