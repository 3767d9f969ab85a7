import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from toolkit.kernels.plan import Plan


def elements(array, memory):
    return as_strided(memory[array.start :], array.shape, [8 * s for s in array.strides])


@pytest.mark.parametrize("seed", range(50))
def test_views_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    shape, order = tuple(map(int, rng.choice([1, 2, 4, 6], 4))), rng.permutation(4)
    memory = np.arange(np.prod(shape))
    cuts = [slice(None, None, int(step)) for step in rng.choice([1, 1, 2, -1], 3)]
    expected = memory.reshape(shape).transpose(order)[(*cuts, -1)]
    view = Plan(1).empty(shape, "int64").transpose(*order).take(*cuts, -1)
    np.testing.assert_array_equal(elements(view, memory), expected)
    for new in [(expected.size,), (1, len(expected), expected[0].size), (*expected.shape, 1)]:
        reshaped = view.reshaped(new)
        assert (reshaped is not None) == np.shares_memory(expected.reshape(new), memory)
        if reshaped:
            np.testing.assert_array_equal(elements(reshaped, memory), expected.reshape(new))


def test_no_kernel_is_planned_on_a_view_that_leaves_its_array():
    plan = Plan(1)
    x = plan.empty((4,), "float32")
    for view in (x.view((5,), (1,)), x.view((2,), (-1,)), x.view((4,), (1,), 1)):
        with pytest.raises(ValueError, match="outside"):
            plan.copy(view)
