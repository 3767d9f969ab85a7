"""Optimizers, built as chains of gradient transforms."""

from toolkit.optim import lr_scheduler, schedules
from toolkit.optim.adaptive import scale_by_adam, scale_by_rms, scale_by_rss, scale_by_stddev
from toolkit.optim.clipping import (
    clip_by_global_norm,
    clip_by_norm,
    clip_by_value,
    clip_grad_norm_,
    clip_grad_value_,
    clip_weights,
)
from toolkit.optim.lbfgs import LBFGS
from toolkit.optim.loss_scale import DynamicLossScale
from toolkit.optim.named import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lion,
    Muon,
    NAdam,
    RAdam,
    RMSProp,
    RMSprop,
)
from toolkit.optim.optimizer import Optimizer, chain
from toolkit.optim.transforms import add_decayed_weights, add_noise, scale, scale_by_schedule, trace
from toolkit.optim.wrappers import apply_every, ema, skip_nonfinite
from toolkit.support import habits

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "DynamicLossScale",
    "Lion",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSProp",
    "RMSprop",
    "add_decayed_weights",
    "add_noise",
    "apply_every",
    "chain",
    "clip_by_global_norm",
    "clip_by_norm",
    "clip_by_value",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_weights",
    "ema",
    "lr_scheduler",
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

__getattr__ = habits.missing_names(
    __name__,
    __all__,
    {
        "SparseAdam": "write Adam, which updates only a sparse table's used rows",
        "ASGD swa_utils": "optim.ema keeps an average of the weights",
        "Rprop Adafactor": "write it as a transform, and pass that to optim.Optimizer",
    },
)
