"""Trains a small convolutional network in a hand-written loop, or a model of your own table."""

import argparse
import math
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import image_data
import numpy as np
import table_model
from tqdm import tqdm

import toolkit as tk
from toolkit import layers, losses, optim

IMAGE_EPOCHS = {"digits": 10, "fashion-mnist": 3}
STATISTICS_BATCH = 250


def lenet(side: int) -> tk.Module:
    def block(channels_in: int, channels_out: int) -> tk.Module:
        return layers.Sequential(
            layers.Conv2d(channels_in, channels_out, 5, padding="same", bias=False),
            layers.BatchNorm(channels_out),
            layers.ReLU(),
            layers.MaxPool2d(2),
        )

    return layers.Sequential(
        block(1, 32),
        block(32, 64),
        layers.Flatten(),
        layers.Linear(64 * (side // 4) ** 2, 100),
        layers.BatchNorm(100),
        layers.ReLU(),
        layers.Dropout(0.5),
        layers.Linear(100, 10),
    )


def train(model: tk.Module, x: np.ndarray, y: np.ndarray, options: argparse.Namespace) -> None:
    loss, opt = losses.CrossEntropy(), optim.Adam(options.lr)
    shuffler = np.random.default_rng(options.seed)
    starts = range(0, len(x) - 1, options.batch_size)  # BatchNorm cannot train on a last lone row
    model.train()
    for epoch in range(options.epochs):
        order, total = shuffler.permutation(len(x)), 0.0
        interval = 0.1 if sys.stderr.isatty() else 10
        bar = tqdm(starts, f"epoch {epoch + 1}/{options.epochs}", unit="step", mininterval=interval)
        for step, start in enumerate(bar):
            progress = (epoch + step / len(starts)) / options.epochs
            opt.lr = options.lr * (1 + math.cos(math.pi * progress)) / 2
            rows = order[start : start + options.batch_size]
            model.zero_grad_parameters()
            total += float(model.accumulate_gradients(x[rows], y[rows], loss))
            opt.update_parameters(model)
            bar.set_postfix(loss=f"{total / (step + 1):.4f}", refresh=False)
    for start in range(0, len(x), STATISTICS_BATCH):
        model.accumulate_statistics(x[start : start + STATISTICS_BATCH])


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/run", description=__doc__)
    add = parser.add_argument
    add("--data", default="digits", help="digits (default), fashion-mnist, or a CSV or .xlsx file")
    add("--epochs", type=int, help="default: 10 for digits, 3 for Fashion-MNIST, 200 for a table")
    add("--batch-size", type=int, default=64, help="default: 64")
    add("--lr", type=float, default=2e-3, help="Adam's rate; for images, before its decay (2e-3)")
    add(
        "--backend", choices=["numba", "c", "python", "jax"], default="numba", help="default: numba"
    )
    add("--bfloat16", action="store_true", help="round the operands of large products")
    add("--seed", type=int, default=0, help="default: 0")
    add = parser.add_argument_group("Fashion-MNIST").add_argument
    add("--data-dir", type=Path, help="the folder with its four IDX files")
    add("--download", action="store_true", help="fetch it if it is missing")
    table_model.add_options(parser.add_argument_group("tables"))
    options = parser.parse_args(argv)
    if options.epochs is None:
        options.epochs = IMAGE_EPOCHS.get(options.data, 200)
    if (
        min(options.epochs - 1, options.batch_size - 2, options.seed) < 0
        or not 0 < options.lr < math.inf
    ):
        parser.error("need --epochs >= 1, --batch-size >= 2, --seed >= 0 and --lr > 0")
    if options.data != "fashion-mnist" and (options.data_dir or options.download):
        parser.error("--data-dir and --download go with --data fashion-mnist")
    if options.no_header and options.header is not None:
        parser.error("give either --header or --no-header")
    if options.predict and (options.target or options.data != "digits"):
        parser.error("--predict takes the new rows itself, without --data and --target")
    if (options.data in IMAGE_EPOCHS) == bool(options.target):
        parser.error("a table needs both --data FILE and --target COLUMN")
    return options


def main(argv: Sequence[str] | None = None) -> None:
    options = parse(argv)
    tk.set_backend(options.backend)
    tk.set_matmul_precision("bfloat16" if options.bfloat16 else "float32")
    tk.seed(options.seed)
    if options.predict or options.target:
        table_model.main(options)
    else:
        classify_images(options)


def classify_images(options: argparse.Namespace) -> None:
    try:
        if options.data == "digits":
            splits = image_data.digits()
        else:
            splits = image_data.fashion_mnist(options.data_dir, options.download)
    except image_data.DataError as error:
        sys.exit(f"error: {error}")
    (x, y), (x_test, y_test) = splits
    mean, deviation = float(x.mean()), float(x.std(dtype=np.float32))
    x, x_test = ((images.astype(np.float32) - mean) / deviation for images in (x, x_test))

    model = lenet(side=x.shape[-1])
    print(
        f"{options.data}: {len(x)} training and {len(x_test)} test images; "
        f"{options.backend} backend, {tk.get_num_threads()} threads",
        flush=True,
    )
    start = time.perf_counter()
    train(model, x, y, options)
    print(f"trained in {time.perf_counter() - start:.1f} s, compiling included")
    accuracy = tk.evaluate(model, x_test, y_test, metrics="accuracy")["accuracy"]
    print(f"test accuracy: {accuracy:.2%}")


if __name__ == "__main__":
    main()
