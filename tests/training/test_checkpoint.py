import errno
import json
import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from support import ROOT, assert_close, assert_same, batch, everything, mlp, normal, stateful_mlp

import toolkit as tk
from toolkit import layers, losses, optim
from toolkit.tracing import stream
from toolkit.training import archive

FIXTURE = ROOT / "tests/fixtures/checkpoint-1.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def trainer(opt=None, **options):
    opt = opt or optim.Adam(optim.schedules.cosine(0.1, 9))
    return tk.TrainStep(stateful_mlp(), losses.CrossEntropy(), opt, **options)


def train(step, steps=3):
    for i in range(steps):
        step(*batch(seed=i))
    return everything(step.model) | step.state_dict()


@pytest.mark.parametrize(
    "arguments",
    [
        lambda step: (step.model, step),
        lambda step: (step,),
        lambda step: ({"net": step.model, "step": step},),
        lambda step: ({"step": step},),
    ],
)
def test_training_goes_on_bit_for_bit(path, arguments):
    first, second = (trainer(loss_scale=optim.DynamicLossScale(4, window=2)) for _ in range(2))
    train(first)
    tk.save(path, *arguments(first))
    expected, new_weights = train(first), mlp().state_dict()
    tk.seed(99)
    tk.load(path, *arguments(second))
    assert_same(train(second), expected)
    assert_same(mlp().state_dict(), new_weights)


def test_a_part_can_be_loaded_and_leaves_the_random_state_alone(path):
    train(step := trainer())
    tk.save(path, step.model, step.opt)
    tk.seed(5)
    model, before = stateful_mlp(), stream.STREAM.get_value()
    tk.load(path, model)
    assert_same(model.state_dict(), step.model.state_dict())
    assert_same(stream.STREAM.get_value(), before)


def test_extras_come_back_as_they_were(path):
    plain = {"epoch": 3, "name": "é/\n", "best": float("inf"), "nest": [(1, None), {2: True}]}
    arrays = {"a": normal(3, 4).T[::2], "b": np.array(2, ">i2"), "c": np.array(["x", "yz"])}
    tk.save(path, mlp(), **plain, **arrays, empty=np.zeros((0, 2)), loss=np.float32(0.5))
    extra = tk.load(path, None)
    assert {name: extra[name] for name in plain} == plain
    np.testing.assert_equal({name: extra[name] for name in arrays}, arrays)
    assert (extra["loss"], extra["empty"].shape, extra["a"].flags.writeable) == (0.5, (0, 2), True)


def test_what_would_need_a_pickle_is_refused_and_the_old_file_kept(path):
    tk.save(path, mlp(), epoch=1)
    with pytest.raises(TypeError, match="cannot save extra/when/0, of type object"):
        tk.save(path, mlp(), when=[object()])
    with pytest.raises(TypeError, match="expected model to be a module"):
        tk.save(path, [mlp()])
    assert tk.load(path, None) == {"epoch": 1}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorchs_weights_load(path, torch, dtype):
    from safetensors.torch import save_file

    theirs = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6))
    save_file(theirs.to(getattr(torch, dtype)).state_dict(), path)
    ours = layers.Sequential(layers.Linear(4, 6), layers.BatchNorm(6)).eval()
    assert tk.load(path, ours) == {}
    x = normal(3, 4)
    assert_close(ours.forward(x), theirs.float().eval()(torch.tensor(x)).detach())
    with pytest.raises(ValueError, match="has no optimizer, only model"):
        tk.load(path, ours, optim.Adam())


def rewritten(change):
    def damage(content):
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        arrays, metadata = safetensors.numpy.load(content), header["__metadata__"]
        change(arrays, metadata)
        return safetensors.numpy.save(arrays, metadata)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[:-5], "damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "fails its checksum"),
        (lambda content: content.replace(b"epoch", b"epocj"), "contents fails its checksum"),
        (lambda content: (2**60).to_bytes(8, "little") + content[8:], "limit is 100000000"),
        (lambda content: b"PK\x03\x04" + content, "torch.save"),
        (rewritten(lambda a, m: m.update({archive.VERSION_KEY: "2"})), "format 2 is newer"),
        (rewritten(lambda a, m: a.pop("model/0.bias")), "model/0.bias is missing"),
        (rewritten(lambda a, m: a.update(stray=np.zeros(1))), "stray is extra"),
        (rewritten(lambda a, m: a.update({"model/0.bias": normal(2)})), r"0.bias is .*\(2,\)"),
    ],
)
def test_a_damaged_file_is_named_and_changes_nothing(path, damage, message):
    train(step := trainer())
    tk.save(path, step, epoch=1)
    path.write_bytes(damage(path.read_bytes()))
    before = train(step)
    with pytest.raises(ValueError, match=f"run.safetensors.*{message}"):
        tk.load(path, step)
    assert_same(everything(step.model) | step.state_dict(), before)


