"""Fine-tunes the published all-MiniLM-L6-v2 as a text classifier, through LoRA.

python scripts/examples/minilm_classifier.py reviews.csv --text review --label stars
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytensor.tensor as pt
from published import fetch
from safetensors.numpy import load_file

import toolkit as tk
from toolkit import layers, losses, optim

BATCH, LONGEST, PADDING = 16, 256, 0

# From the names in a block of BERT to those in a TransformerEncoderLayer.
PARTS = {
    "attention.output.dense": "self_attn.out_proj",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "linear1",
    "output.dense": "linear2",
    "output.LayerNorm": "norm2",
}


class Encoder(tk.Module):
    """BERT, from ``(batch, time)`` tokens to the mean of each text's last states."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        self.words = layers.Embedding(config["vocab_size"], width, weight_init=0)
        self.positions = tk.Parameter(np.zeros((config["max_position_embeddings"], width)))
        self.norm = layers.LayerNorm(width, eps)
        sizes = width, config["num_attention_heads"], config["intermediate_size"]
        block = layers.TransformerEncoderLayer(*sizes, 0.1, "gelu", eps)
        self.body = layers.TransformerEncoder(block, config["num_hidden_layers"])

    def symb_forward(self, tokens: Any) -> Any:
        is_padding = pt.eq(tokens, PADDING)
        x = self.norm(self.words(tokens) + self.positions[: tokens.shape[1]])
        x, counts = self.body(x, src_key_padding_mask=is_padding), ~is_padding[..., None]
        return (x * counts).sum(axis=1) / counts.sum(axis=1)


def load(source: str) -> Encoder:
    config = json.loads(Path(fetch(source, "config.json")).read_text())
    saved = load_file(fetch(source, "model.safetensors"))
    words, positions, kinds = (
        saved[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
    )
    state = {"words.weight": words, "positions": positions + kinds[0]}  # all texts are of kind 0
    for end in ("weight", "bias"):
        state[f"norm.{end}"] = saved[f"embeddings.LayerNorm.{end}"]
        for i in range(config["num_hidden_layers"]):
            old, new = f"encoder.layer.{i}", f"body.layers.{i}"
            state |= {f"{new}.{b}.{end}": saved[f"{old}.{a}.{end}"] for a, b in PARTS.items()}
            thirds = [saved[f"{old}.attention.self.{x}.{end}"] for x in ("query", "key", "value")]
            state[f"{new}.self_attn.in_proj_{end}"] = np.concatenate(thirds)
    encoder = Encoder(config)
    encoder.load_state_dict(state)
    return encoder


def load_tokenizer(source: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(fetch(source, "tokenizer.json"))
    tokenizer.enable_truncation(LONGEST)
    tokenizer.enable_padding(pad_id=PADDING)  # to the longest text of each batch
    return tokenizer


def batches(tokenizer: Any, texts: np.ndarray, labels: np.ndarray) -> list[tuple[Any, Any]]:
    parts = [slice(start, start + BATCH) for start in range(0, len(texts), BATCH)]
    encoded = (tokenizer.encode_batch(list(texts[part])) for part in parts)
    return [
        (np.array([x.ids for x in xs]), labels[p]) for xs, p in zip(encoded, parts, strict=True)
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Learns to classify the texts in a CSV file.")
    parser.add_argument("table", type=Path)
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument("--label", default="label", help="the column of classes")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save", type=Path, help="a file for the merged weights")
    options = parser.parse_args(argv)
    try:
        table = tk.data.read_table(options.table, text=[options.text, options.label])
        columns = [tk.data.column(table, name).name for name in (options.text, options.label)]
        tokenizer, encoder = load_tokenizer(options.model), load(options.model)
    except ImportError as error:
        parser.error(f"{error}; run `pip install '.[pretrained,tables]'`")
    except (OSError, ValueError) as error:
        parser.error(str(error))
    texts, names = table[columns].dropna().astype(str).to_numpy().T
    classes, labels = np.unique(names, return_inverse=True)
    if len(classes) < 2 or len(texts) < 10:
        parser.error("the table needs two classes and ten rows, or more")
    held_out, rest = np.split(np.random.default_rng(0).permutation(len(texts)), [len(texts) // 5])
    test, train = (batches(tokenizer, texts[rows], labels[rows]) for rows in (held_out, rest))

    tk.seed(0)
    model = layers.Sequential(
        {"encoder": encoder.freeze(), "head": layers.LazyLinear(len(classes))}
    )
    layers.LoRA.wrap_all(model, "*.linear1", "*.linear2", rank=8, alpha=16)
    rate = optim.schedules.polynomial(2e-3, options.epochs * len(train))
    step = tk.TrainStep(model, losses.CrossEntropy(), optim.AdamW(rate))
    tk.fit(step, train, epochs=options.epochs)

    layers.LoRA.merge_all(model)
    print(f"held-out accuracy: {tk.evaluate(model, test, metrics=['accuracy'])['accuracy']:.1%}")
    if options.save:
        tk.save(options.save, model, classes=classes.tolist())


if __name__ == "__main__":
    main()
