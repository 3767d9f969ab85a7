import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from support import Apply, assert_close, assert_same, batch, everything, gradients, mlp, normal

import toolkit as tk
from toolkit import layers, losses, optim


def lines(capsys):
    return capsys.readouterr().out.splitlines()


def test_print_shows_real_values_on_every_call_even_if_nothing_uses_them(backend, capsys):
    def function(x):
        tk.debug.print("twice", 2 * x)
        return tk.debug.print("parts", {"n": x.shape[0], "sum": x.sum()})["sum"]

    model = Apply(function)
    assert [model.forward(x) for x in ([1.0, 2.0], [1.0, 2.0, 4.0])] == [3, 7]
    assert lines(capsys) == [
        *("twice, shape (2,): [2. 4.]", "parts['n']: 2", "parts['sum']: 3.0"),
        *("twice, shape (3,): [2. 4. 8.]", "parts['n']: 3", "parts['sum']: 7.0"),
    ]


def test_print_in_nested_loops_comes_in_order_and_once_in_a_gradient_call(backend, capsys):
    def function(x, w):
        def inner(item, total):
            tk.debug.print("item", item * w)
            return total + item * w

        def outer(row, total):
            new = pytensor.scan(inner, row, total, return_updates=False)[-1]
            return tk.debug.print("total", new)

        tk.debug.print("before", w)
        totals = pytensor.scan(outer, x, pt.zeros((), x.dtype), return_updates=False)
        return tk.debug.print("after", totals[-1])

    model = Apply(function, 2.0)
    model.accumulate_gradients([[1.0, 2.0], [3.0, 4.0]], None, lambda y, _: y)
    assert gradients(model)["weights.0"] == 10
    assert lines(capsys) == [
        "before: 2.0",
        *("item [step 0] [step 0]: 2.0", "item [step 0] [step 1]: 4.0", "total [step 0]: 6.0"),
        *("item [step 1] [step 0]: 6.0", "item [step 1] [step 1]: 8.0", "total [step 1]: 20.0"),
        "after: 20.0",
    ]


def test_print_in_a_cell_a_map_and_a_compiled_loop(capsys):
    class Total(tk.Module):
        hidden_size = 1

        def symb_forward(self, x, h):
            tk.debug.print("h", h.sum())
            return h + x

    def square(x):
        tk.debug.print("x", x + 1)
        return x * x

    layers.Recurrent(Total()).forward([[[1.0], [2.0]]])
    assert tk.vmap(tk.grad(square))([1.0, 2.0]).tolist() == [2, 4]
    tk.minimize(square, 4.0, optim.SGD(0.25), 2)
    assert lines(capsys) == [
        *("h [step 0]: 0.0", "h [step 1]: 1.0", "x, shape (2,): [2. 3.]"),
        *("x [step 0]: 5.0", "x [step 1]: 3.0"),
    ]


@pytest.mark.parametrize("failing", [lambda x: x[5], lambda x: x[0, 0]], ids=["running", "tracing"])
def test_print_shows_what_came_before_a_failure(failing, capsys):
    with pytest.raises(ValueError, match="Apply"):
        Apply(lambda x: failing(tk.debug.print("x", -x))).forward([1.0, 2.0])
    assert lines(capsys) == ["x, shape (2,): [-1. -2.]"]


def test_print_outside_the_toolkits_calls(capsys):
    x = pt.dscalar()
    assert pytensor.function([x], tk.debug.print("x", x) + 1, mode="FAST_COMPILE")(2) == 3
    assert tk.debug.print("array", [1, 2]) == [1, 2]
    assert lines(capsys) == ["x: 2.0", "array, shape (2,): [1 2]"]


def test_inspect_gives_pytorchs_activations_and_gradients(torch):
    def build(nn):
        body = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3), nn.Sigmoid()
        return nn.Sequential(*body)

    ours, theirs, x, target = build(layers), build(torch.nn), normal(8, 4), normal(8, 3) > 0
    ours.load_state_dict(theirs.state_dict())
    report, outputs = tk.debug.inspect(ours, x, target, losses.BCE()), [torch.tensor(x)]
    for layer in theirs:
        outputs.append(layer(outputs[-1]))
        outputs[-1].retain_grad()
    (loss := torch.nn.BCELoss()(outputs[-1], torch.tensor(target).float())).backward()
    assert report.loss == pytest.approx(loss.item())
    for i, y in enumerate(outputs[1:]):
        assert_close(report[str(i)].value, y.detach())
        assert_close(report[str(i)].gradient, y.grad)
    for name, p in theirs.named_parameters():
        assert_close(report[name].gradient, p.grad)
    assert report["2"].statistics.zeros == (outputs[3] == 0).float().mean().item()


def test_inspect_changes_nothing_and_names_repeated_and_nested_outputs():
    relu, lstm = layers.ReLU(), layers.LSTM(4, 2)
    model = layers.Sequential(relu, layers.BatchNorm(3), layers.Dropout(), relu, lstm)
    before = everything(model)
    report = tk.debug.inspect(model, normal(2, 3, 4), None, lambda y, _: y[0].sum())
    assert_same(everything(model), before)
    assert list(report.layers)[3:] == ["0", "0#2", "1", "2", "4[0]", "4[1][0]", "4[1][1]"]


