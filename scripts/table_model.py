"""The part of train.py that learns a column of a table from the others, and predicts it."""

import argparse
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import toolkit as tk
from toolkit import data, layers, losses, optim
from toolkit.data.layout import spans

WIDTH, DROPOUT = 128, 0.1
HELD_OUT, PATIENCE = 0.2, 20
FEWEST_ROWS = 10
MOST_NUMBERED_CLASSES = 10  # a target with more different whole numbers is a quantity

CHECKPOINT, CURVE, PREDICTIONS = "model.safetensors", "learning-curve.png", "predictions.csv"


def add_options(group: Any) -> None:
    add = group.add_argument
    add("--target", metavar="COLUMN", help="what to predict from the other columns")
    add("--task", choices=["classify", "regress"], help="default: by the target's values")
    add("--ignore", nargs="+", default=[], metavar="COLUMN", help="such as identifiers")
    add("--text", nargs="+", default=[], metavar="COLUMN", help="categories that look like numbers")
    add("--missing", choices=["drop", "fill"], help="rows with missing cells; default: an error")
    add("--na", nargs="*", metavar="TEXT", help="what means missing, in place of NA, null...")
    add("--out", type=Path, default=Path("trained"), help="the folder for the results (trained)")
    add("--predict", type=Path, metavar="FILE", help="new rows, for the model in --out")
    add("--sep", help="the separator; like the next four, found from the file by default")
    add("--decimal", choices=[".", ","])
    add("--encoding")
    add("--header", type=int, metavar="LINE", help="the line with the columns' names")
    add("--sheet")
    add("--no-header", action="store_true", help="no line has names; use column1, column2...")


def read(path: Path, options: argparse.Namespace, text: list[str]) -> Any:
    layout = {
        name: vars(options)[name] for name in ("sep", "decimal", "encoding", "header", "sheet")
    }
    layout |= {} if options.na is None else {"missing": options.na}
    layout |= {"header": False} if options.no_header else {}
    return data.read_table(path, text=text, **layout)


class Predictor(tk.Module):
    """Scores for the classes or, if there are none, a number in the target's own units."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.inputs = data.Standardize(features)
        self.body = layers.Sequential(
            *(layers.Linear(features, WIDTH), layers.ReLU(), layers.Dropout(DROPOUT)),
            *(layers.Linear(WIDTH, WIDTH), layers.ReLU(), layers.Linear(WIDTH, classes or 1)),
        )
        self.units = None if classes else data.Standardize(1)

    def symb_forward(self, x: Any) -> Any:
        y = self.body(self.inputs(x))
        return y if self.units is None else self.units.inverse(y)


def whole_rows(table: Any, names: list[str]) -> Any:
    """The rows that miss none of these columns."""
    kept = table.dropna(subset=names)
    if len(lines := table.index.difference(kept.index)):
        print(f"left out {len(lines)} rows with missing cells (see --na): {spans(lines)}")
    return kept


def without_missing(table: Any, target: str, policy: str | None) -> Any:
    if empty := [name for name, cells in table.items() if cells.isna().all()]:
        raise ValueError(f"column {empty[0]!r} is empty; leave it out with --ignore")
    if not policy:
        is_missing = table.isna()
        if count := is_missing.to_numpy().sum():
            line = is_missing.any(axis=1).idxmax()
            raise ValueError(
                f"line {line}, column {is_missing.loc[line].idxmax()!r} is missing ({count} such "
                "cells in all); pass --missing drop or --missing fill"
            )
    kept = whole_rows(table, [target] if policy == "fill" else list(table))
    if len(kept) < FEWEST_ROWS:
        raise ValueError(f"expected at least {FEWEST_ROWS} whole rows, got {len(kept)}")
    return kept


def labels_for(target: Any, task: str | None) -> data.Labels:
    """The target's classes: none, for a quantity."""
    is_text, count = target.dtype.kind not in "fi", target.nunique()
    if count < 2:
        raise ValueError(f"column {target.name!r} has only one value, so there is nothing to learn")
    words = data.Labels().fit(target) if is_text else None  # which names a word among numbers
    if is_text and task == "regress":
        raise ValueError(f"column {target.name!r} holds text, so it cannot be regressed")
    is_numbered = not is_text and count <= MOST_NUMBERED_CLASSES and not (target % 1).any()
    if task == "regress" or not (task or is_text or is_numbered):
        return data.Labels()
    if 2 * count > len(target):
        raise ValueError(f"column {target.name!r} has {count} classes in only {len(target)} rows")
    return words or data.Labels().fit(target if (target % 1).any() else target.astype(int))


