"""What `import_onnx` makes of a file, and what it refuses."""

import copy
import pickle

import numpy as np
import onnx
import onnxruntime
import pytensor
import pytensor.tensor as pt
import pytest
from exchange import saved
from onnx.helper import make_node
from support import assert_close, assert_same, normal

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.onnx import UnsupportedError, converter
from toolkit.onnx.importing import table

X, Y = normal(8, 4), np.arange(8) % 3


@pytest.fixture
def path(tmp_path):
    arrays = {"fc/w:0": normal(4, 6), "gain": np.ones(6), "shift": np.zeros(6), "mean": normal(6)}
    arrays |= {"var": np.full(6, 2.0), "ratio": 0.25, "heat": 2.0, "head.w": normal(3, 6)}
    arrays |= {"head.b": np.zeros(3), "mask": np.array([0, 0, -np.inf])}
    nodes = [
        make_node("MatMul", ["x", "fc/w:0"], ["/fc/out"]),
        make_node("BatchNormalization", ["/fc/out", "gain", "shift", "mean", "var"], ["normed"]),
        make_node("Dropout", ["normed", "ratio"], ["dropped"]),
        make_node("Div", ["dropped", "heat"], ["features"]),
        make_node("Gemm", ["features", "head.w", "head.b"], ["scores"], "head", transB=1),
        make_node("Max", ["scores", "mask"], ["y"]),
    ]
    arrays = {name: np.float32(value) for name, value in arrays.items()}
    return saved(tmp_path, nodes, {"x": ["batch", 4]}, ["y"], arrays)


def trained(model):
    return [name for name, p in model.named_parameters() if p.trainable]


def test_which_initializers_become_what(path):
    model = tk.import_onnx(path)
    assert trained(model) == ["fc/w:0", "gain", "shift", "head.w", "head.b"]
    assert ([name for name, _ in model.named_buffers()], model.training) == (["mean", "var"], False)
    assert trained(listed := tk.import_onnx(path, trainable=["he*"])) == [
        "heat",
        "head.w",
        "head.b",
    ]
    assert len(listed.parameters()) == 6
    changed = tk.import_onnx(path, trainable={"heat": True, "he*": False})
    assert trained(changed) == ["fc/w:0", "gain", "shift", "heat"]
    with pytest.raises(ValueError, match="'ratio' matches nothing that can be trained: fc/w:0"):
        tk.import_onnx(path, trainable="ratio")


def test_merged_initializers_part_again(tmp_path):
    nodes = [
        make_node("Identity", ["ones"], ["gain"]),
        make_node("BatchNormalization", ["x", "gain", "zeros", "zeros", "ones"], ["a"]),
        make_node("Mul", ["a", "ones"], ["y"]),
    ]
    arrays = {"ones": np.ones(4, "float32"), "zeros": np.zeros(4, "float32")}
    model = tk.import_onnx(saved(tmp_path, nodes, {"x": [None, 4]}, ["y"], arrays))
    assert trained(model) == ["ones", "zeros", "gain"]
    assert list(dict(model.named_buffers())) == ["zeros#2", "ones#2"]


def test_fit_checkpoints_pickles_and_export(path, tmp_path, backend):
    model, file = tk.import_onnx(path), tmp_path / "checkpoint"
    settings = {"loss": losses.CrossEntropy(), "optimizer": optim.Adam(0.05), "progress": False}
    before = tk.evaluate(model, X, Y, loss=losses.CrossEntropy())["loss"]
    tk.fit(model, X, Y, epochs=20, checkpoint=file, exact_statistics=True, **settings)
    assert tk.evaluate(model, X, Y, loss=losses.CrossEntropy())["loss"] < 0.7 * before
    assert_close(model.state["mean"].numpy(), (X @ model.state["fc/w:0"].numpy()).mean(axis=0))
    tk.save(file, model)
    tk.load(file, loaded := tk.import_onnx(path))
    for other in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_same(other(X), model(X))
    tk.export_onnx(model, X, tmp_path / "again.onnx")
    (y,) = onnxruntime.InferenceSession(tmp_path / "again.onnx").run(None, {"input": X[:3]})
    assert_close(y, model(X[:3]))


def test_a_new_head_on_an_inner_value(path):
    class Tuned(tk.Module):
        def __init__(self):
            self.backbone = layers.Capture(tk.import_onnx(path).freeze(), "/fc/out")
            self.head = layers.LazyLinear(2)

        def symb_forward(self, x):
            return self.head(self.backbone(x)[1]["/fc/out"])

    (model := Tuned()).accumulate_gradients(X, Y % 2, losses.CrossEntropy())
    assert (model.head.in_features, trained(model)) == (6, ["head.weight", "head.bias"])
    _, inner = layers.Capture(layers.Sequential(tk.import_onnx(path)), "0./fc/out")(X)
    assert_close(inner["0./fc/out"], X @ normal(4, 6))


