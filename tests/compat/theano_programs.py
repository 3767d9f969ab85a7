"""Small programs in Theano's interface. Each returns arrays, and running the file prints them all.

tests/fixtures/theano-1.0.5.json is what it printed on Theano 1.0.5, with floatX=float32.
"""

import json
from collections import OrderedDict

import numpy as np
import theano
import theano.tensor as T  # noqa: N812
from theano.ifelse import ifelse
from theano.tensor.nnet import abstract_conv, bn, conv3d2d, neighbours
from theano.tensor.signal import conv as signal
from theano.tensor.signal import pool

PROGRAMS = []


def program(run):
    PROGRAMS.append(run)
    return run


def array(*shape):
    return np.random.RandomState(sum(shape)).randn(*shape).astype(theano.config.floatX)


def shared(*shape):
    return theano.shared(array(*shape))


def with_gradients(outputs, *wrt):
    cost = sum(T.sin(y).sum() for y in outputs)
    return theano.function([], outputs + T.grad(cost, list(wrt)))()


@program
def activations():
    x = theano.shared(np.float32([-4, -2, -0.5, 0, 1, 3.5, 7]))
    nnet = T.nnet
    kinds = nnet.relu, nnet.elu, nnet.selu, nnet.hard_sigmoid, nnet.softsign, nnet.softplus
    rows = [nnet.softmax(x), nnet.logsoftmax(x), nnet.relu(x, 0.1), T.maximum(x, 0), T.sgn(x)]
    return with_gradients([f(x) for f in kinds] + rows, x)


@program
def cross_entropies_far_out():
    x = theano.shared(np.float32([[200, -200, 0], [-200, 200, 1], [0.5, -1, 2]]))
    labels, hot = T.constant(np.int32([1, 1, 2])), T.constant(np.eye(3, dtype="f")[[1, 1, 2]])
    p = T.nnet.softmax(x)
    costs = [
        T.nnet.categorical_crossentropy(p, hot).mean(),
        T.nnet.categorical_crossentropy(T.nnet.softmax(x / 100), labels).mean(),
        -T.log(p)[T.arange(labels.shape[0]), labels].mean(),
        T.nnet.binary_crossentropy(T.nnet.sigmoid(x), hot).mean(),
    ]
    return theano.function([], costs + [T.grad(cost, x) for cost in costs])()


@program
def convolutions():
    x, w, grouped = shared(2, 4, 7, 6), shared(3, 4, 4, 3), shared(6, 2, 2, 3)
    outputs = [T.nnet.conv2d(x, w, border_mode=mode) for mode in ("valid", "half", "full", (2, 0))]
    outputs.append(T.nnet.conv2d(x, w, subsample=(2, 3), filter_flip=False, border_mode=1))
    outputs.append(T.nnet.conv2d(x, grouped, filter_dilation=(2, 1), num_groups=2))
    return with_gradients([y / 4 for y in outputs], x, w, grouped)


@program
def gradients_of_convolutions_as_layers():
    x, w, top = shared(2, 4, 8, 6), shared(3, 4, 3, 2), shared(2, 3, 3, 3)
    up = abstract_conv.AbstractConv2d_gradInputs(subsample=(2, 2))(w, top, (8, 6))
    down = abstract_conv.AbstractConv2d_gradWeights(subsample=(2, 2))(x, top, w.shape[2:])
    return with_gradients([up / 4, down / 4], x, w, top)


@program
def volumes():
    x, w = shared(1, 2, 4, 5, 3), shared(3, 2, 2, 3, 2)
    return with_gradients([T.nnet.conv3d(x, w) / 4, pool.pool_3d(x, (2, 2, 2), True)], x, w)


@program
def rarer_image_ops():
    x, depthwise, pointwise = shared(2, 2, 4, 5), shared(4, 1, 2, 2), shared(3, 4, 1, 1)
    outputs = [abstract_conv.bilinear_upsampling(x, ratio) for ratio in (2, 3)]
    outputs.append(T.nnet.separable_conv2d(x, depthwise, pointwise, 2))
    outputs.append(neighbours.images2neibs(x, (2, 3), (2, 1)))
    filters = [depthwise[0, 0], depthwise[:, 0]]
    outputs += [signal.conv2d(images, w) for images in (x[0], x[0, 0]) for w in filters]
    outputs.append(conv3d2d.conv3d(shared(1, 3, 2, 4, 4), shared(2, 2, 2, 3, 2)))
    return theano.function([], outputs)()


@program
def gradients_of_ones_own():
    class Halved(theano.compile.ViewOp):
        def grad(self, inputs, douts):
            return [douts[0] / 2]

    x, z = shared(3), T.vector()
    theano.tensor.opt.register_canonicalize(theano.gof.OpRemove(Halved()), name="halved")
    rounded = theano.OpFromGraph([z], [T.round(z)], grad_overrides=lambda *given: given[-1])
    return with_gradients([Halved()(x) * x, 3 * rounded(x)], x)


