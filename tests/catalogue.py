"""The table of layers and losses, each with PyTorch's equal or the same formula in PyTorch."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import special

import toolkit as tk
from toolkit import layers, losses


class Case(NamedTuple):
    name: str
    ours: Callable
    theirs: Callable  # given torch.nn
    inputs: list  # a shape stands for an input to differentiate; all else is passed as it is
    named: dict = {}  # noqa: RUF012
    domain: Callable = np.asarray  # maps normal numbers to valid inputs
    is_smooth: bool = True  # whether its gradient is its true derivative


def same(
    name,
    *args,
    inputs,
    torch_name=None,
    torch_extra=(),
    call=(),
    domain=np.asarray,
    is_smooth=True,
    **named,
):
    """A case that PyTorch builds from the same arguments."""
    cls = getattr(layers, name, None) or getattr(losses, name)
    torch_name = torch_name or name + "Loss" * issubclass(cls, tk.Loss)
    shown = [f"{k}={v}" if np.ndim(v) == 0 else k for k, v in named.items()]
    label = "-".join(map(str, [name, *args, *shown, *dict(call)])).replace(" ", "")

    def theirs(nn):
        import torch

        options = {
            k: torch.tensor(v).float() if isinstance(v, np.ndarray) else v for k, v in named.items()
        }
        return getattr(nn, torch_name)(*args, **options, **dict(torch_extra))

    return Case(label, lambda: cls(*args, **named), theirs, inputs, dict(call), domain, is_smooth)


def rerouted(make, route):
    """A PyTorch module whose forward is `route(torch, module, its own forward, *inputs)`."""

    def theirs(nn):
        import torch

        module = make(nn)
        plain = module.forward
        module.forward = lambda *inputs, **named: route(torch, module, plain, *inputs, **named)
        return module

    return theirs


def formula(function, **children):
    """A PyTorch module of `function(torch, module, *inputs)`, with children made from torch.nn."""

    def make(nn):
        module = nn.Module()
        for name, child in children.items():
            setattr(module, name.lstrip("_"), child(nn))
        return module

    return rerouted(
        make, lambda torch, module, _, *inputs, **named: function(torch, module, *inputs, **named)
    )


rng = np.random.default_rng(0)
TABLE, SIGNALS, IMAGES, VOLUMES = [(6, 5)], [(3, 4, 9)], [(3, 4, 7, 8)], [(2, 4, 4, 5, 3)]
BY_RANK = {1: SIGNALS, 2: IMAGES, 3: VOLUMES}
SEQUENCES, MEMORY = (3, 5, 4), (3, 6, 4)
LABELS, SIGNS = np.array([0, 4, 2, 2, 1, 3]), np.array([1, -1, -1, 1, -1, 1])
PROBABILITIES, CLASS_WEIGHTS = rng.dirichlet(np.ones(5), 6), np.array([0.5, 1, 2, 0, 3])
LENGTHS = np.array([5, 1, 3])
PADDING = np.arange(5) >= LENGTHS[:, None]
FUTURE = np.triu(np.ones((5, 5), bool), 1)
BATCH_FIRST = {"batch_first": True}


def convnet(nn, norm2d, norm1d):
    block = nn.Sequential(nn.Conv2d(4, 5, 3, padding=1), norm2d(5), nn.Tanh(), nn.MaxPool2d(2))
    return nn.Sequential(
        block, nn.Flatten(), nn.Linear(60, 7), norm1d(7), nn.ReLU(), nn.Linear(7, 3)
    )


CONVOLUTIONS = [
    same("Linear", 5, 3, inputs=TABLE),
    same("Linear", 8, 1, bias=False, inputs=IMAGES),
    same("Conv1d", 4, 8, 3, 2, 1, groups=4, inputs=SIGNALS),
    same("Conv2d", 4, 6, 3, inputs=IMAGES),
    same("Conv2d", 4, 6, (3, 2), (2, 3), (1, 2), (2, 1), 2, inputs=IMAGES),
    same("Conv2d", 4, 4, (4, 3), padding="same", groups=4, bias=False, inputs=IMAGES),
    same("Conv2d", 4, 3, 1, stride=2, padding="valid", inputs=IMAGES),
    same("Conv3d", 4, 3, (2, 3, 1), (1, 2, 1), 1, inputs=VOLUMES),
    Case(
        "Conv1d-full",
        lambda: layers.Conv1d(4, 2, 3, 2, "full", 2),
        lambda nn: nn.Conv1d(4, 2, 3, 2, 4, 2),
        SIGNALS,
    ),
    Case(
        "Conv1d-causal",
        lambda: layers.Conv1d(4, 2, 3, padding="causal", dilation=2),
        rerouted(
            lambda nn: nn.Conv1d(4, 2, 3, padding=4, dilation=2),
            lambda t, m, plain, x: plain(x)[..., :9],
        ),
        SIGNALS,
    ),
    same("Bilinear", 4, 3, 2, inputs=[SEQUENCES, (3, 5, 3)]),
    same("Conv1d", 4, 2, 4, padding="same", padding_mode="circular", inputs=SIGNALS),
    same("Conv2d", 4, 2, 3, 2, (2, 1), 1, 1, True, "reflect", inputs=IMAGES),
    same("Conv3d", 4, 2, 2, padding=1, padding_mode="replicate", inputs=VOLUMES),
    same("ConvTranspose1d", 4, 3, 3, 1, 0, 1, dilation=2, inputs=SIGNALS),
    same("ConvTranspose2d", 4, 6, (3, 4), (3, 2), (0, 1), (2, 1), 2, inputs=IMAGES),
    same("ConvTranspose3d", 4, 4, 2, 2, groups=4, bias=False, inputs=VOLUMES),
    Case(
        "ConvTranspose1d-same",
        lambda: layers.ConvTranspose1d(4, 2, 4, 2, "same"),
        lambda nn: nn.ConvTranspose1d(4, 2, 4, 2, 1),
        SIGNALS,
    ),
    Case(
        "ConvTranspose1d-full",
        lambda: layers.ConvTranspose1d(4, 2, 3, 2, "full"),
        lambda nn: nn.ConvTranspose1d(4, 2, 3, 2, 2),
        SIGNALS,
    ),
    Case(
        "ConvTranspose1d-causal",
        lambda: layers.ConvTranspose1d(4, 2, 5, 2, "causal"),
        rerouted(
            lambda nn: nn.ConvTranspose1d(4, 2, 5, 2), lambda t, m, plain, x: plain(x)[..., :18]
        ),
        SIGNALS,
    ),
]

RESIZING = [
    same("MaxPool2d", 2, inputs=IMAGES),
    same("MaxPool2d", (3, 2), 2, 1, (1, 2), ceil_mode=True, inputs=IMAGES),
    same("AvgPool2d", 3, (2, 1), 1, True, False, inputs=IMAGES),
    *(same(f"MaxPool{n}d", 3, 2, 1, ceil_mode=True, inputs=BY_RANK[n]) for n in (1, 3)),
    *(same(f"AvgPool{n}d", 3, 2, 1, True, inputs=BY_RANK[n]) for n in (1, 2, 3)),
    *(
        same(f"Adaptive{kind}Pool{n}d", size, inputs=BY_RANK[n])
        for kind in ("Max", "Avg")
        for n, size in ((1, 4), (2, (3, 11)), (3, (None, 2, 1)))
    ),
    Case("GlobalMaxPool", layers.GlobalMaxPool, formula(lambda t, m, x: x.amax((2, 3))), IMAGES),
    Case(
        "GlobalAvgPool", layers.GlobalAvgPool, formula(lambda t, m, x: x.mean((2, 3, 4))), VOLUMES
    ),
    same("PixelShuffle", 2, inputs=[(2, 8, 3, 2)]),
    same("PixelUnshuffle", 2, inputs=[(3, 4, 6)]),
    same("Unfold", (2, 3), (2, 1), (1, 2), (1, 2), inputs=IMAGES),
    same("Fold", (4, 5), (2, 3), (2, 1), (1, 0), (1, 2), inputs=[(2, 12, 8)]),
    same("Upsample", scale_factor=2, inputs=IMAGES),
    same("Upsample", (6, 7, 2), inputs=VOLUMES),
    same("Upsample", scale_factor=1.7, mode="linear", inputs=SIGNALS),
    same("Upsample", (10, 5), mode="bilinear", align_corners=True, inputs=IMAGES),
    *(
        same(
            f"{kind}Pad{n}d",
            (2, 1, 0, 2, 1, 1)[: 2 * n],
            *[1.5] * (kind == "Constant"),
            inputs=BY_RANK[n],
        )
        for kind in ("Zero", "Constant", "Reflection", "Replication", "Circular")
        for n in (1, 2, 3)
    ),
]


def rms_weight_norm(torch, m, x):
    weight = m.weight_g * m.weight_v / (m.weight_v.square().mean(1, keepdim=True) + 0.01).sqrt()
    return x @ weight.T


def parameter(*shape):
    return lambda nn: nn.Parameter(nn.Linear(*shape[::-1]).weight.detach())


NORMALISATIONS = [
    same("BatchNorm", 5, torch_name="BatchNorm1d", inputs=TABLE),
    same("BatchNorm", 4, 1e-2, 0.3, torch_name="BatchNorm2d", inputs=IMAGES),
    same("BatchNorm", 4, affine=False, torch_name="BatchNorm3d", inputs=VOLUMES),
    same("BatchNorm1d", 4, momentum=None, inputs=SIGNALS),
    same("BatchNorm2d", 4, 1e-2, 0.3, inputs=IMAGES),
    same("BatchNorm3d", 4, track_running_stats=False, inputs=VOLUMES),
    same("InstanceNorm1d", 4, inputs=SIGNALS),
    same("InstanceNorm2d", 4, 1e-2, 0.3, True, True, inputs=IMAGES),
    same("InstanceNorm3d", 4, affine=True, inputs=VOLUMES),
    same("LayerNorm", 5, inputs=TABLE),
    same("LayerNorm", (7, 8), 1e-2, bias=False, inputs=IMAGES),
    same("RMSNorm", 9, inputs=SIGNALS),
    same("GroupNorm", 2, 4, inputs=IMAGES),
    same("GroupNorm", 3, 12, inputs=[(3, 12, 5, 4)]),
    same("InstanceNorm", 9, torch_name="InstanceNorm1d", inputs=[(2, 9, 7)]),
    same("InstanceNorm", 4, torch_name="InstanceNorm1d", inputs=SIGNALS),
    same("InstanceNorm", 4, affine=True, torch_name="InstanceNorm2d", inputs=IMAGES),
    Case(
        "WeightNorm",
        lambda: layers.WeightNorm(layers.Conv2d(4, 3, 2)),
        lambda nn: nn.utils.weight_norm(nn.Conv2d(4, 3, 2)),
        IMAGES,
    ),
    Case(
        "WeightNorm-transposed",
        lambda: layers.WeightNorm(layers.ConvTranspose1d(4, 3, 2)),
        lambda nn: nn.utils.weight_norm(nn.ConvTranspose1d(4, 3, 2), dim=1),
        SIGNALS,
    ),
    Case(
        "WeightNorm-rms",
        lambda: layers.WeightNorm(layers.Linear(5, 3, bias=False), rms=True, eps=0.01),
        formula(rms_weight_norm, weight_g=parameter(3, 1), weight_v=parameter(3, 5)),
        TABLE,
    ),
    Case(
        "SpectralNorm",
        lambda: layers.SpectralNorm(layers.Conv1d(4, 3, 2)),
        lambda nn: nn.utils.spectral_norm(nn.Conv1d(4, 3, 2)),
        SIGNALS,
    ),
]

ACTIVATIONS = [
    *(same(name, inputs=IMAGES) for name in ("ReLU", "Tanh", "Sigmoid", "GELU", "SiLU", "PReLU")),
    *(
        same(name, inputs=TABLE, domain=lambda x: 4 * x)
        for name in ("ReLU6", "Hardswish", "Hardsigmoid", "Mish", "SELU", "LogSigmoid", "Softsign")
    ),
    same("CELU", 0.7, inputs=TABLE),
    same("GLU", 1, inputs=IMAGES),
    same("LeakyReLU", 0.2, inputs=TABLE),
    same("PReLU", 4, inputs=IMAGES),
    same("ELU", 0.7, inputs=TABLE),
    same("GELU", "tanh", inputs=TABLE),
    same("Softplus", 3, 2, inputs=TABLE),
    same("Hardtanh", -0.3, 0.8, inputs=TABLE),
    same("Softmax", 1, inputs=IMAGES),
    same("LogSoftmax", -1, inputs=TABLE),
    same("Dropout", 0.0, inputs=TABLE),
    *(same(f"Dropout{n}d", 1.0, inputs=BY_RANK[n]) for n in (1, 2, 3)),
]


def packed(torch, module, plain, x, hx=None, lengths=None):
    rnn = torch.nn.utils.rnn
    output, state = plain(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False), hx)
    return rnn.pad_packed_sequence(output, True)[0], state


def scanned(torch, m, x, lengths):
    h = c = torch.zeros(3, 6)
    outputs = []
    for t in reversed(range(x.shape[1])):
        is_live = (t < lengths)[:, None]
        h, c = (
            torch.where(is_live, new, old)
            for new, old in zip(m.cell(x[:, t], (h, c)), (h, c), strict=True)
        )
        outputs.insert(0, h * is_live)
    return torch.stack(outputs, 1), (h, c)


def turns(torch, time, offset):
    angles = torch.outer(torch.arange(time) + offset, 100.0 ** -(torch.arange(0, 4, 2) / 4))
    return torch.polar(torch.ones_like(angles), angles)


def rotated(torch, x, offset=0):
    z = torch.complex(x[..., :2], x[..., 2:]) * turns(torch, x.shape[-2], offset)
    return torch.cat([z.real, z.imag], -1)


def rotary_attention(torch, m, plain, x):
    q, k, v = (
        torch.nn.functional.linear(x, m.in_proj_weight, m.in_proj_bias)
        .unflatten(-1, (3, 2, 4))
        .permute(2, 0, 3, 1, 4)
    )
    mixed = torch.nn.functional.scaled_dot_product_attention(
        rotated(torch, q), rotated(torch, k), v
    )
    return m.out_proj(mixed.transpose(1, 2).flatten(2))


def cached_attention(torch, m, plain, x, cache, **_):
    projected = torch.nn.functional.linear(x, m.in_proj_weight, m.in_proj_bias)
    q, *new = projected.unflatten(-1, (3, 2, 2)).permute(2, 0, 3, 1, 4)
    k, v = (torch.cat(pair, 2) for pair in zip(cache, new, strict=True))
    mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, torch.tensor(~FUTURE[3:]))
    return m.out_proj(mixed.transpose(1, 2).flatten(2)), k, v


def encoder(nn):
    layer = nn.TransformerEncoderLayer(4, 2, 7, 0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, nn.LayerNorm(4), enable_nested_tensor=False)


def with_lengths(name, state):
    return Case(
        f"{name}-lengths",
        lambda: getattr(layers, name)(4, 6, 2, bidirectional=True),
        rerouted(
            lambda nn: getattr(nn, name)(4, 6, 2, bidirectional=True, batch_first=True), packed
        ),
        [SEQUENCES, state],
        {"lengths": LENGTHS},
    )


SEQUENCE_LAYERS = [
    same("Embedding", 5, 3, inputs=[LABELS.reshape(2, 3)]),
    same("Embedding", 5, 3, -3, inputs=[LABELS], is_smooth=False),
    same("EmbeddingBag", 5, 3, inputs=[LABELS.reshape(2, 3)]),
    same("EmbeddingBag", 5, 3, mode="sum", inputs=[LABELS, np.array([0, 2, 2]), (6,)]),
    *(
        same(name, 4, 6, inputs=[SEQUENCES], torch_extra=BATCH_FIRST)
        for name in ("RNN", "GRU", "LSTM")
    ),
    same("RNN", 4, 6, 2, "relu", False, inputs=[SEQUENCES, (2, 3, 6)], torch_extra=BATCH_FIRST),
    with_lengths("GRU", (4, 3, 6)),
    with_lengths("LSTM", [(4, 3, 6), (4, 3, 6)]),
    same("RNNCell", 5, 3, inputs=TABLE),
    same("GRUCell", 5, 3, False, inputs=[*TABLE, (6, 3)]),
    same("LSTMCell", 5, 3, inputs=[*TABLE, [(6, 3), (6, 3)]]),
    Case(
        "Recurrent",
        lambda: layers.Recurrent(layers.LSTMCell(4, 6), reverse=True),
        formula(scanned, cell=lambda nn: nn.LSTMCell(4, 6)),
        [SEQUENCES],
        {"lengths": LENGTHS},
    ),
    same(
        "MultiheadAttention",
        4,
        2,
        inputs=[SEQUENCES, MEMORY, MEMORY],
        torch_extra=BATCH_FIRST,
        call={"attn_mask": rng.normal(size=(6, 5, 6))},
    ),
    same(
        "MultiheadAttention",
        4,
        2,
        bias=False,
        kdim=3,
        vdim=7,
        inputs=[MEMORY, (3, 5, 3), (3, 5, 7)],
        torch_extra=BATCH_FIRST,
        call={"key_padding_mask": PADDING, "average_attn_weights": False},
    ),
    Case(
        "MultiheadAttention-rotary",
        lambda: layers.MultiheadAttention(8, 2, rotary=layers.RotaryPositions(4, 100)),
        rerouted(
            lambda nn: nn.MultiheadAttention(8, 2),
            lambda *inputs, need_weights: rotary_attention(*inputs),
        ),
        [(3, 5, 8)],
        {"need_weights": False},
    ),
    same(
        "TransformerEncoderLayer",
        4,
        2,
        7,
        0.0,
        inputs=[SEQUENCES],
        torch_extra=BATCH_FIRST,
        call={"src_key_padding_mask": PADDING},
    ),
    Case(
        "TransformerEncoderLayer-causal",
        lambda: layers.TransformerEncoderLayer(4, 2, 7, 0.0, "gelu", norm_first=True),
        rerouted(
            lambda nn: nn.TransformerEncoderLayer(
                4, 2, 7, 0.0, "gelu", batch_first=True, norm_first=True
            ),
            lambda torch, m, plain, x, is_causal: plain(x, torch.tensor(FUTURE)),
        ),
        [SEQUENCES],
        {"is_causal": True},
    ),
    same(
        "TransformerDecoderLayer",
        4,
        2,
        7,
        0.0,
        inputs=[SEQUENCES, SEQUENCES],
        torch_extra=BATCH_FIRST,
        call={"tgt_mask": FUTURE, "memory_key_padding_mask": PADDING},
    ),
    same("GRU", 4, 6, batch_first=False, inputs=[SEQUENCES, (1, 5, 6)]),
    Case(
        "TransformerEncoder",
        lambda: encoder(layers),
        encoder,
        [SEQUENCES],
        {"src_key_padding_mask": PADDING, "mask": FUTURE},
    ),
    same(
        "Transformer",
        *(4, 2, 1, 2, 7, 0.0),
        batch_first=False,
        inputs=[(6, 3, 4), (5, 3, 4)],
        call={"tgt_mask": FUTURE},
    ),
    Case(
        "MultiheadAttention-cache",
        lambda: layers.MultiheadAttention(4, 2),
        rerouted(lambda nn: nn.MultiheadAttention(4, 2), cached_attention),
        [(3, 2, 4)],
        {"cache": [(3, 2, 3, 2)] * 2, "is_causal": True, "need_weights": False},
    ),
    Case(
        "SinusoidalPositions",
        lambda: layers.SinusoidalPositions(4, 100),
        formula(lambda t, m, x: x + t.view_as_real(turns(t, 5, 0)).flip(-1).flatten(1)),
        [SEQUENCES],
    ),
    Case(
        "RotaryPositions",
        lambda: layers.RotaryPositions(4, 100),
        formula(lambda t, m, x, offset: rotated(t, x, offset)),
        [SEQUENCES],
        {"offset": np.array(3)},
    ),
    Case(
        "RotaryPositions-interleaved",
        lambda: layers.RotaryPositions(4, 100, interleaved=True),
        formula(lambda t, m, x: rotated(t, x[..., [0, 2, 1, 3]])[..., [0, 2, 1, 3]]),
        [SEQUENCES],
    ),
]


def linear(outputs):
    return lambda nn: nn.Linear(5, outputs)


def lazy(name, *args, inputs, torch_name=None):
    """Sized by the state dict of a plain layer, since the harness changes weights before a call."""
    plain = name.removeprefix("Lazy")
    size = inputs[0][-1 if plain == "Linear" else 1]

    def ours():
        layer = getattr(layers, name)(*args)
        layer.load_state_dict(getattr(layers, plain)(size, *args).state_dict())
        return layer

    return Case(name, ours, lambda nn: getattr(nn, torch_name or plain)(size, *args), inputs)


def channels_on(axis, name, *args, inputs, home=1, torch_name=None):
    """PyTorch's layer, between moves of the channels to the axis that it needs and back."""
    theirs = rerouted(
        lambda nn: getattr(nn, torch_name or name)(*args),
        lambda t, m, plain, x: plain(x.movedim(axis, home)).movedim(home, axis),
    )
    label = f"{name}-channel_axis={axis}"
    return Case(label, lambda: getattr(layers, name)(*args, channel_axis=axis), theirs, inputs)


