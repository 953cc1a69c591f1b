"""Embed sentences with the ONNX MiniLM, compiled once for every length, and print the nearest pairs.

python examples/embed_sentences.py ["a sentence" "another" ...]
"""

import argparse
import itertools
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import canter as ct

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "It is pouring.",
    "Take an umbrella, because heavy rain is expected all afternoon.",
    "How do I reset my password?",
    "I forgot my login details and have been locked out of my account since Monday.",
    "The cat is asleep on the sofa.",
    "A kitten curled up on the couch and dozed off.",
    "A compiler turns source code into machine code.",
    "Before a program can run, its text has to be translated into instructions that the processor understands.",
    "Knead the dough, let it rise for an hour, and bake it in a hot oven until the crust is golden.",
    "This is a simple recipe for bread.",
]


def embed(model, tokenizer, sentence):
    """The sentence's vector of length 1, its number of tokens, and the seconds that the model took."""
    [encoding] = tokenizer.encode_batch([sentence])
    ids = np.array([encoding.ids])[:, np.array(encoding.attention_mask, bool)]  # without the tokenizer's padding
    start = time.perf_counter()
    outputs = model(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    seconds = time.perf_counter() - start
    vector = np.asarray(outputs["last_hidden_state"])[0].mean(0)
    return vector / np.linalg.norm(vector), ids.size, seconds


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = parser.parse_args(argv).sentences
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))

    start = time.perf_counter()
    model = ct.load(path).compile()
    print(f"Loaded and compiled {REPOSITORY} once, for every shape, in {time.perf_counter() - start:.2f} s.\n")

    print("tokens  run time  sentence")
    vectors = []
    for sentence in sentences:
        vector, tokens, seconds = embed(model, tokenizer, sentence)
        vectors.append(vector)
        print(f"{tokens:6} {seconds * 1000:6.1f} ms  {sentence}")

    pairs = [(vectors[i] @ vectors[j], i, j) for i, j in itertools.combinations(range(len(sentences)), 2)]
    nearest = sorted(pairs, reverse=True)[: len(sentences) // 2]
    print("\nNearest pairs, by cosine similarity:")
    for similarity, i, j in nearest:
        print(f"{similarity:6.2f}  {sentences[i]}\n        {sentences[j]}")
    return [(i, j) for _, i, j in nearest]


if __name__ == "__main__":
    main()
