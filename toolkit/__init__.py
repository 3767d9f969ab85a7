"""Neural networks on PyTensor: write `symb_forward`, and train in your own loop."""

from importlib import import_module as _import_module
from pathlib import Path as _Path
from types import ModuleType as _ModuleType

# Installing puts layers/ and losses/ inside this folder. In a clone, they lie beside it.
if not (_Path(__file__).parent / "layers").is_dir():
    __path__.append(str(_Path(__file__).parent.parent))

from toolkit import (
    _moved,
    bayes,
    data,
    debug,
    functional,
    init,
    layers,
    losses,
    mcmc,
    metrics,
    onnx,
    optim,
    random,
)
from toolkit.backends.settings import (
    get_backend,
    get_matmul_precision,
    get_num_threads,
    set_backend,
    set_matmul_precision,
    set_num_threads,
)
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
from toolkit.onnx.importing.model import import_onnx
from toolkit.onnx.model import export_onnx
from toolkit.random import seed
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import habits as _habits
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
    "debug",
    "evaluate",
    "export_onnx",
    "fit",
    "function",
    "functional",
    "functional_call",
    "get_backend",
    "get_matmul_precision",
    "get_num_threads",
    "grad",
    "hessian",
    "import_onnx",
    "init",
    "jacobian",
    "layers",
    "load",
    "losses",
    "mcmc",
    "metrics",
    "minimize",
    "mode",
    "onnx",
    "optim",
    "predict",
    "profile",
    "random",
    "save",
    "seed",
    "set_backend",
    "set_matmul_precision",
    "set_num_threads",
    "summary",
    "tree_map",
    "value_and_grad",
    "vmap",
]

_refuse = _habits.missing_names(
    __name__,
    __all__,
    {
        "nn": "layers are in toolkit.layers, and losses in toolkit.losses",
        "tensor Tensor from_numpy zeros ones randn rand arange": "data is NumPy arrays, and "
        "symb_forward computes with pytensor.tensor",
        "autocast amp set_float32_matmul_precision": 'write tk.set_matmul_precision("bfloat16")',
        "no_grad inference_mode enable_grad": "leave it out, since forward computes no gradient; "
        "in symb_forward, use pytensor.gradient.disconnected_grad",
        "manual_seed": "write tk.seed(n)",
        "device cuda": "there is one device, which tk.set_backend chooses",
        "compile": "leave it out, since every call compiles itself",
        "autograd": "use tk.grad, or model.accumulate_gradients",
        "utils": "batches come from tk.data.Batches, or from any iterable",
    },
)


def __getattr__(name: str) -> _ModuleType:
    """`sklearn` is imported when it is first used, since it needs scikit-learn."""
    return _import_module(f"{__name__}.{name}") if name == "sklearn" else _refuse(name)
