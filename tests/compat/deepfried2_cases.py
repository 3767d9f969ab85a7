"""Small DeepFried2 programs, each a function of the package that returns a nest of arrays.

tests/fixtures/deepfried2.json holds what they gave on the real package and Theano 1.0.5: `CASES` on
its last version, and `EARLY_CASES` on that of December 2015. Theano's CPU ops stood in for cuDNN.
The padded pooling ran on Theano's C code, whose gradient its Python code does not match.
This file stays valid Python 3.7, which Theano needs.
"""

import numpy as np


def normal(*shape, seed=0):
    return np.random.RandomState(seed).standard_normal(shape).astype("float32")


def floats(*values):
    return np.array(values, "float32")


def leaves(nest):
    if isinstance(nest, (list, tuple)):
        return [leaf for item in nest for leaf in leaves(item)]
    return [np.asarray(nest, float)]


def run(case, df):
    np.random.seed(0)
    return leaves(case(df))


X, Y, IMAGES, VOLUME = normal(3, 2), normal(3, 2, seed=1), normal(2, 1, 4, 3), normal(1, 1, 3, 3, 2)
STEPS = np.round(IMAGES)  # with zeros, and with equal maxima
P = np.exp(X) / np.exp(X).sum(1, keepdims=True)


def layer(make, x=X):
    """The output, and the gradients of the input and of the parameters."""

    def case(df):
        start = df.Bias(x.shape)
        model = df.Sequential(start, make(df))
        y = model.forward(x)
        model.accumulate_gradients(x, normal(*y.shape, seed=2), df.MSECriterion())
        return y, [p.grad.get_value() for p in model.parameters(learnable_only=True)]

    return case


def output(make, x=X):
    return lambda df: make(df).forward(x)


def cost(make, x=X, target=Y):
    return lambda df: make(df).forward(x, target)


def drawn(make, shape=(3, 4)):
    return lambda df: (make(df.init)(shape, shape[:2]), np.random.rand())


def optimizer(make):
    def case(df):
        model, opt, criterion = df.Linear(2, 2), make(df), df.MSECriterion()
        for _ in range(3):
            model.zero_grad_parameters()
            model.accumulate_gradients(X, Y, crit=criterion)
            opt.update_parameters(model)
        return model.__getstate__()

    return case


def shared_statistics(df):
    norm = df.BatchNormalization(2, eps=None)
    model = df.Sequential(df.Parallel(norm, norm), df.Concat(), df.BatchNormalization(4))
    for scale in (1, 2):
        model.accumulate_statistics([X * scale, Y * scale])
    model.evaluate()
    return model.forward([X, Y]), norm.__getstate__(), [p.get_value() for p in model.parameters()]


def momentum_in_forward(df):
    norm = df.BatchNormalization(2, 0.5)
    norm.forward(X)
    norm.accumulate_gradients(Y, X, df.MSECriterion())
    norm.evaluate()
    return norm.forward(X), norm.__getstate__(), norm.Winf.get_value(), norm.ndim


def given_winf(df):
    norm = df.BatchNormalization(2)
    norm.accumulate_statistics(X)
    norm.evaluate()
    before = norm.forward(Y)
    norm.Winf.set_value(floats(2, 3))
    given = norm.forward(Y), norm.__getstate__()
    norm.evaluate()
    return before, given, norm.forward(Y), df.utils.count_params(norm, learnable_only=False)


def users_updates(df):
    class Counter(df.Module):
        def __init__(self):
            df.Module.__init__(self)
            self.calls, self.last = (df.th.shared(np.zeros((), "float32")) for _ in range(2))

        def symb_forward(self, x):
            return x + self.calls

        def get_extra_updates(self):
            return [(self.calls, self.calls + 1)]

        def get_stat_updates(self):
            return [(self.last, self._last_symb_inp[self._mode].sum())]

    counter = Counter()
    model = df.Sequential(counter, df.Tanh())
    results = [model.forward(X), model.forward(data=X)]
    model.accumulate_statistics(Y)
    model.evaluate()
    return results, model.forward(X), counter.calls.get_value(), counter.last.get_value()


