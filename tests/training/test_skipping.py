"""Numbers that are not finite spoil no state, and no checkpoint."""

import numpy as np
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, batch, inner_product, mlp, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim


def three_calls(step):
    def call(x, y):
        step.model.zero_grad_parameters()
        cost = step.model.accumulate_gradients(x, y, step.loss)
        step.opt.update_parameters(step.model)
        return cost

    return call


def state(step):
    found = step.model.state_dict() | step.opt.state_dict()
    return {k: x.tobytes() for k, x in found.items() if not k.endswith("skipped")}


@pytest.mark.parametrize("calls", [lambda step: step, three_calls])
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_skipped_step_leaves_statistics_moments_averages_and_sums(bad, calls, backend):
    opt = optim.ema(optim.apply_every(3, optim.skip_nonfinite(optim.Adam(0.1)), mean=True))
    step, (x, y) = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), opt), batch()
    for _ in range(4):
        calls(step)(x, y)
    before, x[0, 0] = state(step), bad
    calls(step)(x, y)
    assert (state(step), opt.skipped) == (before, 1)


@pytest.mark.parametrize(
    ("ending", "scale"),
    [
        (lambda y: y + np.float32("inf"), 1),  # the loss
        (lambda y: pt.sqrt(y * 0), 1),  # the gradient
        (lambda y: y, 1e25),  # the statistics
    ],
)
def test_statistics_stand_still_if_any_part_of_a_gradient_call_is_not_finite(ending, scale):
    norms = layers.BatchNorm(4), layers.SpectralNorm(layers.Linear(4, 4)), layers.BatchNorm(4)
    model, x = layers.Sequential(*norms, layers.Lambda(ending)), batch()[0] * np.float32(scale)
    before = model.state_dict()
    model.accumulate_gradients(x, x * 0 + 1, inner_product)
    assert_same(model.state_dict(), before)


def test_exact_statistics_refuse_such_a_batch():
    layer, (x, _) = layers.BatchNorm(4), batch()
    layer.accumulate_statistics(x)
    with pytest.raises(ValueError, match="BatchNorm: the batch has NaN or infinity"):
        layer.accumulate_statistics(x * 1e25)
    assert_close(layer.running_var.get_value(), x.var(axis=0, ddof=1))


@pytest.mark.parametrize("size", [1e-30, 1e20, 3e37])
@pytest.mark.parametrize("clip", [optim.clip_by_norm, optim.clip_by_global_norm])
def test_a_finite_gradient_of_any_size_is_clipped_and_not_skipped(clip, size, backend):
    model, bound = Apply(lambda _, w: w, np.zeros(2)), min(size, 1) / 10
    opt = optim.skip_nonfinite(optim.chain(clip(bound), optim.SGD(1)))
    step = tk.TrainStep(model, inner_product, opt, loss_scale=1)
    step(None, [3 * size, 4 * size])
    assert model.weights[0].get_value() / bound == pytest.approx([-0.6, -0.8], rel=1e-5)
    assert step.grad_norm / size == pytest.approx(5)


def fit(model, x, y, opt=None, **options):
    loss, opt = losses.CrossEntropy(), opt or optim.Adam()
    return tk.fit(model, x, y, loss=loss, optimizer=opt, progress=False, **options)


def test_fit_keeps_and_saves_finite_statistics_after_a_huge_input(tmp_path):
    model, (x, y) = mlp(layers.BatchNorm(6)), batch(40)
    x[3, 0] = 1e25
    fit(model, x, y, batch_size=10, checkpoint=tmp_path / "run")
    tk.load(tmp_path / "run", model)
    assert all(np.isfinite(x).all() for x in model.state_dict().values())
    assert model[1].running_mean.get_value().any()


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: pt.sqrt(pt.maximum(x, 0) * abs(x)), "sqrt"),
        (lambda x: pt.switch(x > 0, pt.log(x + abs(x)), 0), "log"),
        (lambda x: pt.arccos(pt.tanh(x * 1e4)), "arccos"),
    ],
)
def test_a_nan_from_the_backward_pass_is_traced_to_its_layer_and_operation(function, name, backend):
    harmless = layers.Lambda(lambda x: pt.switch(x > 0, pt.sqrt(pt.switch(x > 0, x, 0)), x))
    model = mlp(layers.Dropout(0.1), layers.Lambda(function), harmless)
    before = model.state_dict()
    with pytest.raises(FloatingPointError, match=rf"{name} in Sequential.2 \(Lambda\).*step 1"):
        fit(model, *batch(), optim.chain(optim.clip_by_global_norm(1), optim.Adam()))
    assert_same(model.state_dict(), before)


def test_fit_goes_on_where_the_optimizer_copes_and_else_stops_the_three_calls_too():
    class Cleaning:
        def init(self, params):
            return None

        def update(self, grads, state, params):
            return {k: pt.nan_to_num(g) for k, g in grads.items()}, state

    model = mlp(layers.Lambda(lambda x: pt.sqrt(x * 0)))
    with pytest.warns(UserWarning, match=r"1 of 1 steps in epoch \d were skipped"):
        fit(model, *batch(), opt := optim.skip_nonfinite(optim.Adam()), epochs=2)
    fit(model, *batch(), optim.chain(Cleaning(), optim.Adam()))
    assert opt.skipped == 2
    step = tk.TrainStep(model, losses.CrossEntropy(), optim.Adam())
    with pytest.raises(FloatingPointError, match="accumulated gradient is not finite"):
        tk.fit(three_calls(step), batch(), progress=False)
    assert all(np.isfinite(x).all() for x in model.state_dict().values())


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "part", ["model/0.weight", "model/1.running_var", "optimizer/1.0.bias.square"]
)
def test_no_state_that_is_not_finite_replaces_a_sound_file(part, value, tmp_path):
    step, path = tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), optim.Adam()), tmp_path / "run"
    step.model.mask = tk.Buffer([0, -np.inf])
    step(*batch())
    for _ in range(2):
        tk.save(path, step, best=np.array(np.inf))
    content, (owner, key) = path.read_bytes(), part.split("/")
    owner = step.model if owner == "model" else step.opt
    (spoilt := owner.state_dict())[key].flat[0] = value
    owner.load_state_dict(spoilt)
    with pytest.raises(FloatingPointError, match=f"{part} is not finite"):
        tk.save(path, step)
    assert path.read_bytes() == content
    for _ in range(2):
        tk.save(tmp_path / "for debugging", step)


@pytest.mark.parametrize("inner", [optim.Adam, optim.RMSProp, optim.Adagrad, optim.Adadelta])
def test_a_gradient_whose_square_would_overflow_the_state_is_skipped_unless_clipped(inner):
    tk.set_backend("python")
    x, clip = np.ones((1, 2)), optim.clip_by_global_norm(1)
    for opt, skipped in [
        (optim.skip_nonfinite(optim.apply_every(2, inner())), 1),
        (optim.chain(inner(), optim.skip_nonfinite(optim.scale(1))), 1),
        (optim.skip_nonfinite(optim.chain(clip, inner())), 0),
    ]:
        step = tk.TrainStep(layers.Linear(2, 2), inner_product, opt)
        for scale in (1e24, 1, 1):
            step(x, x * scale)
        assert opt.skipped == skipped
        assert all(np.isfinite(value).all() for value in opt.state_dict().values())
