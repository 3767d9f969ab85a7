"""A small transformer that learns to predict the next character of a text file, then writes some.

python scripts/examples/char_transformer.py book.txt
"""

import argparse
import codecs
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import trange

import toolkit as tk
from toolkit import layers, losses, optim

CONTEXT, WIDTH, HEADS, DEPTH = 64, 64, 4, 2
BATCH, LEARNING_RATE, TEMPERATURE = 32, 5e-3, 0.7
HELD_OUT_SHARE = 0.1


class CharTransformer(tk.Module):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.embedding = layers.Embedding(characters, WIDTH)
        rotary = layers.RotaryPositions(WIDTH // HEADS)
        self.blocks = [
            layers.TransformerEncoderLayer(
                WIDTH, HEADS, 4 * WIDTH, 0.1, "gelu", norm_first=True, rotary=rotary
            )
            for _ in range(DEPTH)
        ]
        self.head = layers.Sequential(layers.LayerNorm(WIDTH), layers.Linear(WIDTH, characters))

    def symb_forward(self, tokens: Any) -> Any:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.head(x)


def read_text(path: Path, encoding: str | None) -> str:
    if encoding is None:
        is_utf16 = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        encoding = "utf-16" if is_utf16 else "utf-8-sig"
    return path.read_text(encoding)


def sample(model: tk.Module, start: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    tokens = list(start)
    for _ in range(count):
        logits = model.forward(np.array([tokens[-CONTEXT:]]))[0, -1]
        tokens.append(np.argmax(logits / TEMPERATURE + rng.gumbel(size=len(logits))))
    return tokens[len(start) :]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Learns a text file, character by character.")
    parser.add_argument("file", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--encoding", help="default: UTF-8, or UTF-16 if the file says so")
    options = parser.parse_args(argv)
    try:
        text = read_text(options.file, options.encoding)
    except UnicodeError as error:
        parser.error(f"{options.file}: {error}; name its --encoding, such as cp1252")
    except (OSError, LookupError) as error:
        parser.error(str(error))
    held_out = int(len(text) * HELD_OUT_SHARE)
    if held_out <= CONTEXT:
        parser.error(
            f"{options.file} is too short: it needs {(CONTEXT + 1) / HELD_OUT_SHARE:.0f} characters"
        )

    codes, tokens = np.unique([ord(character) for character in text], return_inverse=True)
    train, test = (
        np.lib.stride_tricks.sliding_window_view(part, CONTEXT + 1)
        for part in np.split(tokens, [-held_out])
    )
    tk.seed(0)
    rng = np.random.default_rng(0)
    model, loss, opt = CharTransformer(len(codes)), losses.CrossEntropy(axis=-1), optim.Adam()
    step = tk.TrainStep(model, loss, opt)
    for i in (bar := trange(options.steps, unit="step")):
        opt.lr = LEARNING_RATE * (1 + math.cos(math.pi * i / options.steps)) / 2
        windows = train[rng.integers(len(train), size=BATCH)]
        bar.set_postfix(loss=f"{step(windows[:, :-1], windows[:, 1:]):.3f}", refresh=False)

    model.eval()
    windows = test[::CONTEXT][: 8 * BATCH]
    bits = loss.forward(model.forward(windows[:, :-1]), windows[:, 1:]) / math.log(2)
    shares = np.bincount(tokens) / len(tokens)
    print(
        f"held-out bits per character: {bits:.2f} (from frequencies alone: "
        f"{-shares @ np.log2(shares):.2f})"
    )
    print("".join(chr(codes[token]) for token in sample(model, test[0, :-1], 300, rng)))


if __name__ == "__main__":
    main()
