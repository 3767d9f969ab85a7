"""Every layer and loss of catalogue.py against PyTorch and finite differences."""

import numpy as np
import pytensor
import pytest
from catalogue import CASES
from support import assert_close, gradients, inner_product, normal

import toolkit as tk
from toolkit import layers, losses
from toolkit.graph import tree


def is_shape(value):
    return isinstance(value, tuple) and all(isinstance(n, int) for n in value)


def converted(nest, convert, path=()):
    """A like nest of `convert(path, leaf)`, in which a shape is a leaf."""
    if isinstance(nest, dict):
        return {key: converted(item, convert, (*path, key)) for key, item in nest.items()}
    if isinstance(nest, list | tuple) and not is_shape(nest):
        return type(nest)(converted(item, convert, (*path, i)) for i, item in enumerate(nest))
    return convert(path, nest)


def leaves(nest):
    return list(tree.leaves_by_path(nest).values())


class Harness(tk.Module):
    """Holds a case's inputs as parameters, so that they get gradients. Its output is one vector."""

    def __init__(self, case):
        super().__init__()
        self.layer, rng = case.ours(), np.random.default_rng(0)

        def make(path, x):
            if is_shape(x):
                return tk.Parameter(case.domain(rng.standard_normal(x)))
            return tk.Buffer(x) if isinstance(x, np.ndarray) else x

        self.inputs, self.named = converted(list(case.inputs), make), converted(case.named, make)
        for parameter in self.layer.parameters():
            parameter.set_value(parameter.get_value() + rng.normal(0, 0.1, parameter.type.shape))

    def symb_forward(self, flat):
        outputs = leaves(self.layer(*self.inputs, **self.named))
        return pytensor.tensor.concatenate([y.ravel() for y in outputs]) if flat else outputs


def test_every_layer_and_loss_has_a_case():
    covered = {type(module).__name__ for case in CASES for module in case.ours().modules()}
    assert covered >= {*layers.__all__, *losses.__all__} - {"Meaning"}


@pytest.mark.filterwarnings(
    "ignore:Using padding='same'",
    "ignore:reduction. 'mean'",
    "ignore::FutureWarning",
    "ignore:enable_nested",
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_outputs_gradients_and_state_equal_pytorchs(case, backend, torch):
    ours, theirs = Harness(case), case.theirs(torch.nn)
    theirs.load_state_dict(
        {k: torch.tensor(v) for k, v in ours.layer.state_dict().items()}, strict=False
    )
    ours.layer.load_state_dict(theirs.state_dict())  # strict: the same keys
    named = {f"layer.{name}": p for name, p in theirs.named_parameters()}

    def to_torch(path, x):
        if not isinstance(x, tk.Parameter | tk.Buffer):
            return x
        value = torch.tensor(x.get_value(), requires_grad=isinstance(x, tk.Parameter))
        return named.setdefault(".".join(map(str, path)), value) if value.requires_grad else value

    inputs, keywords = converted({"inputs": ours.inputs, "named": ours.named}, to_torch).values()
    expected = torch.cat([y.ravel() for y in leaves(theirs(*inputs, **keywords))])
    dout = normal(len(expected))
    expected.backward(torch.tensor(dout))

    _, output = ours.accumulate_gradients(True, dout, inner_product, return_output=True)
    assert output.dtype == "float32"
    assert_close(output, expected.detach())
    assert_close(gradients(ours), {name: p.grad for name, p in named.items()}, 3e-5)
    is_counted = not any(type(m).__name__ in ("BatchNorm", "LazyBatchNorm") for m in ours.modules())
    state = {k: v for k, v in theirs.state_dict().items() if is_counted or "num_batches" not in k}
    assert_close(ours.layer.state_dict(), state)

    in_eval_mode = leaves(theirs.eval()(*inputs, **keywords))
    for got, want in zip(ours.eval().forward(False), in_eval_mode, strict=True):
        assert_close(got, want.detach())


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.is_smooth], ids=lambda case: case.name
)
def test_first_and_second_derivatives_equal_finite_differences(case):
    if not case.name.startswith(("RNN", "GRU", "LSTM", "Recurrent")):
        tk.set_backend("python")  # Numba would take seconds over each definition's indexing
    model = Harness(case).astype("float64")
    for module in model.modules():
        if isinstance(module, layers.SpectralNorm):
            module.eval()  # or else its singular vectors move, behind a stop-gradient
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
        tk.seed(0)
        return np.array(derivatives.forward())

    assert_close(at(0)[1:], (at(h) - at(-h))[:2] / (2 * h), 1e-6)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_inputs_that_are_float64_by_accident_change_nothing(case):
    def widened(path, x):
        return x * np.float64(1) if isinstance(x, tk.Parameter) else x

    class Widened(Harness):
        def symb_forward(self, flat):
            return leaves(self.layer(*converted(self.inputs, widened), **self.named))

    tk.set_backend("python")
    results = []
    for harness in (Harness, Widened):
        tk.seed(0)
        results.append(harness(case).forward(False))
    for want, got in zip(*results, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want)


def one_case_of_each_class():
    return list({type(case.ours()): case for case in reversed(CASES)}.values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:BatchNorm.* is in eval mode")
@pytest.mark.parametrize("case", one_case_of_each_class(), ids=lambda case: case.name)
def test_a_mapped_gradient_equals_a_loop(case):
    model = Harness(case).eval()
    own = {name: p.get_value() for name, p in model.named_parameters()}

    def gradient(scale):
        def cost(values):
            return pytensor.tensor.sin(tk.functional_call(model, values, True)).sum()

        # A NumPy scalar makes the traced graph float64, so it is narrowed after it is mapped.
        grads = tk.grad(cost)({name: x * scale / np.sqrt(2) for name, x in own.items()})
        return pytensor.tensor.concatenate([g.ravel() for g in grads.values()])

    def both(scales):
        return tk.vmap(gradient)(scales), gradient(scales[1])

    mapped, alone = tk.function(both)([1.0, 0.9, 0.8])
    assert_close(mapped[1], alone, 1e-4)
