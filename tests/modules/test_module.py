import copy
import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from support import (
    Apply,
    assert_close,
    assert_same,
    batch,
    gradients,
    inner_product,
    mlp,
    normal,
    stateful_mlp,
)

import toolkit as tk
from toolkit import layers, losses


class Nested(tk.Module):
    def __init__(self):
        super().__init__()
        shared = layers.Linear(2, 2)
        self.blocks = [shared, {"again": shared, "pair": (tk.Parameter([1.0]), tk.Buffer([3]))}]
        self.scratch = tk.Buffer([0.0], persistent=False)


def test_members_are_found_in_containers_and_listed_once():
    model = Nested()
    model.blocks[0].parent = model
    names = ["blocks.0.weight", "blocks.0.bias", "blocks.1.pair.0"]
    assert [name for name, _ in model.named_parameters()] == names
    parameters, grads = model.unique_parameters()
    assert [p.grad for p in parameters] == grads
    assert list(model.state_dict()) == [
        *names[:2],
        "blocks.1.again.weight",
        "blocks.1.again.bias",
        names[2],
        "blocks.1.pair.1",
    ]


def test_repr_shows_the_tree():
    assert repr(layers.Sequential(mlp()[:2], layers.Dropout())).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (0): Linear(4, 6)",
        "    (1): Tanh()",
        "  )",
        "  (1): Dropout(p=0.5)",
        ")",
    ]


def test_nests_go_in_and_come_out(backend):
    Pair = namedtuple("Pair", "a b")

    class Model(tk.Module):
        def symb_forward(self, x, extras, mode="plus"):
            y = x + extras["k"][0] if mode == "plus" else x - extras["k"][0]
            return {"y": Pair(y, [y.sum(), None]), "flag": extras["flag"]}

    model, extras = Model(), {"k": [np.ones(2)], "flag": True}
    for result in (
        model([1, 2], extras),
        model(([1, 2], extras)),
        model({"extras": extras, "x": [1, 2]}),
    ):
        assert (result["y"].a.tolist(), result["y"].b, result["flag"]) == ([2, 3], [5, None], True)
    assert model.forward([1, 2], extras, mode="minus")["y"].a.tolist() == [0, 1]


def test_any_array_like_is_accepted_without_another_compile():
    model, x = mlp(), normal(6, 4)
    read_only, unaligned = (
        x.copy(),
        np.zeros(x.nbytes + 1, "uint8")[1:].view("float32").reshape(x.shape),
    )
    read_only.flags.writeable, unaligned[:] = False, x
    expected = model.forward(x)
    for form in (
        x.tolist(),
        pd.DataFrame(x),
        read_only,
        unaligned,
        np.asfortranarray(x),
        x.astype(">f8"),
        x.repeat(2, 1)[:, ::2],
    ):
        assert_same(model.forward(form), expected)
    assert model.cache_info().compiles == 1


@pytest.mark.parametrize(
    "value",
    [
        [[1.0], [1.0, 2.0]],
        np.array(["a"]),
        np.ones(2, complex),
        object(),
        np.ma.masked_equal([1, 2], 1),
    ],
)
def test_what_is_no_array_of_numbers_is_refused(value):
    with pytest.raises((TypeError, ValueError), match="ReLU: expected an array"):
        layers.ReLU().forward(value)


def test_weighted_micro_batches_add_up_to_the_full_batch(backend):
    model, (x, y), loss = mlp(), batch(10), losses.CrossEntropy()
    cost, output = model.accumulate_gradients(x, y, loss, return_output=True)
    assert_close(output, model.forward(x))
    expected = gradients(model)
    model.zero_grad_parameters()
    costs = [
        model.accumulate_gradients(x[rows], y[rows], loss, weight)
        for rows, weight in ((slice(3), 0.3), (slice(3, None), 0.7))
    ]
    assert_close(gradients(model), expected)
    assert_close(np.dot(costs, [0.3, 0.7]), cost)


def test_added_losses_count_in_every_gradient_call():
    def function(x, w):
        model.add_loss((w**2).sum(), "penalty")
        return x * w

    model = Apply(function, [3.0])
    assert model.accumulate_gradients([1.0], [1.0], inner_product) == 12
    assert model.weights[0].grad.get_value() == 7
    assert tk.TrainStep(model, inner_product, tk.optim.SGD(1))([1.0], [1.0]) == 12
    assert model.forward([1.0]) == -4


def test_zeroing_clears_nan_gradients():
    model, (x, y) = mlp(), batch()
    model.accumulate_gradients(x * np.nan, y, losses.CrossEntropy())
    assert all(np.isnan(grad).all() for grad in gradients(model).values())
    model.zero_grad_parameters()
    assert not any(grad.any() for grad in gradients(model).values())


def test_a_mask_column_and_a_first_batch_of_one_row_broadcast_as_in_numpy(backend):
    model = Apply(lambda x, mask, w: x * mask * w, np.ones(3))
    for rows in (1, 4, 1, 2):
        x, mask = normal(rows, 3), normal(rows, 1)
        model.zero_grad_parameters()
        _, output = model.accumulate_gradients(
            (x, mask), np.ones((rows, 3)), inner_product, return_output=True
        )
        assert_close(output, x * mask)
        assert_close(model.weights[0].grad.get_value(), (x * mask).sum(0))