@program
def pooling_with_ties():
    x, n = theano.shared(array(2, 2, 7, 6).round()), theano.shared(3)
    modes = "max", "sum", "average_inc_pad", "average_exc_pad"
    outputs = [pool.pool_2d(x, (3, 2), True, (2, 2), mode=mode) for mode in modes]
    padded = [pool.pool_2d(x, (3, 2), True, (2, 2), (1, 1), mode).eval() for mode in modes]
    outputs += [pool.pool_2d(x, (3, 4), False, (2, 3), mode=mode) for mode in modes]
    outputs += [
        pool.pool_2d(x, T.stack([n, n]), flag, T.stack([n - 1, n])) for flag in (True, False)
    ]
    outputs.append(pool.pool_2d(x[0, 0], ds=(2, 2), ignore_border=True, st=(1, 2)))
    return with_gradients(outputs, x) + padded


@program
def batch_norm():
    x, gamma, beta = shared(4, 3, 2), shared(3), theano.shared(np.float32([1, 2, 3]))
    results = bn.batch_normalization_train(x, gamma, beta, "spatial", 1e-3, 0.2, gamma, beta)
    later = bn.batch_normalization_test(x, gamma, beta, gamma, beta, "spatial")
    return with_gradients([results[0], later], x, gamma) + theano.function([], results[1:])()


@program
def shapes_and_products():
    a, b, c = shared(2, 3, 4), shared(2, 4, 5), shared(1, 4)
    products = [T.batched_dot(a, b), T.batched_dot(a[:, 0], b), T.batched_tensordot(a, b, 1)]
    shaped = [T.flatten(a, outdim=2), T.stack(c, c), a[0] * T.addbroadcast(c, 0), T.inv(c)]
    return with_gradients(products + shaped + [T.unbroadcast(c.sum(0, keepdims=True), 0)], a, b, c)


@program
def gradients_for_inner_variables():
    x = shared(2, 3)
    h = T.tanh(x)
    p = T.nnet.softmax(2 * h)
    cost = -T.log(p)[:, 0].sum() + theano.gradient.grad_clip(h, -0.1, 0.1).max()
    grads = [*T.grad(cost, [x, h, p]), T.grad(cost + (h * x).sum(), x, consider_constant=[h])]
    second = T.grad((grads[0] ** 2).sum(), x)
    known = theano.grad(None, x, known_grads=OrderedDict([(h, x)]))
    return theano.function([], [*grads, second, known], givens={x: x.get_value() + 1})()


@program
def a_recurrent_network_trains():
    xs, w, u, steps = T.tensor3(), shared(3, 4), shared(4, 4), theano.shared(0)

    def step(x, h):
        h = theano.gradient.grad_clip(T.tanh(T.dot(x, w) + T.dot(h, u)), -0.5, 0.5)
        return h, OrderedDict([(steps, steps + 1)])

    hs, updates = theano.scan(step, xs, T.alloc(np.float32(0), xs.shape[1], 4), go_backwards=True)
    cost, rate = (hs**2).sum(), T.scalar()
    updates += [(p, p - rate * T.grad(cost, p)) for p in (w, u)]
    train = theano.function([xs, theano.In(rate, value=0.125)], cost, updates=updates)
    costs = [train(array(5, 2, 3)), train(array(3, 1, 3), 0.5), train(array(4, 2, 3))]
    return costs + [p.get_value() for p in (w, u, steps)]


@program
def statistics_through_a_clone():
    x, mean = T.vector(), theano.shared(np.float32(0))
    running = theano.clone(mean, share_inputs=False)
    running.default_update = 0.5 * running + x.mean()
    y = ifelse(x[0] > 0, x + 0 * running, -x)
    f, still = theano.function([x], {"y": y}), theano.function([x], y, no_default_updates=True)
    given = np.float32([1, 3])
    return [f(given)["y"], f(given)["y"], still(given), y.eval({x: -given}), mean.get_value()]


@program
def the_order_of_a_graphs_inputs():
    a, b, c = (theano.shared(np.float32(i)) for i in range(3))
    found = theano.gof.graph.inputs([a * (b + c), c - a])
    return [np.array([x.get_value() for x in found]), np.array(bool(a))]


def summary(value):
    """The dtype, the shape, and three sums with unlike weights."""
    value = np.asarray(value)
    weights = np.cos(np.arange(1, 4)[:, None] * np.arange(value.size) + 1)
    return [value.dtype.name, value.shape, [float(f"{x:.7g}") for x in weights.dot(value.ravel())]]


if __name__ == "__main__":
    print(json.dumps({run.__name__: [summary(y) for y in run()] for run in PROGRAMS}))
