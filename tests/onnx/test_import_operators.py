"""The converters: on ONNX's own tests, against onnxruntime on random settings, and round trips."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from catalogue import CASES
from exchange import Spread, arrays_for, cases, outcome, saved
from support import assert_close, normal

import toolkit as tk
from toolkit.graph import tree

SHARES = 4


@pytest.mark.parametrize(
    "share", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, SHARES))]
)
def test_onnxs_own_tests_pass_or_are_refused(share, tmp_path):
    tk.set_backend("python")
    results = {case.name: outcome(case, tmp_path / "m.onnx") for case in cases()[share::SHARES]}
    assert {name: why for name, (kind, why) in results.items() if kind == "wrong"} == {}
    assert Counter(kind for kind, _ in results.values())["passed"] > 0.8 * len(results)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_layer_and_loss_survives_a_round_trip(case, tmp_path):
    tk.set_backend("python")
    model, leaves = Spread(case.ours()).eval(), []
    for variable in model.buffers():
        variable.set_value(variable.numpy() + 1)
    given = arrays_for({"inputs": list(case.inputs) or None, "named": case.named}, case.domain)
    tk.export_onnx(model, given, tmp_path / "m.onnx")
    imported = tk.import_onnx(tmp_path / "m.onnx")
    tree.flatten(given, leaves)
    outputs = (tree.leaves_by_path(y).values() for y in (imported(*leaves), model.forward(given)))
    for got, want in zip(*outputs, strict=True):
        assert got.dtype == want.dtype
        assert_close(got, want)
    assert dict(imported.named_parameters()).keys() == dict(model.named_parameters()).keys()


def window(rng, op_type):
    axes = int(rng.integers(1, 4))

    def draw(low, high):
        return rng.integers(low, high, axes).tolist()

    size, attributes = draw(1, 4), {"strides": draw(1, 4)}
    if rng.random() < 0.4:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        attributes["strides"] = np.minimum(attributes["strides"], size).tolist()
    else:
        attributes |= {"pads": [int(rng.integers(n)) for n in size * 2], "dilations": draw(1, 3)}
    arrays = {}
    if op_type.startswith("Conv"):
        attributes["group"] = groups = int(rng.integers(1, 3))
        arrays = {"w": normal(4, 4 // groups, *size), "b": normal(4)}
    else:
        attributes |= {
            "kernel_shape": size,
            "ceil_mode": int(rng.integers(2)) * ("pads" in attributes),
        }
    if op_type == "AveragePool":
        attributes |= {"count_include_pad": int(rng.integers(2)), "dilations": [1] * axes}
    if op_type == "ConvTranspose":
        attributes["output_padding"] = [int(rng.integers(n)) for n in attributes["strides"]]
    return attributes, arrays, [(2, 4, *draw(6, 10)) for _ in range(2)]


def resize(rng, _):
    places = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    attributes = {
        "mode": str(rng.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": (place := str(rng.choice(places))),
        "nearest_mode": str(
            rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
        ),
    }
    scales = np.float32([1, 1, *rng.choice([0.5, 0.75, 1.5, 2, 4], 2)])
    sizes = {"": None, "sizes": np.array([2, 3, *rng.choice([1, 5, 9, 17], 2)])}
    by_scale = place != "align_corners" and rng.random() < 0.5
    arrays = {"roi": np.float32([])} | ({"scales": scales} if by_scale else sizes)
    return attributes, arrays, [(2, 3, 4, 8), (2, 3, 16, 4)]


def slicing(rng, _):
    starts, ends = rng.choice([*range(-7, 8), 2**63 - 2, 1 - 2**63], (2, 2))
    arrays = {"starts": starts, "ends": ends, "axes": np.array([-1, 0])}
    return {}, arrays | {"steps": rng.choice([-2, -1, 1, 3], 2)}, [(3, 2, 6), (5, 2, 4)]


def recurrent(rng, op_type):
    ways, wide = int(rng.integers(1, 3)), 3 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type]
    direction = "bidirectional" if ways == 2 else str(rng.choice(["forward", "reverse"]))
    attributes = {"hidden_size": 3, "direction": direction}
    attributes |= {"linear_before_reset": int(rng.integers(2))} if op_type == "GRU" else {}
    arrays = {"w": normal(ways, wide, 4), "r": normal(ways, wide, 3), "b": normal(ways, 2 * wide)}
    arrays |= {"lengths": np.int32([4, 2]), "h": normal(ways, 2, 3)}
    if op_type == "LSTM":
        arrays |= {"c": normal(ways, 2, 3, seed=1)} | (
            {"p": normal(ways, 9)} if rng.random() < 0.5 else {}
        )
    return attributes, arrays, [(4, 2, 4), (6, 2, 4)]


DRAWN = {
    **dict.fromkeys(["Conv", "ConvTranspose", "MaxPool", "AveragePool"], window),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], recurrent),
    "Resize": resize,
    "Slice": slicing,
}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("op_type", DRAWN)
def test_random_settings_on_open_lengths_agree_with_onnxruntime(op_type, seed, tmp_path):
    attributes, arrays, shapes = DRAWN[op_type](np.random.default_rng(seed), op_type)
    outputs = ["y", "h_last"][: 1 + (DRAWN[op_type] is recurrent)]
    node = onnx.helper.make_node(op_type, ["x", *arrays], outputs, **attributes)
    arrays.pop("", None)
    path = saved(tmp_path, [node], {"x": [None] * len(shapes[0])}, outputs, arrays)
    model, session = tk.import_onnx(path), onnxruntime.InferenceSession(path)
    for x in (normal(*shape) for shape in shapes):
        expected = session.run(None, {"x": x})
        try:
            got = tree.leaves_by_path(model(x)).values()
        except ValueError as error:
            if "too short for a slice of one element" in str(error) and not expected[0].size:
                continue
            raise
        for ours, theirs in zip(got, expected, strict=True):
            assert_close(ours, theirs)
