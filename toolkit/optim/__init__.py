"""Optimizers, built as chains of gradient transforms."""

from toolkit.optim import schedules
from toolkit.optim.adaptive import scale_by_adam, scale_by_rms, scale_by_rss, scale_by_stddev
from toolkit.optim.clipping import clip_by_global_norm, clip_by_norm, clip_by_value, clip_weights
from toolkit.optim.loss_scale import DynamicLossScale
from toolkit.optim.named import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lion, Muon, RMSProp
from toolkit.optim.optimizer import Optimizer, chain
from toolkit.optim.transforms import add_decayed_weights, add_noise, scale, scale_by_schedule, trace
from toolkit.optim.wrappers import apply_every, ema, skip_nonfinite

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "DynamicLossScale",
    "Lion",
    "Muon",
    "Optimizer",
    "RMSProp",
    "add_decayed_weights",
    "add_noise",
    "apply_every",
    "chain",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "clip_weights",
    "ema",
    "scale",
    "scale_by_adam",
    "scale_by_rms",
    "scale_by_rss",
    "scale_by_schedule",
    "scale_by_stddev",
    "schedules",
    "skip_nonfinite",
    "trace",
]
