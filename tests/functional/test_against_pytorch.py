"""Values and gradients of `toolkit.functional`, on operands whose lengths are unknown."""

import numpy as np
import pytest
from support import assert_close, normal

import toolkit as tk
from toolkit import functional

ACTIVATIONS = """celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu
relu6 selu sigmoid silu softplus softsign tanh"""
IDS = np.array([[0, 4, 2], [4, 4, 1]])
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 0, 1]], bool)
ATTENTION = "scaled_dot_product_attention"

# A name, the operands (a tuple is the shape of one to differentiate for), and the other arguments.
ON_KERNELS = [
    ("linear", [(2, 3, 4), (5, 4), (5,)], []),
    ("conv1d", [(2, 4, 9), (6, 2, 3), (6,)], [2, 1, 2, 2]),
    ("conv2d", [(2, 3, 6, 7), (4, 3, 3, 5)], [None, 1, "same"]),
    ("conv_transpose2d", [(2, 4, 3, 4), (4, 3, 3, 2), (6,)], [(2, 3), (1, 0), 1, 2, (1, 2)]),
    ("batch_norm", [(4, 3, 5), None, None, (3,), (3,)], [True]),
    (ATTENTION, [(2, 4, 3, 6), (2, 2, 5, 6), (2, 2, 5, 2), MASK], {"enable_gqa": True}),
]
OTHERS = [
    *((name, [(3, 8)], []) for name in ACTIVATIONS.split()),
    ("leaky_relu", [(3, 4)], [0.3]),
    ("elu", [(3, 4)], [0.3]),
    ("celu", [(3, 4)], [0.3]),
    ("gelu", [(3, 4)], {"approximate": "tanh"}),
    ("softplus", [(3, 4)], [2, 1]),
    ("hardtanh", [(3, 4)], [-0.3, 2]),
    ("glu", [(4, 3)], [0]),
    ("prelu", [(2, 3, 4), (3,)], []),
    ("prelu", [(2, 3, 4), (1,)], []),
    ("softmax", [(2, 3, 4)], [1]),
    ("log_softmax", [(2, 3)], {"dim": 0}),
    ("linear", [(4,), (5, 4)], []),
    ("bilinear", [(2, 3, 4), (2, 3, 2), (5, 4, 2), (5,)], []),
    ("pixel_shuffle", [(2, 8, 3, 2)], [2]),
    ("pixel_unshuffle", [(2, 2, 4, 6)], [2]),
    ("unfold", [(2, 3, 5, 6)], [(2, 3), 1, 1, 2]),
    ("fold", [(2, 8, 12)], [(4, 5), 2]),
    ("embedding", [IDS, (5, 3)], []),
    ("embedding", [IDS, (5, 3)], [-1]),
    ("embedding_bag", [IDS, (5, 3)], []),
    ("embedding_bag", [IDS.ravel(), (5, 3), np.array([0, 2, 2])], {"mode": "sum"}),
    ("conv3d", [(1, 2, 3, 4, 5), (2, 2, 2, 1, 3), (2,)], [(1, 2, 1), (1, 0, 1)]),
    ("conv_transpose1d", [(2, 2, 4), (2, 3, 3)], [None, 2, 1, 1]),
    ("conv_transpose3d", [(1, 2, 2, 3, 2), (2, 1, 2, 2, 1), (1,)], []),
    ("max_pool1d", [(2, 3, 8)], [3, 2, 1, 2, True]),
    ("max_pool2d", [(2, 3, 5, 6)], [2]),
    ("max_pool3d", [(2, 2, 4, 4, 5)], [(2, 1, 2)]),
    ("avg_pool1d", [(2, 3, 8)], [3, 2, 1, True, False]),
    ("avg_pool2d", [(2, 3, 5, 6)], [3, None, 1]),
    ("avg_pool3d", [(2, 2, 4, 4, 5)], [2]),
    *(
        (f"adaptive_{kind}_pool{axes}d", [(2, 2, *(5, 4, 3)[:axes])], [size])
        for kind in ("max", "avg")
        for axes, size in ((1, 3), (2, (None, 3)), (3, 2))
    ),
    ("batch_norm", [(4, 3), normal(3), 1 + normal(3) ** 2, (3,), (3,)], [False, 0.1, 0.5]),
    ("batch_norm", [(4, 3), None, None], {"training": True}),
    ("layer_norm", [(2, 3, 4), [3, 4], (3, 4), (3, 4)], [0.1]),
    ("layer_norm", [(2, 4), [4], None, (4,)], []),
    ("rms_norm", [(2, 3, 4), [4], (4,)], []),
    ("group_norm", [(2, 6, 3), 2, (6,), (6,)], []),
    ("instance_norm", [(2, 3, 4), None, None, (3,), (3,)], []),
    ("instance_norm", [(2, 3, 4), normal(3), 1 + normal(3) ** 2], {"use_input_stats": False}),
    *(("normalize", [(2, 3, 4)], [p]) for p in (2, 1, 3, 0.5, np.inf)),
    ("normalize", [(2, 3, 4)], [2, (0, -1), 8.0]),
    ("cosine_similarity", [(4, 1, 3), (5, 3)], [-1]),
    ("cosine_similarity", [(4, 1), (4, 3)], []),
    *(
        ("pad", [(2, 3, 4, 5)], [amounts, mode])
        for mode in ("constant", "reflect", "replicate", "circular")
        for amounts in ((1, 2, 3, 0), (-1, 2, 1, -2))
    ),
    ("pad", [(2, 3)], [(1, 0), "constant", -1.5]),
    ("interpolate", [(2, 3, 4)], [7]),
    ("interpolate", [(2, 3, 4, 5)], [(7, 3), None, "nearest-exact"]),
    ("interpolate", [(2, 3, 4, 5)], [None, (1.7, 0.5), "bilinear"]),
    ("interpolate", [(2, 3, 4, 5)], [None, 1.5, "bicubic"]),
    ("interpolate", [(2, 3, 4, 5)], [(7, 3), None, "bicubic", True]),
    *((f"dropout{rank}", [(2,) * axes], [0.5, False]) for rank, axes in (("", 1), ("1d", 3))),
    *((f"dropout{axes}d", [(2,) * (axes + 2)], [1.0]) for axes in (2, 3)),
    (ATTENTION, [(3, 4), (5, 4), (5, 2)], {"is_causal": True, "scale": 0.3}),
    (ATTENTION, [(2, 2, 3, 4), (2, 1, 5, 4), (2, 1, 5, 2), (2, 1, 1, 5)], []),
]


