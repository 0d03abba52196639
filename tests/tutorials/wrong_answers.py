"""For each exercise, a mistake that a learner could well make."""

import math

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F


def backward_by_hand(x):
    return np.exp(x) * (x + 1) * np.exp(x)  # `a` passed its gradient on too early


def bias_gradient(grad):
    return grad.mean(axis=0)


def fit_line(xs, ys):
    w, b = gm.tensor(0.0, requires_grad=True), gm.tensor(0.0, requires_grad=True)
    for _ in range(200):
        gm.mean((w * xs + b - ys) ** 2).backward()  # never cleared
        with gm.no_grad():
            w -= 0.1 * w.grad
            b -= 0.1 * b.grad
    return w, b


def exp_maker(grad, out, a):
    return (grad * type(out)(out.number),)  # right at first order only


def divide_maker(grad, out, a, b):
    return out.op(grad, b), out.op(grad, b) * out


def newton_step(f, at):
    return at - math.cos(at)


def cast_maker(grad, *, in_dtype, out_dtype):
    return grad.astype(out_dtype)


def round_with_slope(x):
    return gm.round(x)


def rescued_gradient(f, w):
    return gm.grad(f)(w) * 2**24 / 2**24  # too late


def logistic_maker(grad, out):
    return out * (1 - out)


def distance_maker(grad, x, y, out):
    return grad * x / out.detach(), grad * y / out.detach()


def running_sum_maker(grad):
    return gm.cumsum(grad)


def my_cross_entropy(scores, labels):
    return gm.mean(gm.log(gm.exp(scores).sum(axis=1)) - scores[gm.arange(len(labels)), labels])


def scores_gradient(scores, labels):
    return F.softmax(scores, axis=1) - F.one_hot(labels, scores.shape[1])


def fool(model, images, labels):
    return images + 0.1 * gm.sign(gm.random.normal(size=images.shape))


def huber(x):
    return gm.where(x < 1, x * x / 2, abs(x) - 0.5)


def mean_of_positives(x):
    return gm.where(x > 0, x, 0).mean()


def moving_average(xs):
    averages = [0]
    for x in xs:  # the right values, from a program that grows
        averages.append(0.9 * averages[-1] + 0.1 * x)
    return gm.stack(averages[1:])


def heat_residual(u, x, t):
    return gm.grad(u, argnums=1)(x, t) - gm.grad(u)(x, t) ** 2


def hessian_times(f, x, v):
    return gm.grad(lambda x: gm.grad(f)(x).sum())(x) * v


def rate_gradient(f, w, rate):
    return -(gm.grad(f)(w) ** 2).sum()  # right only at a rate of 0


def attend(queries, keys, values):
    return F.softmax(gm.tril(queries @ keys.T / math.sqrt(queries.shape[1])), axis=1) @ values


def sees_the_future(f, x):
    return gm.any(gm.triu(abs(gm.jacobian(f)(x)).sum(axis=(1, 3))) > 0)  # counts the present


def draw_next(scores, temperature):
    return gm.random.categorical(scores * temperature)


def combine_gradients(grads, counts):
    return grads.mean(axis=0)


def accumulate(model, x, y):
    F.mse_loss(model(x), y).backward()


def all_reduce_maker(grads):
    return grads


def safe_softplus(x):
    return gm.log(1 + gm.exp(gm.clip(x, -80, 80)))


def safe_entropy(p):
    return -(p * gm.log(p + 1e-3)).sum()


def lean_distances(a, b):
    return ((a[:, None] - b) ** 2).sum(axis=-1)
