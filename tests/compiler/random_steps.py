"""The steps that random programs are made of.

A program must not magnify rounding, or honest code would disagree with eager. So smooth functions get
arguments well inside their domains, and whatever jumps or has a kink reads only inputs, which are exact.
"""

import hashlib
import math
import operator
import string

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F

LENGTHS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 8, 9, 12, 16, 17, 24, 33, 64, 70, 128)
INTEGERS = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)


def named(module, names):
    return [getattr(module, name) for name in names.split()]


ANYWHERE = [
    *named(gm, "tanh sin cos atan asinh negative"),
    *named(gm.special, "erf erfc ndtr"),
    *named(F, "sigmoid gelu silu softplus mish logsigmoid"),
    lambda x: gm.log1p(x * x),
    lambda x: 0.5 * x - 1,
]
NEAR_ZERO = [*named(gm, "exp exp2 expm1 log1p tan asin acos atanh sinh cosh square"), lambda x: x**3]
ABOVE_ONE = [
    *named(gm, "log log2 log10 sqrt cbrt acosh reciprocal"),
    *named(gm.special, "gammaln erfcx"),
    lambda x: x**-1.5,
]
SMOOTH_PAIRS = [
    operator.add,
    operator.add,
    lambda x, y: y - x,
    lambda x, y: y - x,
    lambda x, y: gm.tanh(x) * y,
    lambda x, y: gm.tanh(x) * y,
    lambda x, y: x / (1 + y * y),
    lambda x, y: (1 + F.sigmoid(x)) ** gm.tanh(y),
    lambda x, y: gm.atan2(x, 1 + F.sigmoid(y)),
    lambda x, y: gm.hypot(x, 1 + F.sigmoid(y)),
    gm.logaddexp,
]
JUMPS = [*named(gm, "floor ceil trunc rint sign abs"), *named(F, "relu leaky_relu elu hardtanh")]
JUMPING_PAIRS = named(gm, "maximum minimum copysign floor_divide remainder fmod less")
INTEGER_PAIRS = [
    *named(operator, "add sub mul floordiv mod and_ or_ xor lshift rshift"),
    *named(gm, "maximum minimum fmod"),
    lambda x, y: x ** (y & 63),
]


class Dice:
    """Choices that depend only on a name. A loop's body may use them, where `jit` refuses a generator."""

    def __init__(self, name):
        self.name, self.count = name, 0

    def words(self, shape):
        self.count += 1
        digest = hashlib.shake_128(f"{self.name} {self.count}".encode()).digest(8 * math.prod(shape))
        return np.frombuffer(digest, "<u8").reshape(shape)

    def integers(self, low, high, shape):
        return (self.words(shape) % (high - low)).astype(np.int64) + low

    def randint(self, low, high):
        return low + int(self.words(())) % (high + 1 - low)

    def randrange(self, length):
        return self.randint(0, length - 1)

    def random(self):
        return self.randrange(1000) / 1000

    def choice(self, items):
        return items[self.randrange(len(items))]

    def sample(self, items, count):
        return [items[i] for i in np.argsort(self.words((len(items),)))[:count]]


def random_shape(r, most=20000):
    while (
        math.prod(shape := tuple(r.choice(LENGTHS) for _ in range(r.choice((0, 1, 2, 2, 2, 3, 3, 4))))) > most
    ):
        pass
    return shape


def random_slice(r, n):
    if r.random() < 0.4 or n == 0:
        return slice(None)
    if r.random() < 0.2:
        return r.randint(-n, n - 1)
    start = r.randrange(n)
    return r.choice(
        [slice(start, None), slice(start + 1), slice(None, None, -1), slice(start, None, r.randint(1, 3))]
    )


def refactored(r, size):
    """A random shape with this many elements."""
    shape = []
    for _ in range(r.randint(0, 3)):
        shape.append(r.choice([n for n in range(1, min(size, 128) + 1) if size % n == 0] or [2]))
        size //= shape[-1]
    return r.sample([*shape, size], len(shape) + 1)


