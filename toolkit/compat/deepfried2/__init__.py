"""DeepFried2's interface, on the toolkit's modules and kernels. docs/migrating.md lists it."""

from toolkit.compat.deepfried2 import init, utils
from toolkit.compat.deepfried2.containers import (
    ActiveIn,
    Backward,
    Concat,
    Container,
    InactiveIn,
    Parallel,
    RepeatInput,
    Sequential,
    SingleModuleContainer,
    StoreOut,
    TestingOnly,
    TrainingOnly,
)
from toolkit.compat.deepfried2.criteria import (
    BCECriterion,
    ClassNLLCriterion,
    Criterion,
    L1WeightDecay,
    L2WeightDecay,
    MADCriterion,
    MSECriterion,
    ParallelCriterion,
    RMSECriterion,
)
from toolkit.compat.deepfried2.layers import (
    ELU,
    GELU,
    AddConstant,
    BatchNormalization,
    Bias,
    Dropout,
    Embedding,
    Flatten,
    Identity,
    Linear,
    Log,
    Normalization,
    Permute,
    ReLU,
    Reshape,
    Sigmoid,
    SoftMax,
    Tanh,
)
from toolkit.compat.deepfried2.module import Module
from toolkit.compat.deepfried2.optimizers import (
    SGD,
    AdaDelta,
    AdaGrad,
    Adam,
    DQNProp,
    Momentum,
    Nesterov,
    Optimizer,
    RMSProp,
)
from toolkit.compat.deepfried2.param import Param
from toolkit.compat.deepfried2.spatial import (
    BackwardsConvolutionCUDNN,
    PoolingCUDNN,
    SpatialConvolution,
    SpatialConvolutionCUDNN,
    SpatialMaxPooling,
    SpatialSoftMaxCUDNN,
    UpSample,
)
from toolkit.compat.deepfried2.theano import T, floatX, th

__all__ = [
    "ELU",
    "GELU",
    "SGD",
    "ActiveIn",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AddConstant",
    "BCECriterion",
    "Backward",
    "BackwardsConvolutionCUDNN",
    "BatchNormalization",
    "Bias",
    "ClassNLLCriterion",
    "Concat",
    "Container",
    "Criterion",
    "DQNProp",
    "Dropout",
    "Embedding",
    "Flatten",
    "Identity",
    "InactiveIn",
    "L1WeightDecay",
    "L2WeightDecay",
    "Linear",
    "Log",
    "MADCriterion",
    "MSECriterion",
    "Module",
    "Momentum",
    "Nesterov",
    "Normalization",
    "Optimizer",
    "Parallel",
    "ParallelCriterion",
    "Param",
    "Permute",
    "PoolingCUDNN",
    "RMSECriterion",
    "RMSProp",
    "ReLU",
    "RepeatInput",
    "Reshape",
    "Sequential",
    "Sigmoid",
    "SingleModuleContainer",
    "SoftMax",
    "SpatialConvolution",
    "SpatialConvolutionCUDNN",
    "SpatialMaxPooling",
    "SpatialSoftMaxCUDNN",
    "StoreOut",
    "T",
    "Tanh",
    "TestingOnly",
    "TrainingOnly",
    "UpSample",
    "floatX",
    "init",
    "th",
    "utils",
]

GONE = {
    name: f"DeepFried2.{name} fetched files from addresses that are gone. Read your own copies "
    "with the readers of toolkit.data, and weights with toolkit.compat.load_deepfried2"
    for name in ("datasets", "zoo")
}


def __getattr__(name: str) -> None:
    raise AttributeError(GONE.get(name, f"DeepFried2 has no {name!r}"))
