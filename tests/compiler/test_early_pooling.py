"""Pooling ahead of BatchNorm and ReLU changes no result."""

import numpy as np
import pytest
from support import assert_close, gradients, inner_product, normal

from toolkit import layers


@pytest.mark.parametrize("with_skip", [False, True])
def test_weights_of_any_sign_and_ties_follow_pytorch(torch, with_skip):
    weight, x = np.array([1.5, -2, 0], "float32"), normal(4, 3, 6, 7).round()
    norm, pool = layers.BatchNorm(3, weight_init=weight, bias_init=0.3), layers.MaxPool2d(3, 2, 1)
    theirs = torch.nn.BatchNorm2d(3)
    theirs.load_state_dict({k: torch.tensor(v) for k, v in norm.state_dict().items()}, False)

    def head(y, pool):
        return pool(y) + y[:, :, ::2, ::2] if with_skip else pool(y)

    model = layers.Sequential(norm, layers.ReLU(), layers.Lambda(lambda y: head(y, pool)))
    dout = normal(4, 3, 3, 4)
    _, output = model.accumulate_gradients(x, dout, inner_product, return_output=True)
    expected = head(theirs(torch.tensor(x)).relu(), torch.nn.MaxPool2d(3, 2, 1))
    expected.backward(torch.tensor(dout))
    assert_close(output, expected.detach())
    assert_close(gradients(norm), {k: p.grad for k, p in theirs.named_parameters()})
    assert_close(norm.running_var.get_value(), theirs.running_var)


def test_the_pooling_layer_still_checks_its_input():
    model = layers.Sequential(layers.BatchNorm(3), layers.ReLU(), layers.MaxPool2d(4))
    with pytest.raises(ValueError, match=r"MaxPool2d.*at least \(4, 4\).*\(2, 3, 3, 5\)"):
        model.forward(normal(2, 3, 3, 5))
