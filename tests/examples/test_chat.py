import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import canter as ct

chat = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "examples" / "chat.py"))

TINY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 64,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
}


def first(count, tokens):
    return list(itertools.islice(tokens, count))


def test_cached_decoding_equals_one_whole_pass_with_two_compiles_and_no_new_cache(monkeypatch):
    model, rng = chat.Llama(TINY), np.random.default_rng(0)
    model.load_state_dict({name: rng.normal(size=x.shape) for name, x in model.state_dict().items()})
    compiles, compile = [], ct.backends.compile
    monkeypatch.setattr(ct.backends, "compile", lambda *args: compiles.append(args) or compile(*args))
    generator = chat.Generator(model, capacity=24)
    opening = [5, 9, 2]
    answer = first(6, generator.generate(opening))
    addresses = [np.asarray(x).ctypes.data for x in ct.tree.leaves(generator.cache)]
    follow_up = [answer[-1], 7, 7, 1, 30]
    second = list(generator.generate(follow_up))
    assert (len(compiles), generator.past) == (2, 24)
    assert [np.asarray(x).ctypes.data for x in ct.tree.leaves(generator.cache)] == addresses
    whole = np.array(opening + answer[:-1] + follow_up + second[:-1], np.int32)
    expected = model.logits(model(whole, model.empty_cache(24), 0)[0]).argmax(-1).tolist()
    assert (answer, second) == (expected[2:8], expected[12:]) and len(set(second)) > 3


@pytest.mark.models
def test_greedy_tokens_are_those_of_transformers():
    transformers = pytest.importorskip("transformers")
    model, tokenizer = chat.load()
    generator = chat.Generator(model, capacity=256)
    peer = transformers.AutoModelForCausalLM.from_pretrained(chat.MODEL, dtype="float32")
    template = transformers.AutoTokenizer.from_pretrained(chat.MODEL)
    for question in "Why is the sky blue?", "Write a Python function that reverses a list, and explain it.":
        given = template.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_tensors="pt"
        )
        tokens = tokenizer.encode(chat.prompt(question)).ids
        assert tokens == given["input_ids"][0].tolist()
        expected = peer.generate(**given, do_sample=False, max_new_tokens=48)[0, len(tokens) :].tolist()
        generator.past = 0
        assert first(len(expected), generator.generate(tokens)) == expected
