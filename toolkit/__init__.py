"""Neural networks on PyTensor: write `symb_forward`, and train in your own loop."""

from toolkit import bayes, data, init, layers, losses, mcmc, optim, random
from toolkit.backends.settings import get_backend, get_num_threads, set_backend, set_num_threads
from toolkit.compiling import function
from toolkit.export.model import export_onnx
from toolkit.fitting.callbacks import Callback
from toolkit.fitting.evaluation import evaluate, predict
from toolkit.fitting.fit import fit
from toolkit.fitting.history import History
from toolkit.functional import functional_call, grad, value_and_grad
from toolkit.looping import minimize
from toolkit.loss import Loss
from toolkit.module import Module
from toolkit.nests import tree_map
from toolkit.profiling import profile
from toolkit.random import seed
from toolkit.state.variables import Buffer, Parameter
from toolkit.step import TrainStep
from toolkit.storage.checkpoint import load, save
from toolkit.summaries import summary

__version__ = "0.1.0"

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
    "functional_call",
    "get_backend",
    "get_num_threads",
    "grad",
    "init",
    "layers",
    "load",
    "losses",
    "mcmc",
    "minimize",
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
]
