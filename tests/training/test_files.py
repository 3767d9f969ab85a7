"""Checkpoints on file systems, and in forms, that users have."""

import copy
import errno
import json
import os
import stat
from functools import reduce
from operator import getitem

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import assert_close, assert_same, batch, everything, mlp

import toolkit as tk
from toolkit import losses, optim
from toolkit.graph import tree
from toolkit.optim import schedules
from toolkit.training import archive


def refusing(function, code, when=lambda *_: True):
    def call(*arguments, **named):
        if when(*arguments):
            raise OSError(code, os.strerror(code))
        return function(*arguments, **named)

    return call


def is_folder(file, *_):
    return stat.S_ISDIR(os.stat(file).st_mode)


@pytest.mark.parametrize(
    ("name", "code", "when"),
    [
        ("chmod", errno.EPERM, lambda *_: True),
        ("chmod", errno.ENOTSUP, lambda *_: True),
        ("fsync", errno.EINVAL, is_folder),
        ("fsync", errno.ENOSYS, lambda *_: True),
        ("open", errno.EACCES, is_folder),
    ],
)
def test_saving_needs_no_call_that_a_file_system_may_refuse(
    name, code, when, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(os, name, refusing(getattr(os, name), code, when))
        for epoch in range(2):
            tk.save(tmp_path / "run", mlp(), epoch=epoch)
    assert tk.load(tmp_path / "run", mlp()) == {"epoch": 1}
    assert os.listdir(tmp_path) == ["run"]


@pytest.fixture
def sharded(tmp_path):
    state = mlp().state_dict()
    places = {key: f"model-0000{key[0]}-of-00002.safetensors" for key in state}
    for name in set(places.values()):
        save_file({key: x for key, x in state.items() if places[key] == name}, tmp_path / name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return index, state, places


def test_a_sharded_model_loads_from_its_index_or_its_folder(sharded):
    index, state, _ = sharded
    for path in (index, index.parent):
        tk.load(path, model := mlp())
        assert_same(model.state_dict(), state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"0.bias": "gone.safetensors"}, "its shard gone.safetensors is missing"),
        ({"0.bias": "../other.safetensors"}, "no index of shards"),
        ({"0.bias": 7}, "no index of shards"),
        ({"0.bias": "model-00002-of-00002.safetensors"}, "0.bias is not in its shard"),
        ({"0.bias": "model.safetensors.index.json"}, "index.json: it is damaged"),
    ],
)
def test_a_faulty_index_is_named(sharded, change, message):
    index, _, places = sharded
    index.write_text(json.dumps({"weight_map": places | change}))
    with pytest.raises(ValueError, match=message):
        tk.load(index, mlp())


def test_without_strictness_a_module_takes_what_it_has(tmp_path):
    state, path = mlp().state_dict(), tmp_path / "weights"
    save_file(state | {f"head.{i}": np.ones(2) for i in range(3)}, path)
    with pytest.raises(ValueError, match="unexpected keys: head"):
        tk.load(path, model := mlp())
    tk.load(path, model, strict=False)
    assert_same(model.state_dict(), state)
    save_file({"0.bias": np.ones(6)}, path)
    with pytest.warns(UserWarning, match=r"lacks 0\.weight, 2\.weight, 2\.bias"):
        tk.load(path, model, strict=False)
    assert_same(model.state_dict(), state | {"0.bias": np.ones(6)})
    for other, message in (
        ({"net.0.bias": np.ones(6)}, "none of its"),
        ({"0.bias": np.ones(5)}, "shape"),
    ):
        save_file(other, path)
        with pytest.raises(ValueError, match=message):
            tk.load(path, model, strict=False)


def test_bfloat16_weights_load_from_pytorch_and_from_numpy(torch):
    ml_dtypes, state = pytest.importorskip("ml_dtypes"), mlp().state_dict()
    halves = {key: torch.tensor(x).bfloat16() for key, x in state.items()}
    for given in (halves, {key: x.astype(ml_dtypes.bfloat16) for key, x in state.items()}):
        (model := mlp()).load_state_dict(given)
        assert_same(model.state_dict(), {key: x.float().numpy() for key, x in halves.items()})


def stepped(opt):
    tk.TrainStep(model := mlp(), losses.CrossEntropy(), opt)(*batch())
    return model, opt


def test_a_schedule_stays_unless_the_saved_run_replaced_it(tmp_path):
    schedule, path = schedules.cosine(0.5, 9), tmp_path / "run"
    tk.save(path, *stepped(optim.Adam(0.1)))
    with pytest.warns(
        UserWarning, match=r"lr=0\.1, but this optimizer has a schedule, which stays"
    ):
        tk.load(path, mlp(), opt := optim.Adam(schedule))
    assert (opt.lr, opt.updates) == (schedule, 1)
    scheduled, opt.lr = opt.state_dict(), 0.25
    tk.save(path, mlp(), opt)
    tk.load(path, mlp(), opt := optim.Adam(schedule))
    assert opt.lr == 0.25
    opt.load_state_dict(scheduled)
    assert opt.lr is schedule


@pytest.mark.parametrize(
    ("saved", "other", "name"),
    [
        (optim.RMSProp, lambda: optim.RMSProp(centered=True), r"missing 1\.\*\.mean"),
        (lambda: optim.RMSProp(centered=True), optim.RMSProp, r"unexpected 1\.0\.weight\.mean"),
        (lambda: optim.Adam(schedules.constant(1)), optim.Adam, r"missing settings\.3\.lr"),
        (optim.Adam, lambda: optim.skip_nonfinite(optim.Adam()), r"unexpected 2\.updates"),
        (optim.Adam, optim.AdamW, r"unexpected settings\.0\.weight_decay"),
        (optim.SGD, lambda: optim.SGD(groups={"0.*": {"lr": 1}}), r"missing settings\.2\.lr\.0"),
    ],
)
def test_state_that_does_not_fit_its_optimizer_is_refused_by_name(saved, other, name, tmp_path):
    tk.save(tmp_path / "run", *stepped(saved()))
    before = (model := mlp()).state_dict()
    with pytest.raises(ValueError, match=name):
        tk.load(tmp_path / "run", model, other())
    assert_same(model.state_dict(), before)


def test_a_window_that_was_saved_without_its_weight_goes_on_with_equal_ones():
    results = []
    for is_lacking in (False, True):
        tk.seed(0)
        model, opt = stepped(optim.apply_every(2, optim.SGD(1), mean=True))
        state = opt.state_dict()
        assert "window_weight" in state
        opt.load_state_dict({k: x for k, x in state.items() if not is_lacking or "window" not in k})
        tk.TrainStep(model, losses.CrossEntropy(), opt)(*batch(seed=1))
        results.append(model.state_dict())
    assert_close(*results)


def test_contents_that_were_edited_are_refused_or_loaded_whole(tmp_path):
    path, rng = tmp_path / "run.safetensors", np.random.default_rng(0)
    step = tk.TrainStep(mlp(), losses.CrossEntropy(), optim.Adam())
    step(*batch())
    tk.save(path, step)
    saved, _ = archive.read(path)
    step(*batch())
    refused = 0
    for place, *_ in tree.walk(saved, tree.entries_of, ()):
        for value in (None, [], {}, "x", -(10**30)) if place and rng.random() < 0.5 else ():
            reduce(getitem, place[:-1], edited := copy.deepcopy(saved))[place[-1]] = value
            archive.write(path, edited)
            before = everything(step.model) | step.opt.state_dict()
            try:
                tk.load(path, step)
            except ValueError:
                refused += 1
                assert_same(everything(step.model) | step.opt.state_dict(), before)
    assert refused > 40
