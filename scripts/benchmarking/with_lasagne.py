"""The network of Lasagne's MNIST example: in the real "lasagne", or in the toolkit's "layers".

Of the case it takes the batches, and whether there is dropout.
"""

import os
from importlib import import_module
from typing import Any

import numpy as np

import toolkit as tk
from benchmarking.case import CLASSES, Arrays, Case, Contestant, Predictor
from toolkit import compat, layers, losses, optim

FILTERS, SIZE, HIDDEN, FEATURES = 32, 5, 256, 512
RATE, MOMENTUM = 0.01, 0.9


class InLayers(Contestant):
    def __init__(self, case: Case, variant: str) -> None:
        self.dropout = 0.5 * (("dropout", 0.5) in case.sizes)
        blocks = [
            (layers.Conv2d(before, FILTERS, SIZE), layers.ReLU(), layers.MaxPool2d(2))
            for before in (1, FILTERS)
        ]
        self.model = layers.Sequential(
            *(*blocks[0], *blocks[1], layers.Flatten(), layers.Dropout(self.dropout)),
            *(layers.Linear(FEATURES, HIDDEN), layers.ReLU(), layers.Dropout(self.dropout)),
            layers.Linear(HIDDEN, CLASSES),
        )
        for name, p in self.model.named_parameters():
            p.set_value(case.fill(name, p.get_value()))
        opt = optim.SGD(RATE, momentum=MOMENTUM, nesterov=True)
        self.step = tk.TrainStep(self.model, losses.CrossEntropy(), opt)

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        x, y = batch
        loss = self.model.accumulate_gradients(x, y, losses.CrossEntropy())
        return float(loss), {name: p.grad.get_value() for name, p in self.model.named_parameters()}

    def predictor(self) -> Predictor:
        return self.model.eval().forward


def _turned(array: np.ndarray) -> np.ndarray:
    """Between the two layouts: Lasagne flips filters, and has a dense layer's inputs first."""
    return np.ascontiguousarray(array[..., ::-1, ::-1] if array.ndim == 4 else array.T)


class InLasagne(InLayers):
    def __init__(self, case: Case, variant: str) -> None:
        super().__init__(case, variant)
        os.environ["THEANO_FLAGS"] = "floatX=float32"
        compat.install()
        self.theano, self.lasagne = import_module("theano"), import_module("lasagne")
        self.inputs = self.theano.tensor.tensor4(), self.theano.tensor.lvector()
        old, softmax = self.lasagne.layers, self.lasagne.nonlinearities.softmax
        net = old.InputLayer((None, 1, 28, 28), self.inputs[0])
        for _ in range(2):
            net = old.MaxPool2DLayer(old.Conv2DLayer(net, FILTERS, SIZE), 2)
        net = old.DenseLayer(old.dropout(net, self.dropout), HIDDEN)
        self.net = old.DenseLayer(old.dropout(net, self.dropout), CLASSES, nonlinearity=softmax)
        self.named = dict(zip(self.model.state_dict(), old.get_all_params(self.net), strict=True))
        old.set_all_param_values(self.net, [*map(_turned, self.model.state_dict().values())])
        surprise = self.lasagne.objectives.categorical_crossentropy
        self.loss = surprise(old.get_output(self.net), self.inputs[1]).mean()
        self.step = self._first_step

    def _first_step(self, *batch: np.ndarray) -> Any:
        """It differentiates and compiles, as the first call of a `TrainStep` does."""
        weights = [*self.named.values()]
        updates = self.lasagne.updates.nesterov_momentum(self.loss, weights, RATE, MOMENTUM)
        self.step = self.theano.function(self.inputs, self.loss, updates=updates)
        return self.step(*batch)

    def gradients(self, *batch: np.ndarray) -> tuple[float, Arrays]:
        outputs = [self.loss, *self.theano.grad(self.loss, [*self.named.values()])]
        loss, *grads = self.theano.function(self.inputs, outputs)(*batch)
        return float(loss), dict(zip(self.named, map(_turned, grads), strict=True))


def Entry(case: Case, variant: str) -> Contestant:  # noqa: N802
    return (InLasagne if variant == "lasagne" else InLayers)(case, variant)