def adapted(name, *args, inputs, weight="weight"):
    def ours():
        return layers.LoRA(getattr(layers, name)(*args), 2, 3.0).unfreeze()

    def make(nn):
        layer = getattr(nn, name)(*args, **BATCH_FIRST if weight != "weight" else {})
        rows = getattr(layer, weight).flatten(1)
        layer.lora_A, layer.lora_B = parameter(2, rows.shape[1])(nn), parameter(len(rows), 2)(nn)
        return layer

    def route(torch, m, plain, *inputs):
        old = m._parameters[weight]
        m._parameters[weight] = old + 1.5 * (m.lora_B @ m.lora_A).view_as(old)
        result, m._parameters[weight] = plain(*inputs), old
        return result

    return Case(f"LoRA-{name}", ours, rerouted(make, route), inputs)


def containers(nn, wrap):
    return {
        "stack": nn.ModuleList([nn.Linear(5, 5), nn.Tanh()]),
        "heads": nn.ModuleDict(
            {"b": nn.Sequential(OrderedDict(fc=nn.Linear(5, 2), act=nn.Tanh()))}
        ),
        "gains": nn.ParameterList([wrap(np.ones(2))]),
        "shifts": nn.ParameterDict({"last": wrap(np.ones(2))}),
    }


def through_containers(m, x):
    for layer in m.stack:
        x = layer(x)
    return m.heads["b"](x) * m.gains[0] + m.shifts.last


