"""Functions on tensors, as in `torch.nn.functional`, and gradients of functions.

On symbols, and inside a compiled call, they give symbols. On arrays they compile once and give
arrays. The files beside this one hold the symbolic functions, which the layers call too.

Examples
--------
>>> linear([[1.0, 2.0]], [[3.0, 4.0]], [0.5])
array([[11.5]], dtype=float32)
"""

from toolkit.func.grad import functional_call, grad, value_and_grad
from toolkit.functional import (
    activations,
    attention,
    bags,
    blocks,
    convolution,
    dense,
    dropping,
    normalization,
    padding,
    pooling,
    resizing,
    vectors,
)
from toolkit.functional._calling import for_each_rank, public
from toolkit.support import habits

linear = public(dense.linear)
bilinear = public(dense.bilinear)
embedding = public(dense.embedding)
embedding_bag = public(bags.embedding_bag)
one_hot = public(dense.one_hot)
conv1d, conv2d, conv3d = for_each_rank(convolution.conv)
conv_transpose1d, conv_transpose2d, conv_transpose3d = for_each_rank(convolution.conv_transpose)
scaled_dot_product_attention = public(attention.scaled_dot_product_attention)

max_pool1d, max_pool2d, max_pool3d = for_each_rank(pooling.max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = for_each_rank(pooling.avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = for_each_rank(
    pooling.adaptive_max_pool
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = for_each_rank(
    pooling.adaptive_avg_pool
)
pad = public(padding.pad)
interpolate = public(resizing.interpolate)
pixel_shuffle = public(blocks.pixel_shuffle)
pixel_unshuffle = public(blocks.pixel_unshuffle)
unfold = public(blocks.unfold)
fold = public(blocks.fold)

batch_norm = public(normalization.batch_norm)
group_norm = public(normalization.group_norm)
instance_norm = public(normalization.instance_norm)
layer_norm = public(normalization.layer_norm)
rms_norm = public(normalization.rms_norm)
normalize = public(vectors.normalize)
cosine_similarity = public(vectors.cosine_similarity)

dropout = public(dropping.dropout, inplace=True)
dropout1d, dropout2d, dropout3d = for_each_rank(dropping.channel_dropout, "dropout", inplace=True)

celu = public(activations.celu, inplace=True)
elu = public(activations.elu, inplace=True)
gelu = public(activations.gelu)
glu = public(activations.glu)
hardsigmoid = public(activations.hardsigmoid, inplace=True)
hardswish = public(activations.hardswish, inplace=True)
hardtanh = public(activations.hardtanh, inplace=True)
leaky_relu = public(activations.leaky_relu, inplace=True)
log_softmax = public(activations.log_softmax)
logsigmoid = public(activations.logsigmoid)
mish = public(activations.mish, inplace=True)
prelu = public(activations.prelu)
relu = public(activations.relu, inplace=True)
relu6 = public(activations.relu6, inplace=True)
selu = public(activations.selu, inplace=True)
sigmoid = public(activations.sigmoid)
silu = public(activations.silu, inplace=True)
softmax = public(activations.softmax)
softplus = public(activations.softplus)
softsign = public(activations.softsign)
tanh = public(activations.tanh)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "batch_norm",
    "bilinear",
    "celu",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "elu",
    "embedding",
    "embedding_bag",
    "fold",
    "functional_call",
    "gelu",
    "glu",
    "grad",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "instance_norm",
    "interpolate",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "mish",
    "normalize",
    "one_hot",
    "pad",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
    "unfold",
    "value_and_grad",
]

_LOSSES = {
    "cross_entropy": "CrossEntropy",
    "nll_loss": "NLL",
    "mse_loss": "MSE",
    "l1_loss": "L1",
    "smooth_l1_loss": "SmoothL1",
    "huber_loss": "Huber",
    "binary_cross_entropy": "BCE",
    "binary_cross_entropy_with_logits": "BCEWithLogits",
    "kl_div": "KLDiv",
    "ctc_loss": "CTC",
    "gaussian_nll_loss": "GaussianNLL",
    "poisson_nll_loss": "PoissonNLL",
    "cosine_embedding_loss": "CosineEmbedding",
    "margin_ranking_loss": "MarginRanking",
    "triplet_margin_loss": "TripletMargin",
    "multi_margin_loss": "Hinge",
}
__getattr__ = habits.missing_names(
    __name__,
    __all__,
    {
        **{name: f"write losses.{ours}(...)(output, target)" for name, ours in _LOSSES.items()},
        "upsample upsample_nearest upsample_bilinear": "write interpolate",
        "relu_ leaky_relu_ elu_ hardtanh_": "leave out the underscore, and use the result",
    },
)