def stored_by_mode(df):
    store = df.StoreOut(df.Tanh())
    results = [store.out is None]
    store.forward(X)
    store.evaluate()
    results += [store.out is None, store.forward(Y)]
    store.training()
    return results, store.out


def own_graph(df):
    norm, x = df.BatchNormalization(2), df.T.matrix()
    model = df.Sequential(norm, df.Tanh())
    y = model(x)
    step = df.th.function([x], y, updates=model.get_stat_updates(), mode="FAST_COMPILE")
    return step(X), norm.buf_mean.get_value(), norm.buf_var.get_value()


def order_of_parameters(df):
    class Pair(df.Module):
        def __init__(self):
            df.Module.__init__(self)
            self.late = None
            self.early, self.late = self._addparam(1, 1), self._addparam(2, 2)

    model = df.Sequential(Pair(), df.BatchNormalization(1), df.Concat(), df.Bias(3))
    return [p.get_value() for p in model.parameters()], [len(s) for s in model.__getstate__()]


def loose_and_borrowed_parameters(df):
    class Tied(df.Module):
        def __init__(self, other):
            df.Module.__init__(self)
            self.W, self.row = other.W, self._addparam(2, 1).param.dimshuffle("x", 0)

        def symb_forward(self, x):
            return df.T.dot(x, self.W.param.T) * self.row

    first = df.Linear(2, 2)
    model = df.Sequential(first, Tied(first))
    model.__setstate__([[X[:2], Y[0]], [Y[1]]])
    model.accumulate_gradients(X, Y, df.MSECriterion())
    return [p.grad.get_value() for p in model.parameters()]


def added(df):
    model, layers = df.Sequential(df.Tanh()), (df.ReLU(), df.Log())
    result = model.add(*layers)
    return result == layers, result[0] is layers[0], len(result), len(model)


def penalties(df):
    model, criterion = df.Linear(2, 2, bias=1), df.MADCriterion()
    criterion.add_penalty(weight_or_pen=0.5, pen=df.L2WeightDecay(model, model))
    criterion.penalties.append((2, df.L1WeightDecay(model)))
    return model.accumulate_gradients(X, Y, criterion), model.W.grad.get_value()


def unpooling(df):
    pool = df.SpatialMaxPooling((2, 2))
    return df.Sequential(pool, df.Backward(pool)).forward(STEPS)


def param(df):
    p = df.Param((1, 2), floats([1, 2]), learn=False, dtype="int32", broadcastable=(True, False))
    model = df.Linear(2, 2)
    again = df.utils.reinit(model).W.get_value()
    return p.get_value(), p.get_value().dtype == "int32", p.init((1, 2), None), again


def names(df):
    model = df.Sequential(
        df.Linear(1, 2), df.BatchNormalization(2), df.SpatialConvolution(1, 2, (3, 2)), df.Bias(4)
    )
    return [ord(letter) for letter in " ".join(p.param.name for p in model.parameters())]


def attributes(df):
    conv, pool = df.SpatialConvolution(1, 2, (3, 2), 2, 1), df.SpatialMaxPooling((2, 3))
    return (
        (conv.stride, conv.border, conv.w_shape, conv.W.fan, pool.padding, pool.ignore_border),
        (df.Dropout(dropout=0.25).dropout, df.Reshape(1, 2).new_shape, df.Permute(1, 0).new_dims),
        df.BackwardsConvolutionCUDNN(1, 2, (3, 3)).W.fan,
        df.PoolingCUDNN((2, 2), mode="avg").mode == "average_exc_pad",
        df.TestingOnly(df.Tanh()).inactive_mode == "train",
        (df.utils.expand("same", 2) == "same", df.utils.expand(None, 2, "", True) == (None, None)),
    )


def conv(*size, **options):
    return lambda df: df.SpatialConvolution(1, 1, size, **options)


