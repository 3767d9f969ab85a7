import argparse
import gc
import weakref
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import grad_clip, grad_scale
from pytensor.graph import Apply as Node
from pytensor.graph import Op
from support import Apply, assert_close, assert_same, batch, mlp, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses
from toolkit.tracing import cache


def test_each_mode_compiles_once_whatever_the_batch_size():
    model, loss = stateful_mlp(), losses.CrossEntropy()
    for rows in (8, 5, 13):
        x, y = batch(rows)
        model.train().accumulate_gradients(x, y, loss)
        model.accumulate_statistics(x)
        model.forward(x)
        before = model.state_dict()
        model.eval().forward(x)
        assert_same(model.train().state_dict(), before)
    assert model.cache_info() == (4, 8)
    model.clear()
    assert model.cache_info() == (0, 0)


def test_a_childs_own_mode_is_honoured():
    model, x = layers.Sequential(layers.Dropout(1)), np.ones(3)
    assert not model.forward(x).any()
    model[0].eval()
    assert model.training_mode
    assert model.forward(x).all()


@dataclass
class Config:
    shift: float = 0.0


class Changing(tk.Module):
    def __init__(self):
        super().__init__()
        self.factor, self.steps, self.config, self.note = 1.0, [], Config(), 0

    def symb_forward(self, x):
        for step in self.steps:
            x = step(x)
        return x * self.factor + self.config.shift


def test_every_kind_of_change_is_honoured():
    model, x = Changing(), np.array([-1.0, 2.0])
    assert_same(model(x), [-1, 2])
    model.factor = np.array([2.0, 3.0])
    assert_same(model(x), [-2, 6])
    model.steps.append(layers.ReLU())
    assert_same(model(x), [0, 6])
    model.steps[0] = layers.Identity()
    model.config.shift = 1.0
    assert_same(model(x), [-1, 7])


def test_a_change_that_leaves_the_graph_alone_costs_no_compile():
    model = Changing()
    model.steps = [layers.Linear(2, 2)]
    for i in range(5):
        model.note, model.steps[0] = i, layers.Linear(2, 2)
        assert_close(model(np.zeros(2)), model.steps[0].bias.get_value())
    assert model.cache_info().compiles == 1


def test_repeated_recompiles_warn_once():
    def anneal():
        for i in range(8):
            model.factor = i + 0.5
            assert model(1.0) == i + 0.5

    model = Changing()
    with pytest.warns(UserWarning, match=r"Changing\.factor.*tk\.Buffer") as caught:
        anneal()
    assert len(caught) == 1


def test_buffers_and_plain_shared_variables_change_without_a_compile():
    model = Changing()
    model.factor, model.config.shift = tk.Buffer(1.0), pytensor.shared(0.0)
    for i in range(4):
        model.factor.set_value(i)
        model.config.shift.set_value(10.0 * i)
        assert model(2.0) == 12 * i
    assert model.cache_info() == (1, 3)
    assert model(2.0).dtype == "float32"


def test_a_closure_needs_clear():
    factors = [2]
    model = Apply(lambda x: x * factors[0])
    assert model(1.0) == 2
    factors[0] = 3
    model.clear()
    assert model(1.0) == 3


def test_the_backend_is_part_of_the_key():
    model = mlp()
    for name in ("numba", "python", "numba"):
        tk.set_backend(name)
        model.forward(normal(2, 4))
    assert model.cache_info() == (2, 1)
    with pytest.raises(ValueError, match="'numba', 'c', 'python'"):
        tk.set_backend("cuda")


def test_losses_made_and_dropped_are_told_apart_and_let_go():
    model, alive, x = layers.Identity(), weakref.WeakSet(), np.ones(4)
    for i in range(3 * cache.MOST_SIGNATURES):
        loss = losses.MSE("sum" if i % 3 else "mean")
        alive.add(loss)
        assert model.accumulate_gradients(x, 0 * x, loss) == (4 if i % 3 else 1)
    gc.collect()
    assert len(alive) <= cache.MOST_SIGNATURES
    assert model.cache_info().compiles == 2
    loss.reduction = "mean"
    assert model.accumulate_gradients(x, 0 * x, loss) == 1


def test_a_dropped_model_is_freed():
    model = stateful_mlp()
    tk.TrainStep(model, losses.CrossEntropy(), tk.optim.Adam())(*batch())
    model.forward(normal(3, 4))
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None


class Plain:
    def __init__(self):
        self.shift = 0.0


@pytest.mark.parametrize("make", [Plain, lambda: argparse.Namespace(shift=0.0)])
def test_settings_objects_are_watched(make):
    model = Changing()
    model.config = make()
    assert model(1.0) == 1
    model.config.shift = 2.0
    assert model(1.0) == 3


