import pytest
from support import Apply, assert_close, normal

import toolkit as tk
from toolkit import layers
from toolkit.functional import conv2d

X, WEIGHT, VECTOR = normal(2, 4, 6, 5), normal(6, 2, 3, 3, seed=1), 2 + normal(6, 1, 1, seed=2) / 3
FOLDED = {
    "a norm": lambda y, v: (y - v) / v * v[::-1] + v,
    "from the left": lambda y, v: v + v * y,
}
KEPT = {
    "taken from": lambda y, v: v - y,
    "a divisor": lambda y, v: v / (y + 100 * v),
    "needed twice": lambda y, v: y * v + y,
    "from the data": lambda y, v: y * y.mean((0, 2, 3), keepdims=True),
    "along another axis": lambda y, v: y * v[:3, 0, 0][None, None, None],
}


@pytest.mark.parametrize("name", FOLDED | KEPT)
def test_values_stay_and_only_steady_channels_fold(name, monkeypatch):
    edit = (FOLDED | KEPT)[name]
    model = Apply(lambda x, w, v: edit(conv2d(x, w, groups=2), v), WEIGHT, VECTOR).eval()
    monkeypatch.setattr("toolkit.kernels.epilogues.fuse", lambda steps, needed: steps)
    assert ("elementwise" in tk.profile(model, X, seconds=0).by_op) == (name in KEPT)
    found = model.forward(X)
    tk.set_backend("python")
    assert_close(found, model.forward(X))


def test_batch_norm_in_eval_mode_matches_pytorch(torch):
    model = layers.Sequential(layers.Conv2d(4, 6, 3), layers.BatchNorm(6), layers.ReLU())
    model[1].weight.set_value(normal(6, seed=3))
    model.accumulate_statistics(X + 5)
    twin = torch.nn.Sequential(torch.nn.Conv2d(4, 6, 3), torch.nn.BatchNorm2d(6), torch.nn.ReLU())
    twin.load_state_dict({k: torch.tensor(x) for k, x in model.state_dict().items()})
    assert_close(model.eval().forward(X + 5), twin.eval()(torch.tensor(X + 5)).detach().numpy())