def test_float64_and_graphs_of_ones_own(path):
    model, x = tk.import_onnx(path), pt.dmatrix()
    expected = model(X)
    assert_close(pytensor.function([x], tk.bayes.frozen(model, x))(X), expected)
    assert_close(tk.vmap(lambda row: model(row[None])[0])(X), expected)
    assert model.astype("float64")(X).dtype == "float64"


def test_in_pymc(path):
    pm, model = pytest.importorskip("pymc"), tk.import_onnx(path)
    with pm.Model():
        pm.Categorical("y", logit_p=tk.bayes.with_priors(model, X), observed=Y)
        draws = pm.sample_prior_predictive(2)
    before = model.state["fc/w:0"].numpy()
    tk.bayes.load_draw(model, draws.prior)
    assert (model.state["fc/w:0"].numpy() != before).all()


def test_inputs_by_position_or_name_are_checked(tmp_path):
    nodes = [make_node("Gather", ["a.1", "ids"], ["y"]), make_node("Neg", ["y"], ["z"])]
    model = tk.import_onnx(
        saved(tmp_path, nodes, {"a.1": [3], "ids": ("int32", ["n"])}, ["y", "z"])
    )
    a, ids = np.arange(3.0), np.array([2, -3])
    for result in (
        model(a, ids),
        model((a, ids)),
        model(a, ids=ids),
        model({"ids": ids, "a.1": a}),
    ):
        assert [y.tolist() for y in result] == [[2, 0], [-2, 0]]
    for inputs, message in [
        ((a,), "expected the inputs 'a.1', 'ids', got 1 by position"),
        ((a[:2], ids), r"'a.1' of shape \(3,\), got \(2,\)"),
        ((a, [0.5]), "int32 can hold in the input 'ids', got 0.5"),
        ((a, [3]), r"node 'y' \(Gather\).*out of bounds"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            model(*inputs)


def test_lengths_of_one_that_come_from_arithmetic_broadcast(tmp_path):
    text = """
        <ir_version: 8, opset_import: ["": 18]>
        graph (float[n, m] x) => (float[n, m] y) <int64[1] zero = {0}, int64[1] one = {1}> {
            column = Slice(x, zero, one, one)
            rows = Shape<end = 1>(x)
            shape = Concat<axis = 0>(rows, one)
            narrow = Cast<to = 6>(shape)
            wide = Cast<to = 7>(narrow)
            sums = ReduceSum<keepdims = 0>(x, one)
            total = Reshape(sums, wide)
            y = Sum(x, column, total)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    assert_close(tk.import_onnx(tmp_path / "m.onnx")(X), X + X[:, :1] + X.sum(1, keepdims=True))


@pytest.mark.parametrize("test", ["Less(i, two)", "Less(new, limit)"], ids=["counts", "values"])
def test_a_loop_that_stops_early_and_a_branch(test, tmp_path):
    text = f"""
        <ir_version: 8, opset_import: ["": 18]>
        graph (float x) => (float y, float[n] all) <int64 most = {{9}}, bool yes = {{1}},
                int64 two = {{2}}, float limit = {{20}}, float zero = {{0}}> {{
            last, all = Loop(most, yes, x) <body = step (int64 i, bool c, float old) =>
                    (bool more, float new, float seen) {{
                new = Add(old, old)
                seen = Identity(old)
                more = {test}
            }}>
            is_up = Greater(x, zero)
            y = If(is_up) <then_branch = a () => (float up) {{ up = Identity(last) }},
                           else_branch = b () => (float down) {{ down = Neg(last) }}>
        }}"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    tk.set_backend("auto" if "two" in test else "python")
    model, session = tk.import_onnx(path), onnxruntime.InferenceSession(path)
    for x in (np.array(3, "float32"), np.array(-1, "float32")):
        for ours, theirs in zip(model(x), session.run(None, {"x": x}), strict=True):
            assert_close(ours, theirs)


def test_all_unsupported_nodes_are_named_at_once(tmp_path):
    nodes = [
        make_node("MaxPool", ["x"], ["pooled", "places"], "pool", kernel_shape=[2]),
        make_node("Cast", ["x"], ["half"], "halve", to=onnx.TensorProto.FLOAT16),
        make_node("Mystery", ["x"], ["a"], "first", domain="mine"),
        make_node("Mystery", ["a"], ["b"], "second", domain="mine"),
        make_node("Resize", ["b"], ["c"], "smooth", antialias=1),
        make_node("LSTM", ["c", "c", "c"], ["y"], "clipped", clip=1.0),
    ]
    path = saved(tmp_path, nodes, {"x": [1, 2, 4]}, ["y", "places", "half"])
    with pytest.raises(UnsupportedError) as caught:
        tk.import_onnx(path)
    assert sorted(line.strip() for line in str(caught.value).splitlines()[1:]) == [
        "node 'clipped' (LSTM): got an unexpected attribute 'clip'",
        "node 'first' (mine.Mystery), node 'second' (mine.Mystery): there is no converter for this "
        "operator",
        "node 'halve' (Cast): the type float16 is not supported",
        "node 'pool' (MaxPool): its output number 2, 'places', is not supported",
        "node 'smooth' (Resize): antialias=1 is not supported",
    ]


def test_a_converter_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.setitem(table.CONVERTERS, ("mine", "Roll"), None)

    @converter("Roll", domain="mine", settings=["shifts"])
    def roll(node, x, shifts, *, axis):
        return pt.roll(x, int(node.constant(shifts)[0]), axis)

    nodes = [make_node("Roll", ["x", "by"], ["y"], domain="mine", axis=1)]
    model = tk.import_onnx(saved(tmp_path, nodes, {"x": [None, 4]}, ["y"], {"by": np.float32([1])}))
    assert_same(model(X), np.roll(X, 1, 1))
    assert not model.parameters()


def test_a_damaged_file_gives_a_clear_error_or_a_model(path):
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    cut = [whole[:n] for n in (0, 1, 50, len(whole) // 2, len(whole) - 20)]
    for content in (*cut, b"version https://git-lfs.github.com/spec/v1\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot read .* as an ONNX model"):
            tk.import_onnx(path)
    for _ in range(150):
        spoilt = bytearray(whole)
        spoilt[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(spoilt)
        try:
            tk.import_onnx(path)
        except ValueError as error:
            refused += str(path) in str(error)
            assert str(path) in str(error)  # noqa: PT017
    assert refused > 30
    with pytest.raises(FileNotFoundError):
        tk.import_onnx(path.with_name("absent.onnx"))


def test_external_data_comes_only_from_the_models_folder(path, tmp_path):
    expected, folder = tk.import_onnx(path)(X), tmp_path / "inner"
    folder.mkdir()
    settings = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(onnx.load(path), inner := folder / "m.onnx", **settings)
    assert_same(tk.import_onnx(inner)(X), expected)
    (folder / "data").rename(tmp_path / "data")
    with pytest.raises(ValueError, match=r"cannot read .*data"):
        tk.import_onnx(inner)
    (folder / "link").symlink_to(tmp_path / "data")
    for place in ("../data", str(tmp_path / "data"), "link"):
        model = onnx.load(inner, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = place
        inner.write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match="outside the model's folder"):
            tk.import_onnx(inner)


def test_a_length_left_to_reshape_broadcasts_if_it_is_always_one(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["sizes"]),
        make_node("Gather", ["sizes", "first"], ["batch"]),
        make_node("Gather", ["sizes", "last"], ["time"]),
        make_node("Concat", ["batch", "rest", "time"], ["shape"], axis=0),
        make_node("Reshape", ["mask", "shape"], ["row"]),
        make_node("Reshape", ["x", "shape"], ["rows"]),
        make_node("Add", ["rows", "row"], ["y"]),
    ]
    arrays = {"first": np.array([0]), "last": np.array([2]), "rest": np.array([-1])}
    inputs = {"x": ["b", "t", "t"], "mask": ["b", "t"]}
    model = tk.import_onnx(saved(tmp_path, nodes, inputs, ["y"], arrays))
    for batch, time in [(2, 5), (1, 3), (4, 1)]:
        x, mask = normal(batch, time, time), normal(batch, time)
        assert_close(model(x, mask), x + mask[:, None])


@pytest.mark.parametrize(
    "backend", [pytest.param("numba", marks=pytest.mark.slow), "python"], indirect=True
)
def test_infinity_may_be_cast_in_a_branch_that_is_not_taken(tmp_path, backend):
    nodes = [
        make_node("Log", ["x"], ["log"]),
        make_node("Cast", ["log"], ["whole"], to=onnx.TensorProto.INT64),
        make_node("Greater", ["x", "zero"], ["is_positive"]),
        make_node("Where", ["is_positive", "whole", "seven"], ["y"]),
    ]
    arrays = {"zero": np.float32(0), "seven": np.int64(7)}
    model = tk.import_onnx(saved(tmp_path, nodes, {"x": ["n"]}, ["y"], arrays))
    assert model([0.0, 30.0]).tolist() == [7, 3]
