import numpy as np
import pytest

from toolkit.kernels.interface import kernel_in

SOURCE = """
#include "common.h"
typedef struct {
    i64 left, right;
} pair;
typedef struct {
    i64 count, sizes[2]; /* a comment; with i64 punctuation, */
    double eps;
    pair inner;
    i64 rest[];
} probe_args;
KERNEL(probe, probe_args) { return 0; }
"""
ARGS = {"inner": {"right": 5, "left": 4}, "eps": 1, "sizes": (2, 3), "count": True}


def test_arguments_go_by_name_in_the_order_and_types_of_the_struct():
    one = np.float64(1).view("int64")
    assert kernel_in(SOURCE, "probe").encode(ARGS) == [1, 2, 3, one, 4, 5]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (ARGS | {"extra": 1}, "probe_args has the fields"),
        (ARGS | {"inner": {"left": 4}}, "pair has the fields"),
        (ARGS | {"sizes": (2, 3, 4)}, "has 6 words, got 7"),
    ],
)
def test_arguments_that_do_not_fit_the_struct_are_refused(args, message):
    with pytest.raises(TypeError, match=message):
        kernel_in(SOURCE, "probe").encode(args)