def test_a_mismatch_in_any_part_changes_no_other(path):
    saved, own = trainer(), trainer()
    train(saved, 2)
    tk.save(path, {"a": saved.model, "b": mlp()}, {"a": saved.opt, "b": optim.SGD()})
    before = train(own)
    wrong = layers.Sequential(layers.Linear(4, 7), layers.Linear(7, 3))
    with pytest.raises(ValueError, match=r"(?s)model/b.*0.weight.*\(7, 4\).*1.bias.*2.weight"):
        tk.load(path, {"a": own.model, "b": wrong}, {"a": own.opt})
    with pytest.raises(ValueError, match=r"optimizer/b.*Adam"):
        tk.load(path, {"a": own.model}, {"a": own.opt, "b": optim.Adam()})
    assert_same(everything(own.model) | own.state_dict(), before)


def test_a_full_disk_leaves_the_previous_checkpoint_whole(path):
    tk.save(path, mlp(), epoch=1)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            tk.save(path, mlp(), large=np.zeros(7_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (tk.load(path, mlp()), os.listdir(path.parent)) == ({"epoch": 1}, [path.name])


def test_a_file_that_cannot_be_synced_replaces_nothing(path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    tk.save(path, mlp(), epoch=1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        tk.save(path, mlp(), epoch=2)
    assert tk.load(path, mlp()) == {"epoch": 1}


def test_several_writers_leave_one_whole_file(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: tk.save(path, None, x=np.full(50_000 + i, i)), range(24)))
    x = tk.load(path, None)["x"]
    assert (len(x), os.listdir(path.parent)) == (50_000 + x[0], [path.name])


def fixture_parts():
    """What the fixture holds: every kind of state that has names of its own."""
    named = ["SGD", "Adam", "AdamW", "Adamax", "Adagrad", "Adadelta", "RMSProp", "Lion", "Muon"]
    opts = {name: getattr(optim, name)() for name in named}
    inner = optim.chain(optim.clip_by_global_norm(1), optim.add_noise(1, 1, 0), optim.SGD(0.1, 0.9))
    opts["wrapped"] = optim.ema(optim.skip_nonfinite(optim.apply_every(2, inner)))
    opts["plateau"] = optim.schedules.ReduceOnPlateau(opts["SGD"])
    # With no bias before BatchNorm, whose gradient would be rounding error for Adam to magnify.
    model = layers.Sequential(layers.Linear(4, 6, bias=False), *stateful_mlp()[1:])
    opt, scale = optim.Adam(optim.schedules.cosine(0.1, 9)), optim.DynamicLossScale(4)
    opts["step"] = step = tk.TrainStep(model, losses.CrossEntropy(), opt, loss_scale=scale)
    batches = tk.data.Batches(np.arange(9), batch_size=2, shuffle=True, seed=1)
    parts = {"net": step.model, "batches": batches, "labels": tk.data.Labels()}
    return parts | {"columns": tk.data.Encoder()}, opts


def step_all(parts, opts):
    """One more step of everything, on the interpreter."""
    tk.set_backend("python")
    opts["step"](*batch())
    parts["net"].zero_grad_parameters()
    parts["net"].accumulate_gradients(*batch(), losses.CrossEntropy())
    for opt in opts.values():
        if isinstance(opt, optim.Optimizer):
            opt.update_parameters(parts["net"])
    return parts["net"].state_dict() | {"batch": next(iter(parts["batches"]))}


def test_format_1_still_loads_and_trains_on_as_it_did():
    parts, opts = fixture_parts()
    extra = tk.load(FIXTURE, parts, opts)
    assert (extra["note"], parts["labels"].classes) == (("format", 1), ["cat", "dog"])
    assert parts["columns"].columns == {"size": 1.5, "colour": ["blue", "red"]}
    assert_close(step_all(parts, opts), extra["after_another_step"], 1e-4)