def test_the_report_flags_what_is_not_finite_and_needs_no_loss():
    report = tk.debug.inspect(mlp(layers.Lambda(pt.log)), batch()[0])
    flagged = [line.split()[0] for line in repr(report).splitlines() if "value not finite" in line]
    assert flagged == ["Sequential", "1", "2", "3"]
    assert (report.loss, report["0"].gradient) == (None, None)
    assert report._repr_html_().count("<tr>") == 10


class Faulty(tk.Module):
    def __init__(self, kind):
        self.kind, self.linear = kind, layers.Linear(4, 3)

    def symb_forward(self, x):
        y = self.linear(x)  # layer
        if self.kind == "shapes":
            y = y + x  # shapes
        if self.kind == "rank":
            y = y[:, :, 0]  # rank
        if self.kind == "loop":

            def step(i):
                return y[i + 100]  # loop

            y = pytensor.scan(step, pt.arange(8), return_updates=False)
        if self.kind == "nan":
            y = pt.log(y - 100)  # nan
        if self.kind == "backward":
            y = pt.sqrt(y - y)  # backward
        return y


@pytest.mark.parametrize("kind", ["layer", "shapes", "rank", "loop", "nan", "backward"])
def test_an_error_shows_the_users_own_line(kind):
    x, y = batch(features=4 + (kind == "layer"))
    with pytest.raises((ValueError, FloatingPointError)) as caught:
        tk.fit(
            Faulty(kind), x, y, loss=losses.CrossEntropy(), optimizer=optim.SGD(), progress=False
        )
    (note,) = [note for note in caught.value.__notes__ if __file__ in note]
    assert note.endswith(f"# {kind}")


class Pick(tk.Module):
    def symb_forward(self, table, rows):
        def step(row):
            return table[row] * 0.5  # pick

        return pytensor.scan(step, rows, return_updates=False)


class TwoPicks(tk.Module):
    """Scans with equal bodies, each inside another scan."""

    def __init__(self):
        self.first, self.second = Pick(), Pick()

    def symb_forward(self, table, a, b):
        def over(pick, rows):
            return pytensor.scan(lambda row: pick(table, row), rows, return_updates=False)

        return over(self.first, a) + over(self.second, b)


@pytest.mark.parametrize("culprit", ["first", "second"])
def test_an_error_in_a_scan_names_the_module_and_line_inside_it(culprit):
    rows = {"first": [[0, 1]], "second": [[0, 1]], culprit: [[0, 9]]}
    with pytest.raises(ValueError, match=rf"TwoPicks\.{culprit}\b.*index 9") as caught:
        TwoPicks().forward(normal(3, 2), *map(np.array, rows.values()))
    assert caught.value.__notes__[-1].endswith("# pick")


class Cell(tk.Module):
    def __init__(self, kind):
        self.kind, self.linear = kind, layers.Linear(4, 4)

    def symb_forward(self, x, older, old):
        h = pt.tanh(self.linear(x) + older - old)
        if self.kind == "forward":
            return h * pt.log(x.min() + 50)  # forward
        return h * pt.sqrt((h - h).sum() + x.min() + 100)  # backward


class Looping(tk.Module):
    def __init__(self, kind, is_nested):
        self.cell, self.is_nested = Cell(kind), is_nested

    def symb_forward(self, x):
        def last_of(row):
            first = {"initial": pt.zeros((2, 4), "float32"), "taps": [-2, -1]}
            return pytensor.scan(self.cell, row, first, return_updates=False)[-1]

        if self.is_nested:
            return pytensor.scan(last_of, x, return_updates=False)
        return pt.stack([last_of(x[0]), last_of(x[1])])


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("kind", ["forward", "backward"])
def test_a_nan_is_followed_into_a_scan(kind, is_nested, monkeypatch):
    def used_memory(op, node, shape, outputs):
        outputs[0][0] = np.full(shape, np.nan, op.dtype)

    monkeypatch.setattr(pt.basic.AllocEmpty, "perform", used_memory)
    x = normal(2, 5, 4)
    x[1, 2, 0] = -100
    blamed = {"forward": "the loss is nan: ", "backward": "sqrt in "}[kind] + r"Looping\.cell "
    model, y = Looping(kind, is_nested), np.array([0, 1])
    with pytest.raises(FloatingPointError, match=blamed) as caught:
        tk.fit(model, x, y, loss=losses.CrossEntropy(), optimizer=optim.SGD(), progress=False)
    assert caught.value.__notes__[-1].endswith(f"# {kind}")


def test_a_model_shows_as_a_tree_in_a_notebook():
    html = mlp(layers.Lambda(lambda x: x), layers.LoRA(layers.Linear(6, 6), 1))._repr_html_()
    assert html.count("<details") == html.count("</details>") == 2
    assert all(part in html for part in ("&lt;lambda&gt;", "105 parameters, 42 frozen", "train"))
    assert "(8, 3)</td>" in tk.summary(mlp(), batch()[0])._repr_html_()
