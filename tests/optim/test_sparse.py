"""Sparse parameters: steps on the rows that were looked up."""

import copy
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, everything, inner_product, normal

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.backends.native.schedule import Schedule
from toolkit.kernels.plan import Plan
from toolkit.kernels.sizes import varies
from toolkit.state.touched import TouchedRows

ROWS, WIDTH, MSE = 30, 5, losses.MSE()


class Pairs(tk.Module):
    """Two look-ups in one table, and a dense layer."""

    def __init__(self, rows=ROWS, sparse=True):
        super().__init__()
        self.table = layers.Embedding(rows, WIDTH, padding_idx=0, sparse=sparse)
        self.head = layers.Linear(WIDTH, 1)

    def symb_forward(self, x):
        return self.head(self.table(x[:, 0]) * (1 + self.table(x[:, 1:]).sum(1)))


def batches(*lengths):
    rng = np.random.default_rng(lengths)
    return [(rng.integers(ROWS - 3, size=(n, 3)), normal(n, 1, seed=n)) for n in lengths]


def three_calls(model, loss, opt):
    def step(x, y):
        model.zero_grad_parameters()
        model.accumulate_gradients(x, y, loss)
        opt.update_parameters(model)

    return step


def in_pieces(model, loss, opt):
    def step(x, y):
        model.zero_grad_parameters()
        for piece in (slice(2), slice(2, None)):
            model.accumulate_gradients(x[piece], y[piece], loss, len(x[piece]) / len(x))
        opt.update_parameters(model)

    return step


def in_pytorch(torch, model, name, data, max_norm=np.inf):
    own = {k: torch.tensor(x, requires_grad=True) for k, x in model.state_dict().items()}
    table, *head = own.values()
    opts = [
        getattr(torch.optim, "SparseAdam" if name == "Adam" else name)([table], lr=0.1),
        getattr(torch.optim, name)(head, lr=0.1),
    ]
    for x, y in data:
        rows = torch.nn.functional.embedding(torch.tensor(x), table, 0, sparse=True)
        output = torch.nn.functional.linear(rows[:, 0] * (1 + rows[:, 1:].sum(1)), *head)
        (1e-3 * ((output - torch.tensor(y)) ** 2).mean()).backward()
        norm = sum((p.grad.to_dense() ** 2).sum() for p in own.values()) ** 0.5
        for p in own.values():
            p.grad *= min(1, max_norm / norm.item())
        for opt in opts:
            opt.step()
            opt.zero_grad()
    return {k: x.detach().numpy() for k, x in own.items()}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("stepper", [tk.TrainStep, three_calls, in_pieces])
@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adam"])
def test_steps_are_pytorchs(name, stepper, torch):
    """The loss is small, so that it matters where Adam adds its eps."""
    model, data = Pairs(), batches(4, 9, 40, 5, 4, 6)
    expected = in_pytorch(torch, model, name, data)
    step = stepper(model, 1e-3 * MSE, getattr(optim, name)(0.1))
    for x, y in data:
        step(x, y)
    assert_close(model.state_dict(), expected)


@pytest.mark.parametrize("stepper", [tk.TrainStep, three_calls])
def test_clipped_steps_on_each_backend(stepper, backend, torch):
    model, data = Pairs(), [batch for seed in range(3) for batch in batches(12, 1 + seed)[:1]]
    expected = in_pytorch(torch, model, "Adam", data, 1e-3)
    step = stepper(model, 1e-3 * MSE, optim.chain(optim.clip_by_global_norm(1e-3), optim.Adam(0.1)))
    for x, y in data:
        step(x, y)
    assert_close(model.state_dict(), expected)


def in_a_scan(x, table):
    def step(ids, h):
        return pt.tanh(h + table[(ids + pt.argmax(h[0])) % 9])

    return pytensor.scan(step, x.T, table[x[:, 0]], return_updates=False)[-1]


USES = {
    "indexing": lambda x, table: table[x - 9].sum(1) * table[x[:, 0], :],
    "twice the same": lambda x, table: tk.functional.embedding(x[:, 0], table) * table[x[:, 0]],
    "tied": lambda x, table: pt.tanh(table[x[:, 0]] @ table.T)[:, :WIDTH],
    "slices": lambda x, table: table[x[:, 0]] * table[2:4].sum(0) + table[-1],
    "elements": lambda x, table: table[x[:, 0]] * table[x[:, 1], x[:, 2] % WIDTH][:, None],
    "scan": in_a_scan,
    "branch": lambda x, table: pytensor.ifelse(x[0, 0] > 9, table[x[:, 0]], 2 * table[x[:, 1]]),
}


