"""llama.cpp as a peer for `chat.py`. It needs llama.cpp's programs on the PATH, and the `gguf` package."""

import json
import re
import shutil
import subprocess

import numpy as np

FORMATS = {"float32": "F32", "int8": "Q8_0", "int4": "Q4_0"}
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def is_installed():
    return shutil.which("llama-bench") is not None


def _run(program, *arguments):
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=True)


def _tensors(model):
    state = {name.removesuffix(".weight"): np.asarray(x) for name, x in model.state_dict().items()}
    yield "token_embd", state["embed_tokens"]
    yield "output_norm", state["norm"]
    half = model.layers[0].self_attn.head_width // 2
    for number in range(len(model.layers)):
        for ours, theirs in LAYER_NAMES.items():
            x = state[f"layers.{number}.{ours}"]
            if theirs in ("attn_q", "attn_k"):  # it turns neighbouring features together, not the two halves of a head
                x = x.reshape(-1, 2, half, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
            yield f"blk.{number}.{theirs}", x


def _write_gguf(model, tokenizer, path):
    import gguf

    writer, layer = gguf.GGUFWriter(path, "llama"), model.layers[0]
    attention, (inner, width) = layer.self_attn, layer.mlp.up_proj.weight.shape
    writer.add_block_count(len(model.layers))
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(width // attention.head_width)
    writer.add_head_count_kv(attention.k_proj.weight.shape[0] // attention.head_width)
    writer.add_rope_freq_base(attention.theta)
    writer.add_layer_norm_rms_eps(model.norm.eps)
    described = json.loads(tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(described["vocab"], key=described["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in described["merges"]])
    writer.add_add_bos_token(False)
    for name, x in _tensors(model):
        writer.add_tensor(f"{name}.weight", x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Peer:
    """The model in the format that is nearest to one of canter's types, made by llama.cpp's own quantizer."""

    def __init__(self, model, tokenizer, dtype, folder, threads):
        original, self.path, self.threads = folder / "F32.gguf", folder / f"{FORMATS[dtype]}.gguf", threads
        if not original.exists():
            _write_gguf(model, tokenizer, original)
        if not self.path.exists():
            _run("llama-quantize", original, self.path, FORMATS[dtype])

    def _bench(self, *arguments):
        output = _run("llama-bench", "-m", self.path, "-t", self.threads, "-r", 1, "-o", "json", *arguments).stdout
        return json.loads(output)[0]["avg_ns"] / 1e9

    def timed(self, prompt_length, count):
        """The seconds to read a prompt, and the tokens a second after it."""
        return self._bench("-p", prompt_length, "-n", 0), count / self._bench("-p", 0, "-n", count, "-d", prompt_length)

    def perplexity(self, text, window, windows):
        (path := self.path.with_suffix(".txt")).write_text(text)
        options = "-c", window, "-b", window, "--chunks", windows, "-t", self.threads, "--no-escape"
        result = _run("llama-perplexity", "-m", self.path, "-f", path, *options)
        return float(re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[1])
