"""Chat with SmolLM2, a Llama-style model written with `ct.nn`.

    python examples/chat.py "Why is the sky blue?" [--quantize int8]

Without a question, it holds a conversation. Prefill and decode compile once each, for every prompt and cache length.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import canter as ct
import canter.numpy as cnp
from canter import nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


def rotate(x, positions, theta):
    """Rotary embedding: each pair of features turns by its own angle for each position."""
    half = x.shape[-1] // 2
    angles = positions[:, None, None] * (theta ** (-np.arange(half) / half)).astype(np.float32)
    a, b, cos, sin = x[..., :half], x[..., half:], cnp.cos(angles), cnp.sin(angles)
    return cnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


class Attention(nn.Module):
    def __init__(self, config):
        width, self.theta = config["hidden_size"], config["rope_theta"]
        self.head_width = width // config["num_attention_heads"]
        shared = config["num_key_value_heads"] * self.head_width
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (
            nn.Linear(width, out, bias=False) for out in (width, shared, shared, width)
        )

    def __call__(self, x, cache, past):
        count = x.shape[0]
        positions = past + cnp.arange(count)
        q, k, v = (f(x).reshape(count, -1, self.head_width) for f in (self.q_proj, self.k_proj, self.v_proj))
        q, k = rotate(q, positions, self.theta), rotate(k, positions, self.theta)
        cache = [ct.lax.dynamic_update_slice_in_dim(old, new, past, 0) for old, new in zip(cache, (k, v))]
        keys, values = (ct.lax.slice_in_dim(each, 0, past + count) for each in cache)
        mixed = nn.dot_product_attention(q, keys, values, mask=cnp.arange(past + count) <= positions[:, None])
        return self.o_proj(mixed.reshape(x.shape)), cache


class FeedForward(nn.Module):
    def __init__(self, width, inner):
        self.gate_proj, self.up_proj = nn.Linear(width, inner, bias=False), nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def __call__(self, x):
        return self.down_proj(nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config):
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm, self.self_attn = nn.RMSNorm(width, eps), Attention(config)
        self.post_attention_layernorm, self.mlp = (
            nn.RMSNorm(width, eps),
            FeedForward(width, config["intermediate_size"]),
        )

    def __call__(self, x, cache, past):
        mixed, cache = self.self_attn(self.input_layernorm(x), cache, past)
        x = x + mixed
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(nn.Module):
    """Its attributes have the checkpoint's names. The embedding table is also the output layer."""

    def __init__(self, config):
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = [Layer(config) for _ in range(config["num_hidden_layers"])]
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])

    def empty_cache(self, capacity):
        attention = self.layers[0].self_attn
        shape = capacity, attention.k_proj.weight.shape[0] // attention.head_width, attention.head_width
        return [[cnp.zeros(shape), cnp.zeros(shape)] for _ in self.layers]

    def __call__(self, tokens, cache, past):
        """The features of tokens that follow the `past` ones in the cache, and the cache with them added."""
        x, updated = self.embed_tokens(tokens), []
        for layer, own in zip(self.layers, cache):
            x, own = layer(x, own, past)
            updated.append(own)
        return self.norm(x), updated

    def logits(self, features):
        return features @ self.embed_tokens.weight.T


def load(name=MODEL):
    """The model and its tokenizer, from a folder or from the Hugging Face hub."""
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    with nn.uninitialized():
        model = Llama(json.loads((folder / "config.json").read_text()))
    nn.Sequential({"model": model}).load_state_dict(folder / "model.safetensors")  # its names start with "model."
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return model, tokenizer


def next_token(model, tokens, cache, past):
    features, cache = model(tokens, cache, past)
    return cnp.argmax(model.logits(features[-1:]), -1), cache


def quantized(f, dtype):
    """The table keeps 8 bits, since as the output layer it suffers most from having 4."""
    return ct.quantize_weights(ct.quantize_weights(f, "int8", names=["model.embed_tokens.weight"]), dtype)


class Generator:
    """Greedy decoding. The cache holds the whole conversation, and each call writes into it in place."""

    def __init__(self, model, capacity=2048, quantize=None):
        self.capacity, self.cache, self.past = capacity, model.empty_cache(capacity), 0
        cache = ct.tree.map(lambda x: ct.InputInfo(x.shape, x.dtype), self.cache)
        past = ct.DimensionInputInfo((0, capacity // 16, capacity - 1))

        def compiled(length):
            f = ct.trace(next_token, args=[model, ct.InputInfo((length,), ct.int32), cache, past])
            return (quantized(f, quantize) if quantize else f).with_donation("cache").compile()

        self.prefill, self.decode = compiled((1, min(64, capacity), capacity)), compiled(1)

    def generate(self, tokens):
        """Yields what follows these tokens, until the cache is full. The last one yielded is not yet in the cache."""
        step, tokens = self.prefill, np.array(tokens, np.int32)
        while (end := self.past + len(tokens)) <= self.capacity:
            tokens, self.cache = step(tokens, self.cache, self.past)
            step, self.past = self.decode, end
            yield tokens.item()


def prompt(question, is_first=True):
    """The model's chat format. A later turn first closes the answer before it."""
    before = f"<|im_start|>system\n{SYSTEM}" if is_first else ""
    return f"{before}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?")
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    parser.add_argument("--quantize", choices=["int8", "int4"])
    options = parser.parse_args()
    model, tokenizer = load(options.model)
    generator, end = Generator(model, quantize=options.quantize), tokenizer.encode("<|im_end|>").ids[0]
    if not options.question:
        print("Type a question, or end the input to stop.", file=sys.stderr)
    for question in [options.question] if options.question else sys.stdin:
        pending = []
        for token in generator.generate(tokenizer.encode(prompt(question.strip(), generator.past == 0)).ids):
            if token == end:
                break
            pending.append(token)
            if not (text := tokenizer.decode(pending)).endswith("\N{REPLACEMENT CHARACTER}"):  # part of a character
                print(text, end="", flush=True)
                pending = []
        else:
            sys.exit(f"\nThe conversation does not fit the cache of {generator.capacity} tokens.")
        print()


if __name__ == "__main__":
    main()