@pytest.mark.parametrize("use", USES)
def test_any_use_of_a_table_gets_its_whole_gradient(use):
    dense, sparse = (Apply(USES[use], normal(ROWS, WIDTH)) for _ in range(2))
    sparse.weights[0].sparse = True
    steps = [
        tk.TrainStep(model, inner_product, optim.Adagrad(0.1, initial_accumulator_value=1))
        for model in (dense, sparse)
    ]
    for x, _ in batches(6, 3, 8):
        for step in steps:
            step(x, normal(len(x), WIDTH))
    assert_close(sparse.state_dict(), dense.state_dict())


@pytest.mark.parametrize("stepper", [tk.TrainStep, three_calls])
@pytest.mark.parametrize("use", ["layer", "indexing", "twice the same"])
def test_no_kernel_passes_over_the_table(use, stepper, monkeypatch, programs):
    """Only look-ups and writes of rows meet an array of its size, and no step copies one."""
    rows, plans, finish = 100_003, [], Plan.finish
    monkeypatch.setattr(Plan, "finish", lambda plan, *a: plans.append(plan) or finish(plan, *a))
    model, loss = Pairs(rows), MSE
    if use != "layer":
        model, loss = Apply(lambda *a: USES[use](*a)[:, :1], normal(rows, WIDTH)), inner_product
        model.weights[0].sparse = True
    opt = optim.skip_nonfinite(optim.chain(optim.clip_by_global_norm(1), optim.Adam()))
    step = stepper(model, loss, opt, **({"loss_scale": 8} if stepper is tk.TrainStep else {}))
    for x, y in batches(8, 9, 10):
        step(x, y)
    monkeypatch.setattr(TouchedRows, "search", None)
    monkeypatch.setattr(Schedule, "_plan", None)  # these plans serve other batches too
    for x, y in batches(11, 30, 7):
        step(x, y)

    def is_large(x):
        return not varies(x.block.nbytes) and x.block.nbytes >= rows

    steps = [s for plan in plans for s in plan.steps if any(map(is_large, (*s.writes, *s.reads)))]
    picks = {"Take", "AdvancedSubtensor", "AdvancedSubtensor1"}
    assert {s.label[1] for s in steps} - picks == {"TakeRows", "PutRows"}
    for s in steps:
        assert len({x.block.slot for x in (*s.writes, *s.reads) if is_large(x)}) == 1


def test_the_gradient_reads_as_a_dense_one():
    sparse, dense = Pairs(), Pairs(sparse=False)
    dense.load_state_dict(sparse.state_dict())
    total = tk.function(lambda: abs(sparse.table.weight.grad).sum())
    for i, (x, y) in enumerate(batches(4, 40, 40, 5, 4)):
        for model in (sparse, dense):
            if i in (3, 4):
                model.zero_grad_parameters()
            model.accumulate_gradients(x, y, MSE)
        expected = dense.table.weight.grad.get_value()
        assert_close(sparse.table.weight.grad.get_value(), expected)
        assert_close(total(), abs(expected).sum())


@pytest.mark.parametrize("how", ["set_value", "borrow", "interrupted"])
def test_rows_that_were_not_noted_are_stepped_and_cleared(how, monkeypatch):
    table, opt = layers.Embedding(ROWS, 1, sparse=True, weight_init=0), optim.SGD(1)
    grad, expected = table.weight.grad, np.zeros((ROWS, 1))
    expected[[7, 8]] = 1
    for _ in range(2):
        table.accumulate_gradients([1, 2], np.zeros((2, 1)), inner_product)
        opt.update_parameters(table)
        table.zero_grad_parameters()
    if how == "set_value":
        grad.set_value(expected)
    elif how == "borrow":
        grad.get_value(borrow=True)[...] = expected
    else:

        def interrupt(*_):
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(TouchedRows, "add", interrupt)
            with pytest.raises(KeyboardInterrupt):
                table.accumulate_gradients([7, 8], np.ones((2, 1)), inner_product)
    opt.update_parameters(table)
    assert_same(table.weight.get_value(), -expected)
    table.zero_grad_parameters()
    assert not grad.get_value().any()


