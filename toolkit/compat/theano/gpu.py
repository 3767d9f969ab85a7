"""The GPU modules. They report that there is no GPU, and cuDNN's calls are the plain ops."""

from typing import Any

import pytensor.tensor as pt

from toolkit.compat.theano import convolution, pooling
from toolkit.ops.softmax import LogSoftmax, Softmax
from toolkit.support import arguments

NO_GPU = "there is no GPU: the toolkit runs Theano programs on the CPU"


def use(device: str, *_: Any, **__: Any) -> None:
    arguments.warn(f"theano: cannot use {device}; {NO_GPU}")


def dnn_available(*_: Any) -> bool:
    return False


vars(dnn_available)["msg"] = NO_GPU


def dnn_conv(
    img: Any,
    kerns: Any,
    border_mode: Any = "valid",
    subsample: Any = 1,
    *,
    dilation: Any = 1,
    conv_mode: str = "conv",
    num_groups: int = 1,
    **speed_hints: Any,
) -> Any:
    flips = arguments.one_of("dnn_conv", "conv_mode", conv_mode, ("conv", "cross")) == "conv"
    op = convolution.OPS[f"AbstractConv{img.ndim - 2}d"]
    return op(None, None, border_mode, subsample, flips, dilation, num_groups)(img, kerns)


def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Any:
    """Its stride is 1 by default, not the window's size."""
    rank = img.ndim - 2
    mode = "average_inc_pad" if mode == "average" else mode
    return pooling.pool(rank, img, ws, True, [1] * rank if stride is None else stride, pad, mode)


def GpuCorrMM(border_mode: Any = "valid", subsample: Any = 1, pad: Any = (0, 0)) -> Any:  # noqa: N802
    border = border_mode if pad == (0, 0) else pad
    return convolution.AbstractConv(None, None, border, subsample, filter_flip=False)


class GpuDnnSoftmax:
    """Takes ``(algo, mode)``, in the older backend after a tensor format."""

    def __init__(self, *settings: str, **named: str) -> None:
        chosen = {*settings, *named.values()}
        self._op = LogSoftmax() if "log" in chosen else Softmax()
        self._is_by_channel = "channel" in chosen

    def __call__(self, x: Any) -> Any:
        if self._is_by_channel:
            return pt.moveaxis(self._op(pt.moveaxis(x, 1, -1)), -1, 1)
        return self._op(x.flatten(2)).reshape(x.shape)


_TRANSFERS = ("gpu_contiguous", "as_cuda_ndarray_variable", "gpu_from_host", "host_from_gpu")

# A GPU backend's modules, by the ends of their names.
PARTS: dict[str, dict[str, Any]] = {
    "": {
        **dict.fromkeys(("cuda_available", "cuda_enabled", "pygpu_activated"), False),
        "pygpu": None,
        "use": use,
    },
    ".basic_ops": dict.fromkeys(_TRANSFERS, pt.as_tensor_variable),
    ".blas": {"GpuCorrMM": GpuCorrMM},
    ".dnn": {
        **dict.fromkeys(("dnn_available", "dnn_present"), dnn_available),
        **dict.fromkeys(("dnn_conv", "dnn_conv3d"), dnn_conv),
        "dnn_pool": dnn_pool,
        "GpuDnnSoftmax": GpuDnnSoftmax,
    },
}
