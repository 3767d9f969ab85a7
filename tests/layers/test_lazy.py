import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from support import assert_same, batch, normal

import toolkit as tk
from toolkit import layers, losses, optim

IMAGES = normal(4, 3, 9, 8)


def convnet():
    return layers.Sequential(
        *(layers.LazyConv2d(5, 3), layers.LazyBatchNorm(), layers.Dropout(), layers.MaxPool2d(2)),
        *(layers.Flatten(), layers.LazyLinear(3)),
    )


def sizes(model):
    return model[0].in_channels, model[1].num_features, model[-1].in_features


@pytest.mark.filterwarnings("ignore:.*has no statistics")
@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.forward(IMAGES),
        lambda m: m.accumulate_statistics(IMAGES),
        lambda m: m.accumulate_gradients(IMAGES, [0, 1, 2, 0], losses.CrossEntropy()),
        lambda m: tk.TrainStep(m, losses.CrossEntropy(), optim.Adam())(IMAGES, [0, 1, 2, 0]),
        lambda m: tk.summary(m, IMAGES),
    ],
)
def test_any_first_call_gives_the_sizes_and_others_are_then_refused(call):
    call(model := pickle.loads(pickle.dumps(convnet())))
    assert sizes(model) == (3, 5, 45)
    assert 0.9 / 45**0.5 < model[-1].weight.numpy().max() < 1.1 / 45**0.5
    with pytest.raises(
        ValueError, match=r"5 \(LazyLinear\): expected input of shape \(\.\.\., 45\)"
    ):
        model.forward(normal(4, 3, 9, 10))


def test_a_checkpoint_gives_the_sizes(tmp_path):
    (trained := convnet()).accumulate_gradients(IMAGES, [0, 1, 2, 0], losses.CrossEntropy())
    tk.save(tmp_path / "file", trained)
    tk.load(tmp_path / "file", fresh := convnet())
    assert sizes(fresh) == (3, 5, 45)
    assert_same(fresh.eval().forward(IMAGES), trained.eval().forward(IMAGES))


def test_a_failed_load_or_call_leaves_them_lazy():
    (sized := convnet()).forward(IMAGES)
    model = convnet()
    with pytest.raises(ValueError, match=r"5.bias: expected shape \(3,\)"):
        model.load_state_dict(sized.state_dict() | {"5.bias": np.zeros(4)})
    with pytest.raises(ValueError, match="at least"):
        model.forward(normal(4, 7, 3, 3))
    assert sizes(model) == (0, 0, 0)
    assert model.forward(IMAGES).shape == (4, 3)


def test_freezing_a_dtype_and_an_optimizer_may_come_first():
    model = layers.Sequential(layers.LazyLinear(6).freeze(), layers.LazyLinear(3)).astype("float64")
    opt = optim.SGD(model.parameters(), lr=0.1)
    model.accumulate_gradients(*batch(), losses.CrossEntropy())
    before = model.state_dict()
    opt.step()
    moved = [name for name, x in model.state_dict().items() if (x != before[name]).any()]
    assert (moved, model[1].weight.numpy().dtype) == (["1.weight", "1.bias"], "float64")


def test_a_lazy_cell_and_channels_last():
    class Cell(tk.Module):
        hidden_size = 2

        def __init__(self):
            self.linear = layers.LazyLinear(2)

        def symb_forward(self, x, h):
            return self.linear(pt.concatenate([x, h], 1))

    convolution, cell = layers.LazyConv1d(6, 2, groups=2, channel_axis=-1), Cell()
    output, _ = layers.Sequential(convolution, layers.Recurrent(cell)).forward(normal(3, 5, 4))
    assert (output.shape, convolution.in_channels, cell.linear.in_features) == ((3, 4, 2), 4, 8)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m(pt.matrix()),
        lambda m: tk.grad(lambda m, x: m(x).sum())(m, normal(2, 3)),
        lambda m: tk.init.normal_(m.weight),
    ],
)
def test_what_needs_the_sizes_asks_for_a_call(use):
    with pytest.raises(ValueError, match="call the model"):
        use(layers.LazyLinear(2))


def test_a_wrong_channels_last_input_is_described_in_its_own_order():
    with pytest.raises(
        ValueError, match=r"rank 4 with 3 channels on axis -1, got shape \(4, 3, 9, 8"
    ):
        layers.Conv2d(3, 4, 3, channel_axis=-1).forward(IMAGES)
    with pytest.raises(ValueError, match="after the batch's, got 0"):
        layers.MaxPool2d(2, channel_axis=0)