def compare(name, operands, others, torch):
    varied = [i for i, x in enumerate(operands) if isinstance(x, tuple)]
    values = [3 * normal(*operands[i], seed=i) for i in varied]
    rest, named = ([], others) if isinstance(others, dict) else (others, {})

    def call(library, arrays, convert=lambda x: x):
        given = dict(zip(varied, arrays, strict=True))
        fixed = [convert(x) if isinstance(x, np.ndarray) else x for x in operands]
        return getattr(library, name)(*map(given.get, range(len(fixed)), fixed), *rest, **named)

    tensors = [torch.tensor(x, requires_grad=True) for x in values]
    expected = call(torch.nn.functional, tensors, torch.tensor)
    dout = normal(*expected.shape, seed=9)
    expected.backward(torch.tensor(dout))
    value, grads = tk.value_and_grad(lambda xs: call(functional, xs))(tuple(values), dout=dout)
    assert value.dtype == "float32"
    assert_close(value, expected.detach())
    for grad, tensor in zip(grads, tensors, strict=True):
        assert_close(grad, tensor.grad, 3e-5)


def test_every_function_has_a_case():
    missing = set(functional.__all__) - {name for name, _, _ in ON_KERNELS + OTHERS}
    assert missing == {"functional_call", "grad", "value_and_grad", "one_hot"}


