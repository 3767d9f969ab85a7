import re

import char_transformer
import mnist1d_table
import numpy as np
import pytest
import resnet18
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_image


def resnet_logits(torch, weights, x):
    """ResNet-18 in PyTorch's functions."""
    f, w = torch.nn.functional, {name: torch.tensor(value) for name, value in weights.items()}

    def unit(x, conv, norm, stride):
        kernel = w[f"{conv}.weight"]
        x = f.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return f.batch_norm(
            x, *(w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        )

    x = f.max_pool2d(unit(torch.tensor(x).float(), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{name}.downsample.0.weight" in w else 1
        y = unit(
            unit(x, f"{name}.conv1", f"{name}.bn1", stride).relu(),
            f"{name}.conv2",
            f"{name}.bn2",
            1,
        )
        x = (
            y + (x if stride == 1 else unit(x, f"{name}.downsample.0", f"{name}.downsample.1", 2))
        ).relu()
    return f.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


@pytest.mark.slow
def test_resnet18_gives_pytorchs_logits_from_the_published_weights(torch, tmp_path, capsys):
    image = pytest.importorskip("PIL.Image")
    try:
        weights = load_file(resnet18.published_weights())
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    paths = [tmp_path / name for name in ("china.jpg", "flower.jpg")]
    for path in paths:
        image.fromarray(load_sample_image(path.name)).save(path)
    model, x = resnet18.ResNet18().eval(), np.stack([resnet18.read_image(path) for path in paths])
    model.load_state_dict(weights)
    expected = resnet_logits(torch, weights, x)
    np.testing.assert_allclose(model.forward(x), expected, rtol=0, atol=1e-3)
    resnet18.main(list(map(str, paths)))
    assert re.findall(r"jpg: class (\d+)", capsys.readouterr().out) == list(
        map(str, expected.argmax(1))
    )


@pytest.mark.slow
def test_the_mnist1d_baselines_separate_as_published(capsys):
    pytest.importorskip("mnist1d")
    mnist1d_table.main(["--steps", "1500", "--seeds", "1"])
    logistic, mlp, cnn, gru = (
        float(line.split()[2]) for line in capsys.readouterr().out.splitlines()[1:]
    )
    assert 25 < logistic < 40 < 55 < mlp < 75 < min(cnn, gru)


def test_the_transformer_learns_a_text(tmp_path, capsys):
    words = np.random.default_rng(0).choice(["naïve ", "kernel ", "step\r\n", "tensor "], 1500)
    (tmp_path / "text").write_bytes("".join(words).encode("utf-16"))
    char_transformer.main([str(tmp_path / "text"), "--steps", "80"])
    out = capsys.readouterr().out
    assert float(re.search(r"character: ([\d.]+)", out)[1]) < 0.5  # 2 bits a word is 0.33
    assert "naïve " in out


@pytest.mark.parametrize(
    ("content", "message"), [(b"short", "too short"), (b"\xe9" * 999, "--encoding")]
)
def test_the_transformer_says_what_is_wrong_with_a_file(content, message, tmp_path, capsys):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(SystemExit):
        char_transformer.main([str(tmp_path / "text")])
    assert message in capsys.readouterr().err.splitlines()[-1]
