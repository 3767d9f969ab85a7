"""Neural networks on PyTensor: write `symb_forward`, and train in your own loop."""

from pathlib import Path as _Path

# Installing puts layers/ and losses/ inside this folder. In a clone, they lie beside it.
if not (_Path(__file__).parent / "layers").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

from toolkit import (
    _moved,
    bayes,
    data,
    functional,
    init,
    layers,
    losses,
    mcmc,
    metrics,
    optim,
    random,
)
from toolkit.backends.settings import get_backend, get_num_threads, set_backend, set_num_threads
from toolkit.bridge.mode import mode
from toolkit.fitting.callbacks import Callback
from toolkit.fitting.evaluation import evaluate, predict
from toolkit.fitting.fit import fit
from toolkit.fitting.history import History
from toolkit.func.function import function
from toolkit.func.grad import functional_call, grad, value_and_grad
from toolkit.func.loops import minimize
from toolkit.func.module_trees import tree_map
from toolkit.func.vmap import hessian, jacobian, vmap
from toolkit.inspection.profile import profile
from toolkit.inspection.summary import summary
from toolkit.modules.loss import Loss
from toolkit.modules.module import Module
from toolkit.onnx.model import export_onnx
from toolkit.random import seed
from toolkit.state.variables import Buffer, Parameter
from toolkit.support.version import __version__ as __version__
from toolkit.training.checkpoint import load, save
from toolkit.training.step import TrainStep

_moved.install()


__all__ = [
    "Buffer",
    "Callback",
    "History",
    "Loss",
    "Module",
    "Parameter",
    "TrainStep",
    "bayes",
    "data",
    "evaluate",
    "export_onnx",
    "fit",
    "function",
    "functional",
    "functional_call",
    "get_backend",
    "get_num_threads",
    "grad",
    "hessian",
    "init",
    "jacobian",
    "layers",
    "load",
    "losses",
    "mcmc",
    "metrics",
    "minimize",
    "mode",
    "optim",
    "predict",
    "profile",
    "random",
    "save",
    "seed",
    "set_backend",
    "set_num_threads",
    "summary",
    "tree_map",
    "value_and_grad",
    "vmap",
]