@pytest.mark.parametrize("case", ON_KERNELS, ids=lambda case: case[0])
@pytest.mark.parametrize("backend", ["numba", "python", "jax"], indirect=True)
def test_on_each_backend(case, backend, torch):
    compare(*case, torch)


@pytest.mark.parametrize("case", OTHERS, ids=lambda case: case[0])
def test_by_the_definitions(case, torch):
    tk.set_backend("python")  # the layers' catalogue runs the same ops on the other backends
    compare(*case, torch)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_normalize_at_zero(p, torch):
    tk.set_backend("python")
    x, dout = np.float32([[0, 0, 0], [0, 3, 4]]), normal(2, 3)
    tensor = torch.tensor(x, requires_grad=True)
    torch.nn.functional.normalize(tensor, p, eps=0.1).backward(torch.tensor(dout))
    assert_close(tk.grad(lambda x: functional.normalize(x, p, eps=0.1))(x, dout=dout), tensor.grad)


def test_one_hot_and_padded_integers(torch):
    tk.set_backend("python")
    theirs, ids = torch.nn.functional, torch.tensor(IDS)
    pairs = [
        (functional.one_hot(IDS), theirs.one_hot(ids)),
        (functional.one_hot(IDS, 7), theirs.one_hot(ids, 7)),
        (functional.pad(IDS, (1, 2), value=-100), theirs.pad(ids, (1, 2), value=-100)),
        (functional.pad(IDS, (2, 1), "reflect"), theirs.pad(ids, (2, 1), "reflect")),
        (functional.pad(MASK, (0, 1), value=True), theirs.pad(torch.tensor(MASK), (0, 1), value=1)),
    ]
    for got, want in pairs:
        np.testing.assert_array_equal(got, want.numpy(), strict=True)


def test_a_hypernetwork_with_a_shared_weight_trains_like_pytorchs(torch):
    def network(F, x, code, matrix):  # noqa: N803
        weight = F.linear(code, matrix).reshape((x.shape[1], x.shape[1], code.shape[0], -1))
        hidden = F.gelu(F.conv2d(x, weight, stride=2, padding=1))
        hidden = F.layer_norm(hidden, hidden.shape[2:])
        y = F.conv_transpose2d(hidden, weight, stride=2)
        return F.pad(y, (0, x.shape[3] - y.shape[3])) + F.interpolate(x, (y.shape[2], x.shape[3]))

    class Hyper(tk.Module):
        def __init__(self):
            self.matrix = tk.Parameter(normal(24, 3))

        def symb_forward(self, x, code):
            return network(functional, x, code, self.matrix)

    model, code = Hyper(), normal(3)
    step = tk.TrainStep(model, lambda y, _: (y**2).mean(), tk.optim.SGD(0.01))
    matrix = torch.tensor(normal(24, 3), requires_grad=True)
    optimizer = torch.optim.SGD([matrix], 0.01)
    for x in (normal(2, 2, 6, 7), normal(3, 2, 5, 4)):
        optimizer.zero_grad()
        loss = (
            network(torch.nn.functional, torch.tensor(x), torch.tensor(code), matrix) ** 2
        ).mean()
        loss.backward()
        optimizer.step()
        assert_close(step((x, code), None), loss.detach())
    assert_close(model.matrix.get_value(), matrix.detach())


def test_gradient_calls_move_the_running_statistics(torch):
    class Norm(tk.Module):
        def __init__(self):
            self.mean, self.var = tk.Buffer(np.zeros(3)), tk.Buffer(np.ones(3))
            self.weight = tk.Parameter(np.ones(3))

        def symb_forward(self, x):
            return functional.batch_norm(x, self.mean, self.var, self.weight, None, True, 0.3)

    tk.set_backend("python")
    model, x, mean, var = Norm(), normal(5, 3), torch.zeros(3), torch.ones(3)
    model.forward(x)
    model.accumulate_gradients(x, x, tk.losses.MSE())
    torch.nn.functional.batch_norm(torch.tensor(x), mean, var, None, None, True, 0.3)
    assert_close(model.state_dict(), {"mean": mean, "var": var, "weight": np.ones(3)})
