"""Every layer and loss against PyTorch and finite differences. A new one needs a row in CASES."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor
import pytest
from support import assert_close, gradients, inner_product, normal

import toolkit as tk
from toolkit import layers, losses


class Case(NamedTuple):
    ours: Callable
    theirs: Callable  # given torch.nn
    inputs: tuple  # a shape for each input to differentiate; anything else is passed as it is


def same(name, *args, inputs, torch_name=None, **named):
    """A case that PyTorch builds from the same arguments."""
    cls = getattr(layers, name, None) or getattr(losses, name)
    torch_name = torch_name or name + "Loss" * issubclass(cls, tk.Loss)
    label = "-".join(map(str, [name, *args, *(f"{k}={v}" for k, v in named.items())]))
    case = Case(
        lambda: cls(*args, **named), lambda nn: getattr(nn, torch_name)(*args, **named), inputs
    )
    return pytest.param(case, id=label.replace(" ", ""))


def convnet(nn, norm2d, norm1d):
    block = nn.Sequential(nn.Conv2d(4, 5, 3, padding=1), norm2d(5), nn.Tanh(), nn.MaxPool2d(2))
    return nn.Sequential(
        block, nn.Flatten(), nn.Linear(60, 7), norm1d(7), nn.ReLU(), nn.Linear(7, 3)
    )


TABLE, IMAGES = [(6, 5)], [(3, 4, 7, 8)]
LABELS = np.array([0, 4, 2, 2, 1, 3])
PROBABILITIES = np.random.default_rng(0).dirichlet(np.ones(5), 6)

CASES = [
    same("Linear", 5, 3, inputs=TABLE),
    same("Linear", 8, 1, bias=False, inputs=IMAGES),
    same("Conv2d", 4, 6, 3, inputs=IMAGES),
    same("Conv2d", 4, 6, (3, 2), (2, 3), (1, 2), (2, 1), 2, inputs=IMAGES),
    same("Conv2d", 4, 4, (4, 3), padding="same", groups=4, bias=False, inputs=IMAGES),
    same("Conv2d", 4, 3, 1, stride=2, padding="valid", inputs=IMAGES),
    same("MaxPool2d", 2, inputs=IMAGES),
    same("MaxPool2d", (3, 2), 2, 1, (1, 2), ceil_mode=True, inputs=IMAGES),
    same("AvgPool2d", 2, inputs=IMAGES),
    same("AvgPool2d", 3, 2, 1, True, inputs=IMAGES),
    same("AvgPool2d", 3, (2, 1), 1, True, False, inputs=IMAGES),
    same("BatchNorm", 5, torch_name="BatchNorm1d", inputs=TABLE),
    same("BatchNorm", 4, 1e-2, 0.3, torch_name="BatchNorm2d", inputs=IMAGES),
    same("BatchNorm", 2, affine=False, torch_name="BatchNorm3d", inputs=[(2, 2, 3, 1, 4)]),
    same("Dropout", 0.0, inputs=TABLE),
    same("ReLU", inputs=IMAGES),
    same("Tanh", inputs=TABLE),
    same("Sigmoid", inputs=TABLE),
    same("Flatten", inputs=IMAGES),
    same("Flatten", 0, 2, inputs=IMAGES),
    same("Identity", inputs=TABLE),
    pytest.param(
        Case(
            lambda: convnet(layers, layers.BatchNorm, layers.BatchNorm),
            lambda nn: convnet(nn, nn.BatchNorm2d, nn.BatchNorm1d),
            [(9, 4, 7, 8)],
        ),
        id="Sequential",
    ),
    same("CrossEntropy", inputs=[*TABLE, LABELS]),
    same("CrossEntropy", ignore_index=2, inputs=[*TABLE, LABELS]),
    same("CrossEntropy", reduction="sum", inputs=[*TABLE, PROBABILITIES]),
    same("CrossEntropy", reduction="none", inputs=[*TABLE, LABELS]),
    pytest.param(
        Case(
            lambda: losses.CrossEntropy(axis=1),
            lambda nn: nn.CrossEntropyLoss(),
            [(2, 5, 3), LABELS.reshape(2, 3)],
        ),
        id="CrossEntropy-axis",
    ),
    same("MSE", inputs=TABLE * 2),
    same("MSE", reduction="none", inputs=TABLE * 2),
]


def leaves(nest):
    return [x for item in nest for x in leaves(item)] if isinstance(nest, tuple | list) else [nest]


class Harness(tk.Module):
    """Holds a case's inputs as parameters, so that they get gradients. Its output is one vector."""

    def __init__(self, case):
        super().__init__()
        self.layer = case.ours()
        self.inputs = [
            tk.Parameter(normal(*x, seed=i)) if isinstance(x, tuple) else x
            for i, x in enumerate(case.inputs)
        ]
        for i, parameter in enumerate(self.layer.parameters()):
            parameter.set_value(parameter.get_value() + 0.1 * normal(*parameter.type.shape, seed=i))

    def outputs(self):
        return leaves(self.layer(*self.inputs))

    def symb_forward(self, flat):
        return (
            pytensor.tensor.concatenate([y.ravel() for y in self.outputs()])
            if flat
            else self.outputs()
        )