class Contained(tk.Module):
    def __init__(self):
        vars(self).update(containers(layers, tk.Parameter))

    symb_forward = through_containers


def contained(nn):
    import torch

    parts = containers(nn, lambda x: nn.Parameter(torch.tensor(x).float()))
    children = {name: lambda _, part=part: part for name, part in parts.items()}
    return formula(lambda t, m, x: through_containers(m, x), **children)(nn)


OTHER_FORMS = [
    lazy("LazyLinear", 3, inputs=SIGNALS),
    *(lazy(f"LazyConv{n}d", 6, 2, 1, 1, 1, 2, inputs=BY_RANK[n]) for n in (1, 2, 3)),
    *(lazy(f"LazyBatchNorm{n}d", inputs=BY_RANK[n]) for n in (1, 2, 3)),
    lazy("LazyBatchNorm2d", 1e-3, None, True, False, inputs=IMAGES)._replace(
        name="LazyBatchNorm2d-own"
    ),
    lazy("LazyBatchNorm", inputs=TABLE, torch_name="BatchNorm1d"),
    channels_on(-1, "Conv2d", 8, 3, 2, inputs=IMAGES),
    channels_on(2, "ConvTranspose1d", 9, 3, 2, inputs=SIGNALS),
    channels_on(-1, "MaxPool2d", 2, inputs=IMAGES),
    channels_on(2, "AvgPool3d", 2, inputs=VOLUMES),
    channels_on(-1, "AdaptiveAvgPool1d", 3, inputs=SIGNALS),
    channels_on(-1, "BatchNorm2d", 8, inputs=IMAGES),
    channels_on(-1, "GroupNorm", 2, 8, inputs=IMAGES),
    channels_on(-1, "InstanceNorm1d", 9, inputs=SIGNALS),
    channels_on(1, "LayerNorm", 4, home=-1, inputs=IMAGES),
    channels_on(1, "RMSNorm", 4, home=-1, inputs=SIGNALS),
    Case(
        "GlobalAvgPool-channel_axis=-1",
        lambda: layers.GlobalAvgPool(channel_axis=-1),
        formula(lambda t, m, x: x.mean((1, 2))),
        IMAGES,
    ),
    adapted("Linear", 5, 3, inputs=TABLE),
    adapted("Conv1d", 4, 3, 2, inputs=SIGNALS),
    adapted("MultiheadAttention", 4, 2, inputs=[SEQUENCES] * 3, weight="in_proj_weight"),
    Case("containers", Contained, contained, TABLE),
]