def test_class_attributes_and_the_order_of_dicts_are_watched():
    class Model(tk.Module):
        factor = 1

        def symb_forward(self, x):
            for step in self.steps.values():
                x = step(x)
            return x * self.factor

    model = Model()
    model.steps = {"double": Apply(lambda x: 2 * x), "training_mode": Apply(lambda x: x + 1)}
    assert model(1.0) == 3
    model.steps["double"] = model.steps.pop("double")
    assert model(1.0) == 4
    Model.factor = 2
    assert model(1.0) == 8


def test_symbols_kept_in_a_list_are_forgotten():
    model = Apply(lambda x: model.seen.append(x * 2) or sum(model.seen))
    model.seen = []
    assert [model(1.0), model([1.0])[0], model.seen] == [2, 2, []]


def test_shared_code_keeps_its_own_copy_of_a_constant():
    mine, theirs = (np.full(3, 0.375, "float32") for _ in range(2))
    first, second = (Apply(partial(pytensor.tensor.mul, table)) for table in (mine, theirs))
    first.forward(np.ones(3))
    mine[:] = 9
    assert_same(second.forward(np.ones(3)), theirs)


def test_a_plain_shared_variable_may_change_its_shape():
    model = Changing()
    model.factor = pytensor.shared(np.ones(2, "float32"))
    assert_same(model(2.0), [2, 2])
    model.factor.set_value(np.arange(5, dtype="float32"))
    assert_same(model(2.0), [0, 2, 4, 6, 8])


def test_an_input_may_lie_at_any_address(backend):
    x = np.zeros(41, "uint8")[1:].view("float32")
    x[:] = range(10)
    assert not x.flags.aligned
    assert_same(Apply(lambda x: x + x).forward(x), range(0, 20, 2))


def _gradient_through(edit, in_scan):
    def edited(_, w):
        if not in_scan:
            return edit(w)
        return pytensor.scan(edit, w, return_updates=False)

    model = Apply(edited, [1.0, 2.0])
    model.accumulate_gradients(None, None, lambda y, _: 3 * y.sum())
    return model, model.weights[0].grad.get_value().tolist()


@pytest.mark.parametrize("in_scan", [False, True])
def test_a_gradients_settings_are_part_of_the_key(in_scan):
    edits = [
        *(lambda w, factor=factor: grad_scale(w, factor) for factor in (0.0, -1.0, 0.5)),
        *(lambda w, top=top: grad_clip(w, -top, top) for top in (1.0, 2.0)),
        lambda w: grad_scale(w, 2.0) + grad_scale(w, 4.0),
    ]
    found = [_gradient_through(edit, in_scan) for edit in edits]  # which keeps the graphs alive
    assert [grad[0] for _, grad in found] == [0, -3, 1.5, 1, 2, 18]


class Reversal(Op):
    """As users write one: its equality knows nothing of its setting."""

    __props__ = ()

    def __init__(self, factor):
        self.factor = factor

    def make_node(self, x):
        return Node(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * self.factor]


def _made_beforehand(factor):
    x = pt.fvector()
    return pytensor.OpFromGraph([x], [x + 0], pullback=lambda i, o, douts: [douts[0] * factor])


@pytest.mark.filterwarnings("ignore:.*(Python|object mode)")
@pytest.mark.parametrize("backend", ["numba", "python"])
@pytest.mark.parametrize("make", [lambda factor: lambda w: grad_scale(w, factor), Reversal])
def test_state_that_only_a_gradient_reads_is_followed(make, backend):
    tk.set_backend(backend)
    factor = tk.Buffer(2.0)
    model, grad = _gradient_through(make(factor), in_scan=False)
    assert grad == [6, 6]
    factor.set_value(-1.0)
    model.accumulate_gradients(None, None, lambda y, _: 3 * y.sum())
    assert model.weights[0].grad.get_value().tolist() == [3, 3]


@pytest.mark.filterwarnings("ignore:.*(Python|object mode)")
@pytest.mark.parametrize("make", [Reversal, _made_beforehand])
def test_ops_of_other_packages_are_not_taken_for_each_other(make):
    tk.set_backend("python")
    assert [_gradient_through(make(f), in_scan=False)[1][0] for f in (2.0, -1.0)] == [6, -3]
    assert _gradient_through(lambda w: make(2.0)(w) + make(3.0)(w), in_scan=False)[1][0] == 15


def test_pytensor_is_as_it_was_after_a_call():
    before = pt.basic.infer_static_shape
    _gradient_through(lambda w: grad_scale(w, 7.0), in_scan=False)
    assert type(grad_scale(pt.vector(), 2).owner.op).__name__ == "GradScale"
    assert pt.basic.infer_static_shape is before