CASES = {
    "Linear": layer(lambda df: df.Linear(3, 2, bias=0.5), IMAGES[:1]),
    "ReLU at 0": layer(lambda df: df.ReLU(), STEPS),
    "leaky ReLU at 0": layer(lambda df: df.ReLU(0.25, caxis=1), np.round(X)),
    "ELU": layer(lambda df: df.ELU(2), np.round(X)),
    "GELU": layer(lambda df: df.GELU()),
    "Sigmoid": layer(lambda df: df.Sigmoid()),
    "Sigmoid of a function": layer(lambda df: df.Sigmoid(fn=df.T.tanh)),
    "hard Sigmoid": layer(lambda df: df.Sigmoid.hard(), 3 * X),
    "ultrafast Sigmoid": output(lambda df: df.Sigmoid.ultrafast(), 3 * X),
    "SoftMax, Log": layer(lambda df: df.Sequential(df.SoftMax(), df.Log())),
    "SoftMax of a vector": output(lambda df: df.SoftMax(), X[0]),
    "Normalization": layer(lambda df: df.Normalization()),
    "shapes": output(
        lambda df: df.Sequential(
            df.Permute(1, 0), df.Flatten(1), df.Reshape(-1, 2), df.AddConstant(1)
        )
    ),
    "Embedding from the end": output(lambda df: df.Embedding(3, 2), np.array([[-1, 0]], "int32")),
    "BatchNormalization": layer(lambda df: df.BatchNormalization((1, 4)), IMAGES),
    "same, even": layer(conv(4, 2, border="same"), IMAGES[:1]),
    "full, flipped": layer(conv(2, 2, stride=2, border="full", mode="conv"), IMAGES[:1]),
    "same, even, 3D": output(conv(2, 3, 1, border="same", mode="conv"), VOLUME),
    "cuDNN": output(lambda df: df.SpatialConvolutionCUDNN(1, 1, (3, 3), 2, "same"), IMAGES),
    "pooling with ties": layer(lambda df: df.SpatialMaxPooling((2, 2)), STEPS),
    "overlapping pooling": layer(lambda df: df.SpatialMaxPooling((3, 2), (1, 2), (1, 1)), STEPS),
    "pooling of borders": layer(
        lambda df: df.SpatialMaxPooling((3, 2), (2, 2), None, False), STEPS
    ),
    "pooling of rank 3": output(lambda df: df.SpatialMaxPooling((2, 2)), IMAGES[:, 0]),
    "unpooling": unpooling,
    "UpSample only cuts": layer(lambda df: df.UpSample(2, output_shape=(9, 3))),
    "perforated": layer(lambda df: df.UpSample((2, 1), [0, 1], (-1, None), "perforated")),
    "residual block": output(lambda df: df.zoo.resnet.block(1), IMAGES),
    "projecting block": output(lambda df: df.zoo.resnet.block_proj(1, 2, bnmom=0.9), IMAGES),
    "nested outputs": lambda df: len(
        df.RepeatInput(df.RepeatInput(df.Tanh(), df.Tanh()), df.Tanh()).forward(X)
    ),
    "one output": lambda df: df.RepeatInput(df.Tanh()).forward(X).shape,
    "NLL": cost(lambda df: df.ClassNLLCriterion(0.3), P, floats(0, 1, 1)),
    "NLL of distributions": cost(lambda df: df.ClassNLLCriterion(), P, P[::-1]),
    "BCE": cost(lambda df: df.BCECriterion(0.3, sumaxis=1), P, P[::-1]),
    "RMSE": cost(lambda df: df.RMSECriterion()),
    "RMSE without a sum": cost(lambda df: df.RMSECriterion([])),
    "weights": cost(lambda df: df.MSECriterion().enable_weights(), X[:2], [Y[:2], floats(1, 3)]),
    "weights of columns": cost(lambda df: df.MSECriterion().enable_weights(), X, [Y, floats(1, 3)]),
    "repeated target": cost(
        lambda df: df.ParallelCriterion(
            df.MSECriterion(), (2, df.MADCriterion()), repeat_target=True
        ),
        [X, P],
        [Y],
    ),
    "SGD": optimizer(lambda df: df.SGD(0.1)),
    "Momentum": optimizer(lambda df: df.Momentum(0.1, 0.9)),
    "Nesterov": optimizer(lambda df: df.Nesterov(0.1, 0.9)),
    "AdaGrad": optimizer(lambda df: df.AdaGrad(0.1)),
    "RMSProp": optimizer(lambda df: df.RMSProp(0.1, 0.9)),
    "DQNProp": optimizer(lambda df: df.DQNProp(0.1, 0.9)),
    "AdaDelta": optimizer(lambda df: df.AdaDelta(0.9, 1e-3)),
    "Adam": optimizer(lambda df: df.Adam(0.1)),
    "ortho_qr, wide": drawn(lambda init: init.ortho_qr()),
    "ortho_qr, tall": drawn(lambda init: init.ortho_qr(), (3, 1, 2)),
    "ortho_svd, wide": lambda df: abs(df.init.ortho_svd()((3, 4), None)),  # LAPACK picks the signs
    "ortho_svd, tall": lambda df: abs(df.init.ortho_svd()((3, 2), None)),
    "concat": drawn(lambda init: init.concat(init.xavier(), init.preluN(), init.eye(), axis=0)),
    "more initialisers": drawn(
        lambda init: init.concat(
            init.normal(2), init.uniform(1, 2), init.xavierSigm(), init.const([1])
        )
    ),
    "sequence_sum": lambda df: df.datasets.sequence_sum.data(4, 2),
    "mackey_glass": lambda df: df.datasets.timeseries.mackey_glass(4, 2, tau=2, dt=3),
    "mackey_glass as MILA's": lambda df: df.datasets.timeseries.mackey_glass(3, 2, mila=True),
    "mso": lambda df: df.datasets.timeseries.mso(3, 2),
    "lorentz": lambda df: df.datasets.timeseries.lorentz(3, 2, 0.1, (9, 11), (20, 30), x0=P.T),
}
for case in (
    *(shared_statistics, momentum_in_forward, given_winf, users_updates, stored_by_mode, own_graph),
    *(
        order_of_parameters,
        loose_and_borrowed_parameters,
        added,
        penalties,
        param,
        names,
        attributes,
    ),
):
    CASES[case.__name__] = case


