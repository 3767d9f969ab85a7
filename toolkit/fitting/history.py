"""What `fit` returns."""

import math
from collections.abc import Mapping
from typing import Any

from toolkit.support import extras
from toolkit.support.files import PathLike

VALIDATION = "val_"  # the prefix of what is measured on the validation data


class History(dict[str, list[float]]):
    """What `fit` returns: a dict from the loss and each metric to a list of its values by epoch.

    The keys are such as ``"loss"`` and ``"accuracy"`` and, for the validation data, ``"val_loss"``
    and ``"val_accuracy"``. ``pandas.DataFrame(history)`` makes a table of it.

    Attributes
    ----------
    best_epoch : int or None
        With early stopping, the index of the epoch whose weights were kept.
    """

    best_epoch: int | None = None

    @property
    def epochs(self) -> int:
        """The number of epochs that it records."""
        return max(map(len, self.values()), default=0)

    def append(self, logs: Mapping[str, float]) -> None:
        """Records one more epoch. A value that is missing from an epoch becomes NaN."""
        before = self.epochs
        for name in dict.fromkeys([*self, *logs]):
            self.setdefault(name, [math.nan] * before).append(float(logs.get(name, math.nan)))

    def plot(self, path: PathLike | None = None) -> Any:
        """Draws the learning curves with Matplotlib, and returns the figure.

        With a `path` the figure is saved there. Otherwise it is left open in pyplot.
        """
        names = list(dict.fromkeys(name.removeprefix(VALIDATION) for name in self))
        if not names:
            raise ValueError("there is no epoch to plot")
        module = extras.need("matplotlib.figure" if path else "matplotlib.pyplot", "plots")
        make = module.Figure if path else module.figure
        figure = make(figsize=(4.5 * len(names), 3.5), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            for label, key in (("training", name), ("validation", VALIDATION + name)):
                if key in self:
                    axes.plot(range(1, self.epochs + 1), self[key], ".-", label=label)
            if self.best_epoch is not None:
                axes.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="kept")
            axes.set(xlabel="epoch", ylabel=name)
            axes.locator_params("x", integer=True)
            axes.legend()
        if path:
            figure.savefig(path)
        return figure
