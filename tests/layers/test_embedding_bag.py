"""Bags of any lengths, against PyTorch."""

import numpy as np
import pytest
from support import assert_close, inner_product, normal

from toolkit import functional, layers


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("form", "backend"),
    [
        *((form, "numba") for form in ("matrix", "offsets", "last offset")),
        *(("offsets", backend) for backend in ("python", "jax")),
    ],
    indirect=["backend"],
)
def test_values_and_gradients(mode, form, backend, torch):
    rng = np.random.default_rng(0)
    options = {"mode": mode, "padding_idx": 2, "include_last_offset": form == "last offset"}
    weight = np.round(normal(7, 5))  # with ties, and a padding row that is not zero
    ours = layers.EmbeddingBag(7, 5, sparse=True, weight_init=weight, **options)
    theirs = torch.nn.EmbeddingBag(7, 5, _weight=torch.tensor(weight), **options)
    for lengths in [[3, 0, 1, 6, 0], [0, 2], [0, 0], [9, 1, 1]][: 1 if backend == "jax" else 4]:
        shape = (len(lengths), lengths[0] + 2) if form == "matrix" else sum(lengths)
        bounds = np.cumsum([0, *lengths])
        inputs = (
            rng.integers(7, size=shape),
            {"matrix": None, "offsets": bounds[:-1], "last offset": bounds}[form],
            rng.normal(size=shape).astype("float32") if mode == "sum" else None,
        )
        dout = normal(len(lengths), 5)
        ours.zero_grad_parameters()
        theirs.zero_grad()
        _, output = ours.accumulate_gradients(inputs, dout, inner_product, return_output=True)
        expected = theirs(*(x if x is None else torch.tensor(x) for x in inputs))
        expected.backward(torch.tensor(dout))
        assert_close(output, expected.detach().numpy())
        assert_close(ours.weight.grad.get_value(), theirs.weight.grad.numpy())
    assert ours.cache_info().compiles == 1


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ([[0, 1]], {}, r"shape \(bags, length\), or a vector and offsets, got \(2,\)"),
        ([[[0, 1]], [0]], {}, "or a vector and offsets"),
        ([[0, 4], [0, 1]], {}, "indices from 0 to 3, got 4"),
        ([[0, 1], [1, 1]], {}, "offsets that start with 0"),
        ([[0, 1], [0, 3]], {}, "offsets from 0 to 2, got 3"),
        ([[0, 1], [0, 2, 1]], {}, "offsets that do not decrease"),
        ([[0, 1], [0, 1]], {"include_last_offset": True}, "last offset to be the input's length"),
        ([[0, 1], [0, 1], [1.0, 2.0]], {}, "per_sample_weights needs mode='sum'"),
        ([[0, 1], [0, 1], [1.0, 2.0, 3.0]], {"mode": "sum"}, r"shape \(2,\), got \(3,\)"),
    ],
)
def test_bad_input_is_refused(inputs, options, message):
    with pytest.raises(ValueError, match=f"EmbeddingBag: .*{message}"):
        layers.EmbeddingBag(4, 2, **options).forward(*inputs)


def test_the_function_takes_arrays():
    weight = np.array([[1.0, 8.0], [4.0, 2.0]])
    output = functional.embedding_bag([0, 1, 1], weight, [0, 2], mode="max")
    assert output.tolist() == [[4, 8], [4, 2]]