def with_an_axis(x):
    return x if x.ndim else x[None]


class Builder:
    """Applies ops that its name chooses. `inputs(name, shape)` gives an input, the same for the same name.

    One that `explores` also runs the bodies that control flow skips, so that it meets every input.
    """

    def __init__(self, name, inputs, explores=False, depth=0, values=()):
        self.name, self.inputs, self.explores, self.depth = name, inputs, explores, depth
        self.r, self.values, self.count = Dice(name), list(values), 0

    def new_name(self):
        self.count += 1
        return f"{self.name}.{self.count}"

    def fresh(self, shape):
        return self.inputs(self.new_name(), shape)

    def shape_beside(self, x):
        return tuple(n if self.r.random() < 0.75 else 1 for n in x.shape)[self.r.choice((0, 0, 0, 1, 2)) :]

    def partner(self, x):
        """A value that broadcasts to `x`: an earlier one, or an input that may be transposed."""
        r, shape = self.r, self.shape_beside(x)
        earlier = [v for v in self.values if v.shape in (x.shape, shape)]
        if earlier and r.random() < 0.7:
            return r.choice(earlier)
        return self.fresh(shape[::-1]).T if r.random() < 0.3 else self.fresh(shape)

    def axes(self, x):
        return tuple(self.r.sample(range(x.ndim), self.r.randint(min(1, x.ndim), x.ndim)))

    def unary(self, x):
        r = self.r
        if r.random() < 0.6:
            return r.choice(ANYWHERE)(x)
        if r.random() < 0.6:
            return r.choice(NEAR_ZERO)(0.7 * gm.tanh(x))
        return r.choice(ABOVE_ONE)(1.5 + F.sigmoid(x))

    def binary(self, x):
        return self.r.choice(SMOOTH_PAIRS)(x, self.partner(x))

    def jump(self, x):
        r, y = self.r, self.fresh(x.shape)
        if r.random() < 0.2:
            return x + y.detach().astype(r.choice([gm.float16, gm.bfloat16, gm.int8])).astype(x.dtype)
        if r.random() < 0.5:
            return x + r.choice(JUMPS)(y)
        z = self.fresh(self.shape_beside(x))
        return x + r.choice(JUMPING_PAIRS)(y, z + gm.copysign(0.5, z))

    def integers(self, x):
        r, dtype = self.r, self.r.choice(INTEGERS)

        def operand():
            reach = r.choice((3, 70, 2**62))
            return gm.tensor(r.integers(-reach, reach, self.shape_beside(x)).astype(dtype))

        with np.errstate(all="ignore"):
            n = operand()
            for _ in range(r.randint(1, 3)):
                n = r.choice(INTEGER_PAIRS)(n, operand())
            if n.ndim and r.random() < 0.3:
                n = r.choice([gm.cumsum, lambda n, axis: n.sum(axis, keepdims=True)])(n, r.randrange(n.ndim))
        return x + (n % 61).astype(x.dtype) / 30

    def narrow(self, x):
        """A write in a narrow dtype, whose neighbours show a store that is too wide."""
        r, y = self.r, self.fresh(x.shape).detach()
        dtype = r.choice([gm.bool, gm.int8, gm.uint16, gm.int32, gm.float16, gm.bfloat16])
        key, narrow = tuple(random_slice(r, n) for n in x.shape), gm.full(x.shape, 3, dtype)
        wide = abs(y[key] * 2).astype(r.choice([x.dtype, gm.int32, gm.int64]))
        narrow[key] = (wide + wide).astype(dtype)
        return x + narrow.astype(x.dtype) / 4

    def select(self, x):
        mask = self.r.integers(0, 2, x.shape[self.r.randint(0, 1) :]) > 0
        return gm.where(mask, x, self.partner(x))

    def reduce(self, x):
        reduced = self.r.choice([gm.mean, gm.mean, gm.special.logsumexp])(x, self.axes(x), keepdims=True)
        return self.r.choice([lambda: gm.squeeze(reduced), lambda: x - gm.sin(reduced), lambda: reduced])()

    def extreme(self, x):
        y = self.fresh(x.shape)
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

    def rearrange(self, x):
        r, x = self.r, gm.atleast_2d(x)
        axis = r.randrange(x.ndim)
        return r.choice(
            [
                lambda: gm.tril(x, r.randint(-2, 2)),
                lambda: gm.repeat(x, r.randint(1, 3), axis),
                lambda: gm.tile(x, (r.randint(1, 2), r.randint(1, 2))),
                lambda: gm.diagonal(x, 0, *r.sample(range(x.ndim), 2)),
                lambda: gm.sliding_window_view(x, r.randint(1, min(x.shape[axis], 3)), axis),
                lambda: gm.diff(x, axis=axis),
            ]
        )()

    def join(self, x):
        r, y = self.r, gm.broadcast_to(self.partner(x), x.shape)
        return gm.concat([x, y], r.randrange(x.ndim)) if x.ndim and r.random() < 0.5 else gm.stack([x, y], -1)

    def pad(self, x):
        r, x = self.r, with_an_axis(x)
        widths = [(r.randint(0, 2), r.randint(0, 2)) for _ in x.shape]
        if r.random() < 0.5:
            return gm.pad(x, widths, constant_values=r.randint(0, 1))
        return gm.pad(x, widths, r.choice(("edge", "reflect", "symmetric", "wrap")))

    def assign(self, x):
        key, x = tuple(random_slice(self.r, n) for n in x.shape), x.clone()
        x[key] = self.partner(x[key])
        return x

    def assign_at(self, x):
        r, x = self.r, with_an_axis(x).clone()
        axis = r.randrange(x.ndim)
        before, n = (slice(None),) * axis, x.shape[axis]
        if r.random() < 0.25:
            x[self.fresh(x.shape[: axis + 1]) > 0] = self.fresh(x.shape[axis + 1 :])
            return x
        if r.random() < 0.25:
            key = (*before, r.integers(0, 2, (n,)) > 0)
        else:
            key = (*before, gm.tensor(r.integers(-n, n, r.choice([(), (1,), (5,), (2, 3)]))))
        x[key] = self.partner(x[key]) + (x[key] if r.random() < 0.3 else 0)
        return x

    def take(self, x):
        r, x = self.r, with_an_axis(x)
        axis = r.randrange(x.ndim)
        n = x.shape[axis]
        if self.r.random() < 0.5:
            return gm.take_along_axis(x, r.integers(-n, n, x.shape), axis)
        return gm.take(x, r.integers(-n, n, (r.choice(LENGTHS[:12]),)), axis)

    def product(self, x):
        r, x = self.r, with_an_axis(x)
        k, n = x.shape[-1], r.choice(LENGTHS if x.size < 4000 * x.shape[-1] else LENGTHS[:5])
        batch = x.shape[:-2][r.randint(0, 2) :]
        y = self.fresh((*batch, n, k)).mT if r.random() < 0.5 else self.fresh((*batch, k, n))
        return (x @ y if x.ndim < 2 or r.random() < 0.7 else y.mT @ x.mT) / max(k, 1) ** 0.5

    def einsum(self, x):
        r = self.r
        lengths = dict(zip(string.ascii_lowercase, x.shape)) | {"z": r.choice(LENGTHS[:8])}
        ours, theirs = string.ascii_lowercase[: x.ndim], r.sample(list(lengths), r.randint(0, len(lengths)))
        labels = list(dict.fromkeys([*ours, *theirs]))
        kept = r.sample(labels, r.randint(len(labels) // 2, len(labels)))
        y = self.fresh(tuple(lengths[a] for a in theirs))
        summed = math.prod(lengths[a] for a in labels if a not in kept)
        # The terms may all be alike, and then their sum grows with their number.
        return gm.einsum(f"{ours},{''.join(theirs)}->{''.join(kept)}", x, y) / max(summed, 1)

    def convolve(self, x):
        r = self.r
        x = x.reshape((*(1,) * 4, *x.shape)[-4:]) if x.ndim <= 4 else x.reshape(-1, *x.shape[-3:])
        size, stride = [r.randint(1, min(n, 3)) for n in x.shape[2:]], r.choice((1, 1, 2, (1, 3)))
        if r.random() < 0.3:
            return (
                F.avg_pool2d(x, size, r.choice((None, stride)))
                + F.max_pool2d(self.fresh(x.shape), size).mean()
            )
        if r.random() < 0.1 and 0 < x.size <= 1024 * x.shape[1]:  # large enough for Winograd's method
            wide = gm.tile(x[:, :1], (1, 1, 3, 3)) * self.fresh((r.choice((16, 21, 64)), 1, 1))
            weight = self.fresh((r.choice((35, 64)), wide.shape[1], 3, 3))
            return F.conv2d(wide, weight, None, 1, r.randint(0, 2))[:, :2, ::2, ::3] / weight[0].size ** 0.5
        groups = r.choice([g for g in (1, 1, 2, x.shape[1]) if x.shape[1] % g == 0])
        weight = self.fresh(
            (groups * r.choice((1, 2, 5, 16) if groups < 3 else (1, 2)), x.shape[1] // groups, *size)
        )
        return F.conv2d(x, weight, None, stride, r.randint(0, 2), groups=groups) / weight[0].size ** 0.5

    def along_rows(self, x):
        r, x = self.r, with_an_axis(x)
        axis = r.randrange(x.ndim)
        n = x.shape[axis]
        return r.choice(
            [
                lambda: gm.cumsum(x, axis) / n,
                lambda: gm.cumsum(x, axis) / n,
                lambda: gm.cumprod(1 + gm.tanh(x) / n, axis) if n <= 128 else x,
                lambda: x + gm.sort(self.fresh(x.shape), axis),
                lambda: gm.take_along_axis(x, gm.argsort(self.fresh(x.shape), axis), axis),
                lambda: gm.take_along_axis(x, gm.argmax(self.fresh(x.shape), axis, keepdims=True), axis),
            ]
        )()

    def complex_numbers(self, x):
        r, x = self.r, with_an_axis(x)
        axis, z = r.randrange(x.ndim), x + 1j * self.partner(x)
        z = r.choice(
            [
                lambda: gm.exp(1j * x) * gm.conj(z),
                lambda: z.T / (2 + 1j * x.T),
                lambda: gm.fft.fft(z, axis=axis) / x.shape[axis],
                lambda: gm.roll(gm.concat([z, 1j * z], axis), 1, axis).cumsum(axis) / (1 + x.shape[axis]),
                lambda: z[..., None] * gm.tanh(gm.flip(z).mean(axis, keepdims=True) / 9)[..., None],
                lambda: z @ gm.exp(1j * self.fresh((x.shape[-1], r.choice(LENGTHS)))) / max(x.shape[-1], 1),
                lambda: gm.sign(z + 9) * abs(gm.sqrt(z + 9)),
                lambda: gm.fft.irfft(gm.fft.rfft(x, axis=axis) * (0.5 + 1j), x.shape[axis], axis) + z,
            ]
        )()
        return z.real - z.imag

    def linear_algebra(self, x):
        r, x = self.r, gm.atleast_2d(x)[..., :6, :8]
        n, rows = x.shape[-2], gm.tanh(x)
        matrix = rows @ rows.mT / x.shape[-1] + gm.eye(n, dtype=x.dtype)
        return r.choice(
            [
                lambda: gm.linalg.solve(matrix, x),
                lambda: gm.linalg.cholesky(matrix) @ x,
                lambda: gm.linalg.inv(matrix.mT),
                lambda: gm.linalg.slogdet(matrix)[1],
            ]
        )()

    def empty(self, x):
        """Some steps on a slice with no elements, which then joins `x` again."""
        r, x = self.r, with_an_axis(x)
        axis = r.randrange(x.ndim)
        nothing = y = x[(slice(None),) * axis + (slice(0),)]
        for _ in range(r.randint(1, 3)):
            y = r.choice([self.unary, self.binary, self.move, self.join, self.product, self.einsum])(y)
        return gm.concat([nothing, x], axis) + y.sum() / max(y.size, 1)

    def draw(self, x):
        shape = self.shape_beside(x)
        return self.r.choice(
            [
                lambda: F.dropout(x, 0.25),
                lambda: x + gm.random.standard_normal(shape, dtype=x.dtype),
                lambda: x * gm.random.uniform(-1, 1, shape, dtype=x.dtype),
                lambda: x + gm.random.integers(-2, 3, shape).astype(x.dtype),
                lambda: gm.random.permutation(with_an_axis(x)),
            ]
        )()

    def body(self, example, keeps_shape=True):
        """A random function of values like `example`, which may read earlier values too."""
        name, earlier = self.new_name(), self.values[-2:]

        def function(x):
            inner = Builder(name, self.inputs, self.explores, self.depth + 1, [*earlier, x])
            y = inner.steps(3)
            if not keeps_shape or y.shape == x.shape:
                return y
            return gm.resize(y, x.shape) if y.size else x

        if self.explores:
            function(example)
        return function

    def scan(self, x):
        r, rows = self.r, with_an_axis(x)[: self.r.choice((1, 2, 3, 5))]
        body = self.body(rows[0])

        def turn(carry, row):
            y = body(carry + row)
            return 0.5 * gm.tanh(y), y

        last, stacked = gm.scan(turn, gm.zeros_like(rows[0]), rows, reverse=r.random() < 0.3)
        return r.choice([last, stacked, stacked + last])

    def cond(self, x):
        return gm.cond(self.fresh(()) > 0, self.body(x), self.body(x), x)

    def while_loop(self, x):
        body, turns = self.body(x), gm.floor(abs(self.fresh(())).detach() * 2)
        with gm.no_grad():
            start = gm.tensor(0), x.detach()
            _, y = gm.while_loop(
                lambda c: c[0] < turns, lambda c: (c[0] + 1, 0.5 * gm.tanh(body(c[1]))), start
            )
        return x + y.detach()

    def vmap(self, x):
        r, x = self.r, with_an_axis(x)
        axis = r.randrange(x.ndim)
        x = x[(slice(None),) * axis + (slice(8),)]
        return gm.vmap(self.body(gm.moveaxis(x, axis, 0)[0], False), axis, r.choice((0, -1)))(x)

    def derivative(self, x):
        body, direction = self.body(x), gm.broadcast_to(self.partner(x), x.shape)
        if self.r.random() < 0.5:
            y, tangent = gm.jvp(body, (x,), (gm.tanh(direction),))
            return y + gm.asinh(tangent)
        return gm.asinh(gm.grad(lambda x: (body(x) * gm.tanh(direction)).sum())(x))

    def checkpoint(self, x):
        return gm.checkpoint(self.body(x, False))(x)

    def steps(self, most):
        """Add up to so many values, and return the last."""
        names = "unary unary binary binary binary select reduce extreme normalise move move move move join"
        names += " assign take product product convolve jump integers rearrange pad assign_at einsum"
        names += " along_rows complex_numbers linear_algebra empty draw narrow"
        if self.depth == 0 or (self.depth == 1 and self.r.random() < 0.5):
            names += " scan cond while_loop vmap derivative checkpoint"
        for _ in range(self.r.randint(1, most)):
            x = self.values[-1] if self.r.random() < 0.7 else self.r.choice(self.values)
            y = self.r.choice(named(self, names))(x)
            if 0 < y.size <= 60000 and y.ndim <= 6:
                self.values.append(y)
        return self.values[-1]

    def program(self):
        """Two outputs, and a loss that weighs them at random."""
        self.values.append(self.fresh(random_shape(self.r)))
        outputs = [self.steps(10), self.r.choice(self.values)]
        return outputs, sum((y * self.fresh(y.shape)).sum() for y in outputs)