def early_network(df):
    start = df.SpatialConvolution(1, 2, 2, 3, with_bias=False)
    model = df.Sequential(start, df.BatchNormalization(2), df.Reshape(-1, 8), df.Linear(8, 1))
    model.accumulate_statistics(IMAGES)
    model.evaluate()
    return model


def early_state(df):
    model = early_network(df)
    return model.forward(IMAGES), [state[:5] for state in model.__getstate__()]


EARLY_CASES = {
    "a network and its state": early_state,
    "sizes one by one": output(lambda df: df.SpatialConvolution(1, 1, 2, 3, 1, 2), IMAGES),
    "its same": output(lambda df: df.SpatialConvolution(1, 1, 3, 3, border_mode="same"), IMAGES),
    "its padding": output(
        lambda df: df.SpatialConvolution(1, 1, 3, 3, 1, 1, 0, 1, border_mode=None), IMAGES
    ),
    "its cuDNN": output(lambda df: df.SpatialConvolutionCUDNN(1, 1, 2, 3, 1, 2, 1, 0), IMAGES),
    "initW": output(
        lambda df: df.SpatialConvolutionCUDNN(1, 1, 3, 3, initW=df.init.normal(1)), IMAGES
    ),
    "initB": output(lambda df: df.Linear(2, 1, initB=df.init.const(2))),
    "its pooling": output(lambda df: df.SpatialMaxPooling(2, 3, 2, 2), IMAGES),
    "its cuDNN pooling": output(lambda df: df.SpatialMaxPoolingCUDNN(2, 3), IMAGES),
}