def test_every_layer_and_loss_has_a_case():
    covered = {type(case.values[0].ours()).__name__ for case in CASES}
    assert covered >= {*layers.__all__, *losses.__all__}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES)
def test_outputs_gradients_and_state_equal_pytorchs(case, backend, torch):
    ours, theirs = Harness(case), case.theirs(torch.nn)
    theirs.load_state_dict(
        {k: torch.tensor(v) for k, v in ours.layer.state_dict().items()}, strict=False
    )
    ours.layer.load_state_dict(theirs.state_dict())  # strict: the same keys
    inputs = [
        torch.tensor(x.get_value(), requires_grad=True)
        if isinstance(x, tk.Parameter)
        else torch.tensor(x.astype("float32") if x.dtype.kind == "f" else x)
        for x in ours.inputs
    ]
    expected = torch.cat([y.ravel() for y in leaves(theirs(*inputs))])
    dout = normal(len(expected))
    expected.backward(torch.tensor(dout))

    _, output = ours.accumulate_gradients(True, dout, inner_product, return_output=True)
    assert output.dtype == "float32"
    assert_close(output, expected.detach())
    named = [(f"layer.{name}", p) for name, p in theirs.named_parameters()]
    named += [(f"inputs.{i}", x) for i, x in enumerate(inputs) if x.requires_grad]
    assert_close(gradients(ours), {name: p.grad for name, p in named}, 3e-5)
    assert_close(
        ours.layer.state_dict(),
        {k: v for k, v in theirs.state_dict().items() if "num_batches" not in k},
    )

    for got, want in zip(ours.eval().forward(False), leaves(theirs.eval()(*inputs)), strict=True):
        assert_close(got, want.detach())


@pytest.mark.parametrize("case", CASES)
def test_first_and_second_derivatives_equal_finite_differences(case):
    tk.set_backend("python")
    model = Harness(case).astype("float64")
    parameters = model.parameters()
    directions = [normal(*p.type.shape, seed=7, dtype="float64") for p in parameters]

    def along(cost):
        grads = pytensor.grad(cost, parameters, disconnected_inputs="ignore")
        return sum((g * d).sum() for g, d in zip(grads, directions, strict=True))

    class Derivatives(tk.Module):
        def __init__(self):
            self.model = model

        def symb_forward(self):
            cost = pytensor.tensor.sin(self.model(True)).sum()
            return cost, along(cost), along(along(cost))

    derivatives, starts, h = Derivatives(), [p.get_value() for p in parameters], 1e-6

    def at(distance):
        for parameter, start, direction in zip(parameters, starts, directions, strict=True):
            parameter.set_value(start + distance * direction)
        return np.array(derivatives.forward())

    assert_close(at(0)[1:], (at(h) - at(-h))[:2] / (2 * h), 1e-6)