def test_nothing_is_aliased(backend):
    source = np.ones(3, "float32")
    model = Apply(
        lambda x, w: (x, w, w[::-1], x * w, x * w, pt.constant(np.ones(3, "float32"))), source
    )
    model.weights[0].set_value(source, borrow=True)
    x = np.ones(3, "float32")
    kept = model.forward(x)
    for array in (
        source,
        x,
        model.weights[0].get_value(),
        model.state_dict()["weights.0"],
        *model.forward(x),
    ):
        array += 5
    assert_same(np.array(kept), np.ones((6, 3)))
    kept[3][:] = 0
    assert kept[4].all()
    assert_same(np.array(model.forward(np.ones(3))), np.ones((6, 3)))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_are_independent_and_keep_ties(duplicate):
    model, (x, y) = stateful_mlp(), batch()
    model.tied = model[0].weight
    model[4].freeze()
    model.accumulate_gradients(x, y, losses.CrossEntropy())
    expected = model.eval().forward(x)
    twin = duplicate(model)
    assert twin.tied is twin[0].weight is not model.tied
    assert (twin[4].bias.trainable, twin.training_mode, twin.cache_info()) == (False, False, (0, 0))
    assert_same(gradients(twin), gradients(model))
    assert_same(twin.forward(x), expected)
    tk.TrainStep(twin.train(), losses.CrossEntropy(), tk.optim.SGD(1))(x, y)
    assert_same(model.forward(x), expected)
    assert not np.allclose(twin.eval().forward(x), expected)


def test_loading_checks_everything_first():
    model = mlp()
    before, state = model.state_dict(), mlp().state_dict()
    broken = state | {"2.weight": np.ones((6, 3)), "extra": np.ones(1)}
    del broken["2.bias"]
    with pytest.raises(
        ValueError,
        match=(
            r"(?s)2.weight: expected shape \(3, 6\), got \(6, 3\).*missing keys: "
            r"2.bias.*unexpected keys: extra"
        ),
    ):
        model.load_state_dict(broken)
    assert_same(model.state_dict(), before)
    del broken["2.weight"]
    assert model.load_state_dict(broken, strict=False) == (["2.weight", "2.bias"], ["extra"])
    model.load_state_dict(state | {"1.num_batches_tracked": 7})
    assert_same(model.state_dict(), state)


def test_tied_weights_refuse_two_values():
    state = Nested().state_dict() | {"blocks.1.again.bias": np.ones(2)}
    with pytest.raises(ValueError, match="are tied"):
        Nested().load_state_dict(state)


def test_set_value_keeps_the_shape_and_integers_whole():
    with pytest.raises(ValueError, match=r"expected shape \(3,\), got \(\)"):
        tk.Parameter(np.ones(3)).set_value(0)
    with pytest.raises(TypeError, match="int64 can hold"):
        tk.Buffer(1).set_value(0.5)


def test_astype_switches_in_place():
    model, (x, y) = stateful_mlp(), batch()
    weight = model[0].weight
    for dtype in ("float32", "float64", "float32"):
        cost = model.astype(dtype).accumulate_gradients(x, y, losses.CrossEntropy())
        arrays = [
            cost,
            model.forward(x),
            weight.get_value(),
            weight.grad.get_value(),
            *model.state_dict().values(),
        ]
        assert {array.dtype.name for array in arrays} == {dtype}
    assert model[0].weight is weight
    with pytest.raises(ValueError, match="float16"):
        model.astype("float16")


def test_plain_pytensor_may_update_parameters_too():
    model = Apply(lambda x, w: x * w, 1.0)
    (w,) = model.weights
    double, same = (
        pytensor.function([], [], updates={w: new}, mode="FAST_COMPILE") for new in (w * 2, abs(w))
    )
    step = tk.TrainStep(model, inner_product, tk.optim.SGD(1))
    step(1.0, -1.0)
    double()
    same()
    assert (step(1.0, -1.0), w.get_value(), step.cache_info().compiles) == (-4, 5, 1)


def test_super_init_may_be_left_out():
    class Forgetful(tk.Module):
        def __init__(self):
            self.inner = layers.Linear(4, 2)

        def symb_forward(self, x):
            return self.inner.symb_forward(x)

    assert Forgetful().eval().forward(normal(3, 4)).shape == (3, 2)


def test_mistakes_in_a_subclass_are_named():
    class Torchlike(tk.Module):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match="overrides forward; rename it to symb_forward"):
        Torchlike().accumulate_gradients([1.0], [1.0], losses.MSE())
    with pytest.raises(TypeError, match=r"(?s)Sequential\.0 \(Apply\): .*`if`.*pt\.switch"):
        layers.Sequential(Apply(lambda x: x if x > 0 else -x)).forward(1.0)
    with pytest.raises(ValueError, match="neither an input nor a shared array"):
        Apply(lambda x: x + pt.fscalar("stray")).forward(1.0)


def test_a_users_own_mismatch_names_the_module_and_shapes(backend):
    model = layers.Sequential(layers.Tanh(), Apply(lambda x, w: x @ w, normal(3, 2)), layers.Tanh())
    with pytest.raises(ValueError, match=r"Sequential\.1 \(Apply\): .*\(5, 4\) and \(3, 2\)"):
        model.forward(normal(5, 4))