STRUCTURE = [
    same("Unflatten", -1, (2, -1), inputs=IMAGES),
    same("Flatten", inputs=IMAGES),
    same("Flatten", 0, 2, inputs=IMAGES),
    same("Identity", inputs=TABLE),
    Case(
        "Sequential",
        lambda: convnet(layers, layers.BatchNorm, layers.BatchNorm),
        lambda nn: convnet(nn, nn.BatchNorm2d, nn.BatchNorm1d),
        [(9, 4, 7, 8)],
    ),
    Case(
        "Reshape",
        lambda: layers.Reshape(-1, 2),
        formula(lambda t, m, x: x.reshape(3, -1, 2)),
        IMAGES,
    ),
    Case(
        "Permute",
        lambda: layers.Permute(0, -1, 1),
        formula(lambda t, m, x: x.permute(0, 2, 1)),
        SIGNALS,
    ),
    Case(
        "Lambda",
        lambda: layers.Lambda(lambda a, b: a * pt.sin(b)),
        formula(lambda t, m, a, b: a * b.sin()),
        TABLE * 2,
    ),
    Case(
        "Residual",
        lambda: layers.Residual(layers.Linear(5, 2), layers.Linear(5, 2)),
        formula(lambda t, m, x: m.module(x) + m.shortcut(x), module=linear(2), shortcut=linear(2)),
        TABLE,
    ),
    Case(
        "Parallel",
        lambda: layers.Parallel(layers.Linear(5, 2), layers.Tanh()),
        formula(lambda t, m, xs: (getattr(m, "0")(xs[0]), xs[1].tanh()), _0=linear(2)),
        [TABLE + SIGNALS],
    ),
    Case(
        "Concat",
        lambda: layers.Concat(layers.Linear(5, 2), layers.Identity()),
        formula(lambda t, m, x: t.cat([getattr(m, "0")(x), x], 1), _0=linear(2)),
        TABLE,
    ),
    Case(
        "Capture",
        lambda: layers.Capture(layers.Sequential(layers.Linear(5, 2), layers.Tanh()), "0"),
        formula(lambda t, m, x: ((y := getattr(m, "0")(x)).tanh(), y), _0=linear(2)),
        TABLE,
    ),
]


