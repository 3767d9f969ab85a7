"""Three small classifiers, each of which spells out what a built-in layer does."""

from typing import Any

import pytensor
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import MLP, Dense, cross_entropy, random_parameter


class Classifier(tk.Module):
    def loss(self, x: Any, labels: Any) -> Any:
        return cross_entropy(self(x), labels)


class Perceptron(MLP, Classifier):
    pass


class BagOfWords(Classifier):
    def __init__(self, vocabulary: int, width: int, classes: int) -> None:
        super().__init__()
        self.table = random_parameter(vocabulary, width)
        self.head = Dense(width, classes)

    def symb_forward(self, words: Any) -> Any:
        return self.head(self.table[words].mean(axis=1))


class GRU(tk.Module):
    """From (batch, steps, features) to the last state."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.from_input, self.from_state = Dense(features, 3 * hidden), Dense(hidden, 3 * hidden)

    def advance(self, projected: Any, h: Any) -> Any:
        x_reset, x_update, x_new = pt.split(projected, [self.hidden] * 3, axis=1)
        h_reset, h_update, h_new = pt.split(self.from_state(h), [self.hidden] * 3, axis=1)
        reset, update = pt.sigmoid(x_reset + h_reset), pt.sigmoid(x_update + h_update)
        return (1 - update) * pt.tanh(x_new + reset * h_new) + update * h

    def symb_forward(self, x: Any) -> Any:
        states = pytensor.scan(
            self.advance,
            sequences=self.from_input(x).swapaxes(0, 1),
            outputs_info=pt.zeros((x.shape[0], self.hidden), dtype=x.dtype),
            return_updates=False,
        )
        return states[-1]


class GRUClassifier(Classifier):
    def __init__(self, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.gru, self.head = GRU(features, hidden), Dense(hidden, classes)

    def symb_forward(self, x: Any) -> Any:
        return self.head(self.gru(x))
