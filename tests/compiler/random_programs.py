"""Random programs over random shapes, for comparing compiled code with eager.

`python -m tests.compiler.random_programs FIRST COUNT` runs any number of them.
"""

import contextlib
import random
import sys
from unittest import mock

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler import pipeline
from gradmaker.compiler.cpu import executable, machine, schedule
from gradmaker.compiler.cpu.ir import Target

LENGTHS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17, 24, 33, 64, 70, 128)
SSE2 = frozenset({"sse", "sse2", "64bit", "cx8", "cmov", "fxsr"})
AVX2 = SSE2 | {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"}


def targets():
    """The host, and the narrower processors whose code it can run."""
    host = machine.host()
    narrower = [Target(host.triple, "haswell", AVX2), Target(host.triple, "x86-64", SSE2)]
    return [host, *(target for target in narrower if host.is_x86 and target.features <= host.features)]


@contextlib.contextmanager
def compiling_for(target=None, cores=None):
    """Generate code for another processor. With `cores`, cut even tiny kernels into chunks for that many."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(pipeline, "_compiled", pipeline.Recent(8)))
        if target:
            stack.enter_context(mock.patch.object(executable, "host", lambda: target))
        if cores:
            stack.enter_context(mock.patch.multiple(schedule, CORES=cores, WORTH_SHARING=8, CHUNK_BYTES=512))
        yield


def random_shape(r, most=20000):
    while np.prod(shape := tuple(r.choices(LENGTHS, k=r.choice((0, 1, 2, 2, 2, 3, 3, 4))))) > most:
        pass
    return shape


def random_slice(r, n):
    if r.random() < 0.4:
        return slice(None)
    if r.random() < 0.2:
        return r.randrange(-n, n)
    start = r.randrange(n)
    return r.choice(
        [slice(start, None), slice(start + 1), slice(None, None, -1), slice(start, None, r.randint(1, 3))]
    )


def refactored(r, size):
    """A random shape with this many elements."""
    shape = []
    for _ in range(r.randint(0, 3)):
        shape.append(r.choice([n for n in range(1, min(size, 128) + 1) if size % n == 0]))
        size //= shape[-1]
    return r.sample([*shape, size], len(shape) + 1)


class Builder:
    """Applies ops that the seed chooses. `fresh(shape)` gives the next input."""

    def __init__(self, seed, fresh):
        self.r, self.fresh = random.Random(seed), fresh
        self.values = [fresh(random_shape(self.r))]

    def partner(self, x):
        """A value that broadcasts to `x`: an earlier one, or an input that may be transposed."""
        r = self.r
        shape = tuple(n if r.random() < 0.75 else 1 for n in x.shape)[r.choice((0, 0, 0, 1, 2)) :]
        earlier = [v for v in self.values if v.shape in (x.shape, shape)]
        if earlier and r.random() < 0.7:
            return r.choice(earlier)
        return self.fresh(shape[::-1]).T if r.random() < 0.3 else self.fresh(shape)

    def axes(self, x):
        return tuple(self.r.sample(range(x.ndim), self.r.randint(min(1, x.ndim), x.ndim)))

    def unary(self, x):
        choices = [
            gm.tanh,
            gm.sin,
            F.sigmoid,
            F.gelu,
            lambda x: gm.log1p(x * x),
            lambda x: 0.5 * x - 1,
            gm.negative,
        ]
        return self.r.choice(choices)(x)

    def binary(self, x):
        y = self.partner(x)
        return self.r.choice(
            [lambda: x + y, lambda: y - x, lambda: gm.tanh(x) * y, lambda: x / (1 + y * y)]
        )()

    def select(self, x):
        mask = np.random.default_rng(self.r.randrange(99)).random(x.shape[self.r.randint(0, 1) :]) < 0.5
        return gm.where(mask, x, self.partner(x))

    def reduce(self, x):
        reduced = self.r.choice([gm.mean, gm.mean, gm.special.logsumexp])(x, self.axes(x), keepdims=True)
        return self.r.choice([lambda: gm.squeeze(reduced), lambda: x - gm.sin(reduced), lambda: reduced])()

    def extreme(self, x):
        y = self.fresh(x.shape)  # an input, so that rounding cannot change which element wins
        return x + self.r.choice([gm.max, gm.min])(y, self.axes(y), keepdims=True) + F.relu(y)

    def normalise(self, x):
        return F.softmax(x, self.axes(x)) if self.r.random() < 0.5 else F.layer_norm(x, x.shape[-1:], eps=0.1)

    def move(self, x):
        r = self.r
        return r.choice(
            [
                lambda: x.reshape(refactored(r, x.size)),
                lambda: gm.permute_dims(x, r.sample(range(x.ndim), x.ndim)),
                lambda: x[tuple(random_slice(r, n) for n in x.shape)],
                lambda: gm.roll(x, r.randint(-9, 9), r.randrange(x.ndim) if x.ndim else None),
                lambda: gm.broadcast_to(x[None], (r.randint(1, 3), *x.shape)),
            ]
        )()

    def join(self, x):
        r, y = self.r, gm.broadcast_to(self.partner(x), x.shape)
        if x.ndim and r.random() < 0.4:
            return gm.pad(
                x, [(r.randint(0, 2), r.randint(0, 2)) for _ in x.shape], constant_values=r.randint(0, 1)
            )
        return gm.concat([x, y], r.randrange(x.ndim)) if x.ndim and r.random() < 0.5 else gm.stack([x, y], -1)

    def assign(self, x):
        key, x = tuple(random_slice(self.r, n) for n in x.shape), x.clone()
        x[key] = self.partner(x[key])
        return x

    def take(self, x):
        x, rng = x if x.ndim else x[None], np.random.default_rng(self.r.randrange(99))
        axis = self.r.randrange(x.ndim)
        n = x.shape[axis]
        if self.r.random() < 0.5:
            return gm.take_along_axis(x, rng.integers(-n, n, x.shape), axis)
        return gm.take(x, rng.integers(-n, n, self.r.choice(LENGTHS[:12])), axis)

    def product(self, x):
        r, x = self.r, x if x.ndim else x[None]
        k, n = x.shape[-1], r.choice(LENGTHS)
        batch = x.shape[:-2][r.randint(0, 2) :]
        y = self.fresh((*batch, n, k)).mT if r.random() < 0.5 else self.fresh((*batch, k, n))
        return (x @ y if x.ndim < 2 or r.random() < 0.7 else y.mT @ x.mT) / k**0.5

    def convolve(self, x):
        r = self.r
        x = x.reshape((*(1,) * 4, *x.shape)[-4:]) if x.ndim <= 4 else x.reshape(-1, *x.shape[-3:])
        size, stride = [r.randint(1, min(n, 3)) for n in x.shape[2:]], r.choice((1, 1, 2, (1, 3)))
        if r.random() < 0.3:
            return (
                F.avg_pool2d(x, size, r.choice((None, stride)))
                + F.max_pool2d(self.fresh(x.shape), size).mean()
            )
        groups = r.choice([g for g in (1, 1, 2, x.shape[1]) if x.shape[1] % g == 0])
        weight = self.fresh(
            (groups * r.choice((1, 2, 5, 16) if groups < 3 else (1, 2)), x.shape[1] // groups, *size)
        )
        return F.conv2d(x, weight, None, stride, r.randint(0, 2), groups=groups) / weight[0].size ** 0.5

    def run(self):
        steps = [self.unary, self.binary, self.binary, self.select, self.reduce, self.extreme, self.normalise]
        steps += [
            self.move,
            self.move,
            self.move,
            self.join,
            self.assign,
            self.take,
            self.product,
            self.convolve,
        ]
        for _ in range(self.r.randint(1, 12)):
            x = self.values[-1] if self.r.random() < 0.7 else self.r.choice(self.values)
            if (y := self.r.choice(steps)(x)).size <= 60000 and y.ndim <= 6:
                self.values.append(y)
        outputs = [self.values[-1], self.r.choice(self.values)]
        return outputs, sum((y * self.fresh(y.shape)).sum() for y in outputs)


def check(seed):
    """Compare values, gradients and a step of gradient descent in place."""
    r, rng = random.Random(-seed), np.random.default_rng(seed)
    dtype, tolerance = r.choice([(np.float32, 2e-4), (np.float64, 1e-11)])
    arrays = []

    def create(shape):
        arrays.append(rng.standard_normal(shape).astype(dtype))
        return gm.tensor(arrays[-1])

    Builder(seed, create).run()

    def results(transform):
        leaves = [gm.tensor(array, requires_grad=True) for array in arrays]

        def step():
            inputs = iter(leaves)
            outputs, loss = Builder(seed, lambda shape: next(inputs)).run()
            outputs = [y.detach() for y in outputs]
            loss.backward()
            with gm.no_grad():
                for leaf in leaves:
                    if leaf.grad is not None:
                        leaf[...] = leaf - 0.5 * leaf.grad
            return outputs

        return [
            x.numpy() for x in (*transform(step)(), *leaves, *(x.grad for x in leaves if x.grad is not None))
        ]

    expected = results(lambda step: step)
    with compiling_for(r.choice([None, *targets()]), r.choice((None, 2, 2, 3, 8))):
        actual = results(gm.jit)
    scale = max(1, *(np.abs(x).max() for x in expected))
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            got, wanted, rtol=0, atol=tolerance * scale, strict=True, err_msg=f"seed {seed}"
        )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
    print(f"{count} programs agree")