def weighted_cross_entropy(torch, m, x, target):
    labels, weights = target
    values = torch.nn.functional.cross_entropy(x, labels, reduction="none", ignore_index=2)
    return (values * weights).sum() / (weights * (labels != 2)).sum()


class OnLogits(tk.Module):
    """PyTorch's gradient of CTC is right only behind a log-softmax."""

    def __init__(self, loss):
        self.loss = loss

    def symb_forward(self, logits, *rest):
        return self.loss(tk.functional.log_softmax(logits), *rest)


def ctc(name, logits, *target, **named):
    def theirs(nn):
        loss = nn.CTCLoss(**{k: v for k, v in named.items() if k != "batch_first"})
        axis = int(named.get("batch_first", True))
        return formula(lambda t, m, x, *rest: loss(x.log_softmax(-1).transpose(0, axis), *rest))(nn)

    inputs = [logits, *map(np.array, target)]
    return Case(f"CTC-{name}", lambda: OnLogits(losses.CTC(**named)), theirs, inputs)


def penalised(cls):
    return lambda: cls(layers.Linear(5, 2))


LOSSES = [
    same("CrossEntropy", inputs=[*TABLE, LABELS]),
    same("CrossEntropy", ignore_index=2, inputs=[*TABLE, LABELS]),
    same("CrossEntropy", reduction="none", inputs=[*TABLE, LABELS]),
    same(
        "CrossEntropy",
        weight=CLASS_WEIGHTS,
        ignore_index=1,
        label_smoothing=0.2,
        inputs=[*TABLE, LABELS],
    ),
    same("CrossEntropy", reduction="sum", inputs=[*TABLE, PROBABILITIES]),
    same("CrossEntropy", weight=CLASS_WEIGHTS, label_smoothing=0.1, inputs=[*TABLE, PROBABILITIES]),
    Case(
        "CrossEntropy-axis",
        lambda: losses.CrossEntropy(axis=1),
        lambda nn: nn.CrossEntropyLoss(),
        [(2, 5, 3), LABELS.reshape(2, 3)],
    ),
    same("NLL", weight=CLASS_WEIGHTS, ignore_index=2, inputs=[*TABLE, LABELS]),
    same("BCE", weight=CLASS_WEIGHTS, inputs=TABLE * 2, domain=special.expit),
    same("BCEWithLogits", pos_weight=CLASS_WEIGHTS, inputs=[*TABLE, PROBABILITIES]),
    same("MSE", inputs=TABLE * 2),
    same("MSE", reduction="none", inputs=TABLE * 2),
    same("L1", reduction="sum", inputs=TABLE * 2),
    same("Huber", delta=0.8, inputs=TABLE * 2),
    same("SmoothL1", beta=0.8, inputs=TABLE * 2),
    same("SmoothL1", beta=0.0, reduction="sum", inputs=TABLE * 2),
    same("MarginRanking", 0.3, inputs=[(6,), (6,), SIGNS]),
    ctc("padded", (3, 7, 4), [[1, 1, 2], [3, 0, 0], [0, 0, 0]], [7, 4, 2], [3, 1, 0]),
    ctc(
        "time-first",
        (5, 3, 4),
        *([[0, 1, 1], [2, 2, 2], [1, 0, 1]], [5, 4, 3], [3, 3, 3]),
        blank=3,
        reduction="none",
        zero_infinity=True,
        batch_first=False,
    ),
    same("KLDiv", inputs=[*TABLE, PROBABILITIES * (PROBABILITIES > 0.1)]),
    same("KLDiv", reduction="batchmean", log_target=True, inputs=TABLE * 2),
    same("Hinge", margin=0.5, torch_name="MultiMarginLoss", inputs=[*TABLE, LABELS]),
    Case(
        "Hinge-binary",
        losses.Hinge,
        formula(lambda t, m, x, y: (1 - x * y).relu().mean()),
        [(6,), SIGNS],
    ),
    same("CosineEmbedding", -0.2, inputs=[*TABLE * 2, SIGNS]),
    same("TripletMargin", inputs=TABLE * 3),
    same("TripletMargin", 0.5, 3, swap=True, inputs=TABLE * 3),
    same("GaussianNLL", full=True, inputs=TABLE * 3, domain=np.exp),
    same("GaussianNLL", inputs=[*TABLE * 2, (6,)], domain=np.exp),
    same("PoissonNLL", full=True, inputs=[(6,), LABELS.astype(float)]),
    same("PoissonNLL", False, inputs=TABLE * 2, domain=np.exp),
    Case(
        "Weighted",
        lambda: losses.Weighted(losses.CrossEntropy(ignore_index=2)),
        formula(weighted_cross_entropy),
        [*TABLE, [LABELS, rng.random(6)]],
    ),
    Case(
        "Masked",
        lambda: losses.Masked(losses.MSE()),
        formula(lambda t, m, x, target: (x - target[0])[target[1]].square().mean()),
        [SEQUENCES, [SEQUENCES, ~PADDING]],
    ),
    Case(
        "WeightedSum",
        lambda: losses.WeightedSum(
            {"a": losses.CrossEntropy(), "b": losses.L1()}, {"a": 2, "b": 0.3}
        ),
        formula(
            lambda t, m, x, y: (
                2 * t.nn.functional.cross_entropy(x["a"], y["a"])
                + 0.3 * (x["b"] - y["b"]).abs().mean()
            )
        ),
        [{"a": TABLE[0], "b": (4,)}, {"a": LABELS, "b": (4,)}],
    ),
    *(
        Case(
            f"L{power}Penalty",
            penalised(cls),
            formula(
                lambda t, m, power=power: sum((p.abs() ** power).sum() for p in m.parameters()),
                sources=lambda nn: nn.ModuleList([nn.Linear(5, 2)]),
            ),
            [],
        )
        for power, cls in ((1, losses.L1Penalty), (2, losses.L2Penalty))
    ),
]

CASES = CONVOLUTIONS + RESIZING + NORMALISATIONS + ACTIVATIONS + SEQUENCE_LAYERS
CASES += OTHER_FORMS + STRUCTURE + LOSSES