def train(options: argparse.Namespace) -> None:
    table = read(Path(options.data), options, options.text + options.ignore)
    name = data.column(table, options.target).name
    ignored = {data.column(table, other).name for other in options.ignore + options.text}
    ignored -= {name, *(data.column(table, other).name for other in options.text)}
    table = without_missing(table.drop(columns=ignored), name, options.missing)
    encoder = data.Encoder(fill=options.missing == "fill").fit(table.drop(columns=name))
    labels = labels_for(table[name], options.task)
    x, classes = encoder.encode(table), len(labels.classes)
    y = labels.encode(table[name]) if classes else table[[name]].to_numpy(float)
    training, validation = data.split(x, y, fraction=HELD_OUT, stratify=y.ravel())
    categories = [key for key, known in encoder.columns.items() if isinstance(known, list)]
    print(f"{len(x)} rows, {len(encoder.columns)} columns; as categories: {categories or 'none'}")
    print(f"classifying {name!r} into {classes} classes" if classes else f"regressing {name!r}")

    model = Predictor(x.shape[1], classes)
    model.inputs.fit(training[0])
    loss: Any = losses.CrossEntropy()
    if units := model.units:
        units.fit(training[1])
        loss = lambda output, target: (units(output) - units(target)) ** 2  # noqa: E731
    metric = "accuracy" if classes else "mae"
    history = tk.fit(
        model,
        *training,
        loss=loss,
        optimizer=optim.AdamW(options.lr),
        epochs=options.epochs,
        batch_size=options.batch_size,
        validation=validation,
        metrics=metric,
        patience=PATIENCE,
    )
    parts = {"network": model, "columns": encoder, "labels": labels}
    tk.save(options.out / CHECKPOINT, parts, target=name, features=x.shape[1], classes=classes)
    history.plot(options.out / CURVE)
    score = history[f"val_{metric}"][history.best_epoch or 0]
    shown = f"accuracy: {score:.2%}" if classes else f"mean absolute error: {score:.4g}"
    print(f"validation {shown}, on the {len(validation[1])} rows that chose the epoch")
    print(f"wrote {options.out / CHECKPOINT} and {options.out / CURVE}")


def predict(options: argparse.Namespace) -> None:
    path, encoder, labels = options.out / CHECKPOINT, data.Encoder(), data.Labels()
    if not path.exists():
        raise ValueError(f"there is no {path}; train first, or give its folder with --out")
    facts = tk.load(path, {"columns": encoder, "labels": labels})
    model = Predictor(facts["features"], facts["classes"])
    tk.load(path, {"network": model})
    encoder.fill |= options.missing == "fill"
    categories = [key for key, known in encoder.columns.items() if isinstance(known, list)]
    table = read(options.predict, options, categories + options.text + options.ignore)
    if options.missing == "drop":
        table = whole_rows(table, [data.column(table, key).name for key in encoder.columns])
    outputs = tk.predict(model, encoder.encode(table))
    results: dict[str, Any] = {"line": table.index}
    name = f"predicted {facts['target']}"
    if labels.classes:
        results[name] = labels.decode(outputs.argmax(axis=1))
        results["probability"] = layers.Softmax(-1).forward(outputs).max(axis=1).round(4)
    else:
        results[name] = np.ravel(outputs)
    data.write_csv(options.out / PREDICTIONS, results)
    print(f"wrote {len(table)} predictions to {options.out / PREDICTIONS}")


def with_flags(message: object) -> str:
    """A message of `read_table`, with its header option as the command line spells it."""
    return re.sub(
        r"header=(?=\d)", "--header ", str(message).replace("header=False", "--no-header")
    )


def main(options: argparse.Namespace) -> None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"warning: {with_flags(message)}", file=sys.stderr
        )
        try:
            (predict if options.predict else train)(options)
        except (ValueError, OSError, LookupError, FloatingPointError) as error:
            hint = " (see --help for the options on tables)" * isinstance(error, ValueError)
            sys.exit(f"error: {with_flags(error)}{hint}")
