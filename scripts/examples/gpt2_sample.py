"""Continues a text with the published distilgpt2, one token at a time, with a key/value cache.

python scripts/examples/gpt2_sample.py "Once upon a time"
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from published import fetch
from safetensors.numpy import load_file

import toolkit as tk
from toolkit import functional, layers

# From the names in a block of GPT-2 to those in a TransformerEncoderLayer.
PARTS = {
    "ln_1.": "norm1.",
    "attn.c_attn.": "self_attn.in_proj_",
    "attn.c_proj.": "self_attn.out_proj.",
    "ln_2.": "norm2.",
    "mlp.c_fc.": "linear1.",
    "mlp.c_proj.": "linear2.",
}


class GPT2(tk.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, eps = config["n_embd"], config["layer_norm_epsilon"]
        self.wte = layers.Embedding(config["vocab_size"], width, weight_init=0)
        self.wpe = layers.Embedding(config["n_positions"], width, weight_init=0)
        block = layers.TransformerEncoderLayer(
            width, config["n_head"], 4 * width, 0.1, layers.GELU("tanh"), eps, norm_first=True
        )
        self.body = layers.TransformerEncoder(
            block, config["n_layer"], layers.LayerNorm(width, eps)
        )

    def symb_forward(self, tokens: Any, positions: Any, cache: Any = None) -> tuple[Any, Any]:
        """The logits of the next token, and the cache for the next call."""
        x = self.wte(tokens) + self.wpe(positions)
        x, cache = self.body(x, is_causal=True, cache=cache, use_cache=True)
        return functional.linear(x[:, -1], self.wte.weight), cache


def load(source: str) -> GPT2:
    config = json.loads(Path(fetch(source, "config.json")).read_text())
    saved = load_file(fetch(source, "model.safetensors"))
    saved = {name.removeprefix("transformer."): value for name, value in saved.items()}
    state = {name: saved[name] for name in ("wte.weight", "wpe.weight")}
    for end in ("weight", "bias"):
        state[f"body.norm.{end}"] = saved[f"ln_f.{end}"]
        for i in range(config["n_layer"]):
            for theirs, ours in PARTS.items():  # GPT-2 stores its matrices as (in, out)
                state[f"body.layers.{i}.{ours}{end}"] = saved[f"h.{i}.{theirs}{end}"].T
    model = GPT2(config).eval()
    model.load_state_dict(state)
    return model


def generate(
    model: GPT2, prompt: Sequence[int], temperature: float, top_k: int, rng: np.random.Generator
) -> Iterator[int]:
    """Tokens, until the model's positions are used up."""
    new, seen, cache = list(prompt), 0, None
    while seen + len(new) <= model.wpe.num_embeddings:
        logits, cache = model.forward([new], np.arange(seen, seen + len(new)), cache)
        best = np.argpartition(logits[0], -top_k)[-top_k:]
        chosen = best[np.argmax(logits[0, best] + temperature * rng.gumbel(size=top_k))]
        new, seen = [chosen], seen + len(new)
        yield int(chosen)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Continues a text with GPT-2.")
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add (50)")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int)
    options = parser.parse_args(argv)
    try:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(fetch(options.model, "tokenizer.json"))
        model = load(options.model)
    except ImportError as error:
        parser.error(f"{error}; run `pip install '.[pretrained]'`")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    tokens = tokenizer.encode(options.prompt).ids
    if not 0 < len(tokens) <= model.wpe.num_embeddings:
        parser.error(f"the prompt needs 1 to {model.wpe.num_embeddings} tokens")
    stream = generate(model, tokens, options.temperature, 40, np.random.default_rng(options.seed))
    tokens += [token for _, token in zip(range(options.tokens), stream, strict=False)]
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