class Signs:
    def init(self, params):
        return {name: {"sum": np.zeros(p.shape), "steps": 0} for name, p in params.items()}

    def update(self, grads, state, params):
        new = {k: {"sum": s["sum"] + grads[k], "steps": s["steps"] + 1} for k, s in state.items()}
        return {k: pt.sign(g) * abs(new[k]["sum"]) / new[k]["steps"] for k, g in grads.items()}, new


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(momentum=0.9), r"momentum would move every row.*'momentum': 0"),
        (optim.AdamW, r"weight_decay would move.*groups=\{'table.weight': \{'weight_decay': 0\}\}"),
        *((cls, f"{cls.__name__} cannot") for cls in (optim.RMSProp, optim.Adamax, optim.Muon)),
        *((cls, f"{cls.__name__} cannot") for cls in (optim.Lion, optim.Adadelta)),
        (lambda: optim.ema(optim.SGD()), "ema cannot update just some rows.*table.weight"),
        (lambda: optim.apply_every(2, optim.SGD()), "apply_every cannot"),
        (lambda: optim.chain(optim.add_noise(1, 1, 0), optim.SGD()), "add_noise cannot"),
        (lambda: optim.chain(optim.clip_weights(1), optim.SGD()), "clip_weights cannot"),
        (lambda: optim.skip_nonfinite(optim.chain(Signs(), optim.SGD())), "Signs.*works_on_rows"),
    ],
)
def test_a_transform_that_cannot_work_on_rows_says_so(make, message):
    model, ((x, y),) = Pairs(), batches(4)
    before = everything(model)
    with pytest.raises(ValueError, match=message):
        tk.TrainStep(model, MSE, make())(x, y)
    assert_same(everything(model), before)


def test_rules_that_leave_other_rows_alone_match_their_dense_steps():
    results = []
    for sparse in (False, True):
        tk.seed(0)
        model, signs = Pairs(sparse=sparse).astype("float64"), Signs()
        signs.works_on_rows = True
        groups = {"table.*": {"momentum": 0, "weight_decay": 0}}
        sgd = optim.SGD(0.1, 0.9, weight_decay=0.1, groups=groups)
        opt = optim.chain(optim.clip_by_value(0.3), signs, optim.clip_by_norm(0.5), sgd)
        step = three_calls(model, MSE, opt)
        for x, y in batches(4, 20, 5):
            step(x, y)
        results.append(model.state_dict())
    assert_close(*results, 1e-12)


@pytest.mark.parametrize("stepper", [tk.TrainStep, three_calls])
def test_a_failed_call_changes_nothing(stepper):
    model, opt, ((x, y),) = Pairs(), optim.Adam(0.1), batches(4)
    step = stepper(model, MSE, opt)
    step(x, y)
    before = model.state_dict() | opt.state_dict()
    with pytest.raises(ValueError, match=f"table .*indices from 0 to 29, got {ROWS}"):
        step(np.where(x == x[-1, -1], ROWS, x), y)
    opt.weight_decay = 0.1
    with pytest.raises(ValueError, match="weight_decay would move every row"):
        step(x, y)
    opt.weight_decay = 0
    assert_same(model.state_dict() | opt.state_dict(), before)


def test_an_overflow_changes_nothing():
    model, opt, ((x, y),) = Pairs(), optim.Adam(0.1), batches(4)
    step = tk.TrainStep(model, MSE, opt, loss_scale=8)
    step(x, y)
    before = model.state_dict() | opt.state_dict()
    step(x, y * np.inf)
    assert step.overflowed
    assert_same(model.state_dict() | opt.state_dict(), before)


def test_a_table_that_is_frozen_or_unused_stands_still():
    model, opt, ((x, y),) = Pairs(), optim.Adam(0.1), batches(4)
    model.spare = layers.Embedding(3, 2, sparse=True)
    step = three_calls(model, MSE, opt)
    step(x, y)
    before = model.table.freeze().state_dict()
    step(x, y)
    assert_same(model.table.state_dict(), before)
    assert not any("spare" in name for name in opt.state_dict())


def test_training_goes_on_from_a_checkpoint_or_a_copy(tmp_path):
    model, opt, (first, second, *data) = Pairs(), optim.Adam(0.1), batches(4, 9, 5, 6)
    three_calls(model, MSE, opt)(*first)
    tk.save(tmp_path / "run", model, opt)
    tk.load(tmp_path / "run", *(loaded := (Pairs(), optim.Adam())))
    for each in (model, loaded[0]):
        each.zero_grad_parameters()
        each.accumulate_gradients(*second, MSE)
    copies = [loaded, copy.deepcopy((model, opt)), pickle.loads(pickle.dumps((model, opt)))]
    for each, own in [(model, opt), *copies]:
        own.update_parameters(each)
        for x, y in data:
            three_calls(each, MSE, own)(x, y)
        assert_same(each.state_dict() | own.state_dict(), model.state_dict() | opt.state_dict())


def test_sparsity_can_be_switched_and_survives_a_new_weight():
    table, opt = layers.Embedding(4, 1, sparse=True), optim.Adam(0.1)
    table.weight = tk.Parameter(np.zeros((4, 1)))
    step, moved = tk.TrainStep(table, inner_product, opt), []
    assert repr(table) == "Embedding(4, 1, sparse=True)"
    for row in range(3):
        table.sparse &= row < 2
        before = table.weight.get_value()
        step([row, row], np.ones((2, 1)))
        moved.append(np.flatnonzero(table.weight.get_value() != before).tolist())
    assert moved == [[0], [1], [0, 1, 2]]
