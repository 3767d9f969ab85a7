import numpy as np
import pytensor.tensor as pt
from support import assert_close, normal

import toolkit as tk
from toolkit.backends.packing import MOST_OUTPUTS


def test_many_outputs_keep_their_shapes_and_dtypes(backend):
    def function(x, xp=pt):
        parts = [
            x,
            x.T,
            x[:0],
            x.sum(),
            x > 0,
            x.argmax(1),
            x[..., None],
            xp.sign(x).astype("int8"),
        ]
        return [*parts, x[0].astype("float64"), x]

    compiled = tk.function(function)
    for rows in (3, 5):
        found, expected = compiled(normal(rows, 4)), function(normal(rows, 4), np)
        assert len(found) > MOST_OUTPUTS
        for y, right in zip(found, expected, strict=True):
            assert (np.shape(y), y.dtype) == (right.shape, right.dtype)
            assert_close(y.astype(float), right.astype(float))
        found[0][...] = 0
        assert_close(found[-1], expected[-1])
