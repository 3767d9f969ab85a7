"""Whole models from other frameworks.

The files in fixtures/keras are small Sequential and functional models with random weights, from
Keras 3.16 through tf2onnx 1.17.
"""

import numpy as np
import onnxruntime
import pytest
from benchmarking.cases import parse_case
from published import fetch
from support import ROOT, assert_close, gradients, inner_product, normal

import toolkit as tk
from toolkit.graph.nodes import nodes_of

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters have many


def agrees(path, model, *feeds):
    session = onnxruntime.InferenceSession(path)
    for given in feeds:
        assert_close(model.forward(given), session.run(None, given)[0], 1e-4)


def ops_in(program):
    return {type(node.op).__name__ for node in nodes_of(program.outputs)}


def tokens(*shape):
    return np.random.default_rng(0).integers(50, size=shape)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("cnn", [normal(2, 20, 17, 3), normal(1, 9, 24, 3)]),
        ("rnn", [tokens(3, 5).astype("int32"), tokens(2, 9).astype("int32")]),
        ("attention", [normal(2, 5, 16), normal(3, 7, 16)]),
    ],
)
def test_keras_models_agree_with_onnxruntime_and_train(name, inputs):
    model = tk.import_onnx(path := ROOT / f"tests/fixtures/keras/{name}.onnx")
    agrees(path, model, *({"x": x} for x in inputs))
    x, target = inputs[0], np.zeros_like(model(inputs[0]))
    step = tk.TrainStep(model.train(), tk.losses.MSE(), tk.optim.Adam(0.01))
    assert (
        step(x, target + np.eye(*target.shape))
        > [step(x, np.eye(*target.shape)) for _ in range(9)][-1]
    )
    assert tk.profile(step, x, target).outside == ()


class WithInput(tk.Module):
    def __init__(self, model, x):
        self.model, self.x = model, tk.Parameter(x)

    def symb_forward(self, _):
        return self.model(self.x)


MODELS = {
    "resnet18:batch=3,side=64": ({2: "h", 3: "w"}, (2, 3, 96, 40), {"Conv", "MaxPool"}),
    "unet:batch=2,side=16": ({2: "h", 3: "w"}, (3, 3, 8, 20), {"GroupNorm"}),
    "bigru:batch=3,steps=7": ({1: "time"}, (2, 11, 40), {"Recurrence"}),
    "encoder:batch=3,steps=7": ({}, (2, 7, 128), {"Attention", "Standardize"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
@pytest.mark.parametrize("name", MODELS)
def test_pytorchs_models_have_its_outputs_and_gradients(name, dynamo, torch, tmp_path, programs):
    from benchmarking.with_torch import twin

    (open_axes, other_shape, kernels), case = MODELS[name], parse_case(name)
    theirs, x, path = twin(case).eval(), next(case.batches())[0], tmp_path / "model.onnx"
    if dynamo:
        options = {"optimize": False, "dynamic_shapes": [{0: "batch"}]}
        other_shape = (other_shape[0], *x.shape[1:])
    else:
        options = {"do_constant_folding": False, "dynamic_axes": {"x": {0: "batch", **open_axes}}}
    example = torch.tensor(x, requires_grad=True)
    torch.onnx.export(theirs, (example,), path, input_names=["x"], dynamo=dynamo, **options)
    model = tk.import_onnx(path)
    agrees(path, model, {"x": x}, {"x": normal(*other_shape)})
    assert kernels <= ops_in(programs[0])

    y, ours = theirs(example), WithInput(model, x)
    y.backward(torch.tensor(dout := normal(*y.shape)))
    ours.accumulate_gradients(None, dout, inner_product)
    expected = {f"model.{name}": p.grad for name, p in theirs.named_parameters()}
    assert_close(gradients(ours), expected | {"x": example.grad}, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])
def test_a_model_exported_in_train_mode_trains_as_pytorchs(dynamo, torch, tmp_path):
    nn, x, path = torch.nn, normal(6, 3, 5, 5), tmp_path / "model.onnx"
    body = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, momentum=0.3), nn.Flatten(), nn.Linear(36, 4)
    theirs = nn.Sequential(*body, nn.BatchNorm1d(4), nn.Dropout(0.5))
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    options = {"optimize": False} if dynamo else training
    torch.onnx.export(theirs, (torch.tensor(x),), path, dynamo=dynamo, **options)
    model = tk.import_onnx(path)
    model.load_state_dict(theirs.state_dict())  # strictly
    assert_close(model(x), theirs.eval()(torch.tensor(x)).detach())
    _, y = model.train().accumulate_gradients(x, x[:, 0, 0, :4], inner_product, return_output=True)
    whole = theirs.train()[:-1](torch.tensor(x)).detach().numpy()
    assert 0 < np.mean(y == 0) < 1
    assert_close(y, 2 * whole * (y != 0), 1e-4)
    assert_close(model.state_dict(), {k: theirs.state_dict()[k] for k in model.state_dict()})


@pytest.mark.slow
def test_the_published_minilm(programs):
    pytest.importorskip("huggingface_hub")
    try:
        path = fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")

    def feed(*lengths):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int64")
        ids = (2000 + tokens(*mask.shape)) * mask
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}

    agrees(path, tk.import_onnx(path), feed(9, 4), feed(3, 30, 17))
    assert {"Attention", "Standardize"} <= ops_in(programs[0])
    assert "Softmax" not in ops_in(programs[0])
