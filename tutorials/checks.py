"""A trial for each exercise, under its name. The docstring is the hint for a wrong answer.

A trial gets the answer, and what else the tutorial passed to `check`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import Tensor
from gradmaker.ops.families import floating

Answer = Callable[..., Any]


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _expect(what: str, got: Any, wanted: Any, tolerance: float = 1e-4) -> None:
    _require(got is not None, f"{what} is None. Is a `return` missing?")
    got, wanted = (np.asarray(x.numpy() if isinstance(x, Tensor) else x, float) for x in (got, wanted))
    _require(got.shape == wanted.shape, f"{what} has the shape {got.shape}, and should have {wanted.shape}.")
    with np.printoptions(formatter={"float": "{:.5g}".format}, threshold=12, edgeitems=2):
        shown = [" ".join(np.array2string(x).split()) for x in (got, wanted)]
    close = np.allclose(got, wanted, rtol=tolerance, atol=tolerance * abs(wanted).max())
    _require(close, f"{what} is {shown[0]}, and should be {shown[1]}.")


def _numbers(*shape: int, seed: int = 0) -> Tensor:
    """The same at every attempt, whatever the tutorial has drawn."""
    return gm.tensor(np.random.default_rng(seed).normal(size=shape), gm.float32)


# 1. Tensors and the tape


def backward_by_hand(answer: Answer) -> None:
    """`a` is used twice, by `y` and by `b`, and so is `x`, by `b` and by `a`. Each gets a sum."""
    for x in 0.5, -2.0:
        _expect(f"dy/dx at {x}", answer(x), math.exp(2 * x) * (2 * x + 1))


def bias_gradient(answer: Answer) -> None:
    """Each element is used once in every row, and the gradients of all its uses add up."""
    for n, k in (2, 3), (4, 4):
        bias, grad = gm.zeros(k, requires_grad=True), _numbers(n, k)
        (gm.zeros((n, k)) + bias).backward(grad)
        _expect("The gradient", answer(grad), bias.grad)


def fit_line(answer: Answer) -> None:
    """Follow the loop for `w` above. Clear both gradients at each step, and take the mean, not the sum."""
    xs = gm.linspace(-1, 1, 20)
    ys = 2 * xs - 1 + 0.1 * _numbers(20)
    _expect("(w, b)", gm.stack(answer(xs, ys)).reshape(-1), np.polyfit(xs.numpy(), ys.numpy(), 1), 0.01)


# 2. Build a tiny tape


def _three_orders(y: Any, x: Any, derivative: Answer, what: str, wanted: list[float]) -> None:
    for order, number in enumerate(wanted, 1):
        y = derivative(y, x)
        _expect(f"Derivative {order} of {what}", y.number, number)


def exp_maker(answer: Answer, exp: Any, value: Answer, derivative: Answer) -> None:
    """The slope of `exp` is its own result. Use Values, not their numbers, and return a tuple of one."""
    exp.maker, x = answer, value(0.5)
    wanted = [(0.5 + order) * math.exp(0.5) for order in (1, 2, 3)]
    _three_orders(x * exp(x), x, derivative, "x exp(x) at 0.5", wanted)


def divide_maker(answer: Answer, divide: Any, value: Answer, derivative: Answer) -> None:
    """The slopes are 1 / b and -a / b², which is -out / b. Multiply each by `grad`."""
    divide.maker, x = answer, value(1.0)
    y = divide(x, x + value(1.0)) * value(16.0)
    _three_orders(y, x, derivative, "16x / (x + 1) at 1", [4, -4, 6])


def newton_step(answer: Answer, sin: Answer) -> None:
    """Wrap `at` in one Value, and call `derivative` twice with it, the second time on the first's result."""
    for at in 1.0, 2.0:
        _expect(f"The step on sin from {at}", answer(sin, at), at + 1 / math.tan(at))


# 3. cast, full and astype


def cast_maker(answer: Answer) -> None:
    """`grad` belongs to the result, so it has `out_dtype`. The input wants the same values in its dtype."""
    for source, target in (gm.float32, gm.float16), (gm.float64, gm.float32):
        grad = _numbers(3).astype(target)
        got = answer(grad, in_dtype=source, out_dtype=target)
        _expect("The gradient", got, grad)
        _require(got.dtype == source, f"A {source} input got a {got.dtype} gradient.")


def round_with_slope(answer: Answer) -> None:
    """Start from `x`, which has the slope that you want, and add a constant that corrects the value."""
    x = gm.tensor([0.3, 1.8, -2.6])
    _expect("The value", answer(x), [0, 2, -3])
    _expect("The slope", gm.grad(lambda x: answer(x).sum())(x), [1, 1, 1])


def rescued_gradient(answer: Answer) -> None:
    """Multiply the loss by a large number, such as 2**24, and divide the gradient by it afterwards."""
    sizes = gm.tensor([1e-9, -3e-9, 8e-9])
    w = gm.ones(3, requires_grad=True)
    got = answer(lambda w: (w.astype(gm.float16).astype(gm.float32) * sizes).sum(), w)
    _expect("The gradient", got, sizes, 0.01)


# 4. Write an op


def _gradcheck(kernel: Answer, maker: Answer, *inputs: Tensor, family: Any = floating) -> None:
    op = gm.autograd.primitive(family, name="exercise")(kernel)
    op.grad_maker(maker)
    gm.gradcheck(op, inputs, forward=True, second_order=True)


def logistic_maker(answer: Answer) -> None:
    """The slope is exp(-x) / (1 + exp(-x))², which is `out` times something. And remember `grad`."""
    _gradcheck(lambda xp, x: 1 / (1 + xp.exp(-x)), answer, _numbers(3))


def distance_maker(answer: Answer) -> None:
    """Differentiate out² = x² + y² on both sides: the slope with respect to `x` is x / out."""
    _gradcheck(lambda xp, x, y: xp.sqrt(x * x + y * y), answer, _numbers(2, 3), _numbers(3, seed=1))


def running_sum_maker(answer: Answer) -> None:
    """Input i reaches results i and later, so it gets the sum of `grad[i:]`: a running sum from the end."""
    _gradcheck(lambda xp, x: xp.cumsum(x), answer, _numbers(4), family=None)


# 5. Train on real digits


def my_cross_entropy(answer: Answer) -> None:
    """Subtracting each row's maximum changes no probability. `s[gm.arange(len(s)), labels]` picks."""
    labels = gm.tensor([2, 0, 1, 2])
    for size in 1, 1000:
        scores = size * _numbers(4, 3)
        with np.errstate(all="ignore"):
            got = answer(scores, labels)
        _expect(f"The loss for scores of about {size}", got, F.cross_entropy(scores, labels))


def scores_gradient(answer: Answer) -> None:
    """It is what the model said minus what it should have said (`F.one_hot`). And the loss is a mean."""
    scores, labels = _numbers(4, 3), gm.tensor([2, 0, 1, 2])
    _expect("The gradient", answer(scores, labels), gm.grad(F.cross_entropy)(scores, labels))


def fool(answer: Answer, model: Answer, images: Tensor, labels: Tensor) -> None:
    """Take the loss's gradient with respect to the images, and move each pixel uphill as far as you may."""
    changed = answer(model, images.clone(), labels)
    furthest = abs(changed - images).max().item()
    _require(furthest <= 0.1001, f"A pixel moved by {furthest:.3g}.")
    right = (model(changed).argmax(axis=1) == labels).mean().item()
    _require(right < 0.25, f"The model still gets {right:.0%} right.")


# 6. jit


def huber(answer: Answer) -> None:
    """Compute both formulas for every element, and let `gm.where` choose."""
    _expect("The result", gm.jit(answer)(gm.tensor([0.5, -0.2, 3.0, -2.0])), [0.125, 0.02, 2.5, 1.5])


def mean_of_positives(answer: Answer) -> None:
    """Keep the shape: put zeros in place of the others, sum, and divide by how many are positive."""
    compiled = gm.jit(answer)
    for x, mean in ([1.0, -5.0, 3.0, 0.0], 2), ([-1.0, -5.0, 7.0, -2.0], 7):
        _expect(f"The result for {x}", compiled(gm.tensor(x)), mean)


def moving_average(answer: Answer) -> None:
    """`gm.scan(f, first, xs)` calls `carry, y = f(carry, x)`, and returns the last carry and all the y."""
    _expect("The result", gm.jit(answer)(gm.tensor([10.0, 0.0, 20.0])), [1, 0.9, 2.81])
    short, long = (len(gm.trace(answer, gm.ones(length)).ops) for length in (3, 30))
    _require(short == long, f"The program has {short} ops for 3 elements, and {long} for 30.")


# 7. Higher orders


def heat_residual(answer: Answer) -> None:
    """Make the two functions first: one `gm.grad` by t, and two by x. Then call both with (x, t)."""
    x, t = gm.tensor(0.7), gm.tensor(0.2)
    _expect("The residual of x³ t²", answer(lambda x, t: x**3 * t**2, x, t), 2 * x**3 * t - 6 * x * t**2)


def hessian_times(answer: Answer) -> None:
    """The gradient of f, dotted with `v`, is a single number that depends on x."""

    def f(x: Tensor) -> Tensor:
        return gm.sin(x).sum() * (x**2).sum()

    x, v = _numbers(3), _numbers(3, seed=1)
    _expect("The product", answer(f, x, v), gm.hessian(f)(x) @ v)


def rate_gradient(answer: Answer) -> None:
    """Write the loss after the step as a function of the rate alone, and give that to `gm.grad`."""
    w, rate = gm.tensor([1.0, -2.0]), gm.tensor(0.1)
    # For this f, the step multiplies w by 1 - 2 * rate, and so the loss by the square of that.
    _expect("The derivative", answer(lambda w: (w**2).sum(), w, rate), -4 * (1 - 2 * rate) * 5)


# 8. A small transformer


def attend(answer: Answer) -> None:
    """Divide the matches by the root of the number of features, and mask with -inf before the softmax."""
    inputs = [_numbers(3, 4, seed=seed) for seed in range(3)]
    _expect("The result", answer(*inputs), F.scaled_dot_product_attention(*inputs, is_causal=True))


def sees_the_future(answer: Answer) -> None:
    """Sum the slopes' sizes over a and b, and look above the diagonal, where j > i: `gm.triu(m, k=1)`."""
    cases: dict[str, tuple[Answer, bool]] = {
        "a running sum": (lambda x: gm.cumsum(x, axis=0), False),
        "a softmax over features": (lambda x: F.softmax(x, axis=1), False),
        "subtracting the mean of all positions": (lambda x: x - x.mean(axis=0), True),
        "a softmax over the whole array": (lambda x: gm.exp(x) / gm.exp(x).sum(), True),
    }
    for name, (f, leaks) in cases.items():
        _require(bool(answer(f, _numbers(4, 3))) == leaks, f"For {name}, the answer should be {leaks}.")


def draw_next(answer: Answer) -> None:
    """`gm.random.categorical` takes scores, and does the softmax itself."""
    scores = gm.broadcast_to(gm.log(gm.tensor([1.0, 2.0, 5.0])), (20_000, 3))
    for temperature, odds in (1.0, np.array([1, 2, 5])), (0.5, np.array([1, 4, 25])):
        shares = np.bincount(answer(scores, temperature).numpy(), minlength=3) / len(scores)
        _expect(f"At temperature {temperature}, the share of each index", shares, odds / odds.sum(), 0.03)


# 9. Devices and ranks


def combine_gradients(answer: Answer) -> None:
    """Every example counts the same, so each rank counts in proportion to its examples."""
    each = _numbers(8, 3)
    grads = gm.stack([share.mean(axis=0) for share in (each[:1], each[1:3], each[3:])])
    _expect("The gradient", answer(grads, gm.tensor([1, 2, 5])), each.mean(axis=0))


def accumulate(answer: Answer) -> None:
    """`backward()` adds to `.grad`, and you want a mean: divide each piece's loss by the number of pieces."""
    model, x, y = gm.nn.Linear(3, 1), _numbers(12, 3), _numbers(12, 1, seed=1)
    wanted = gm.grad(lambda model: F.mse_loss(model(x), y))(model)["weight"]
    model.register_forward_pre_hook(lambda _, args: _require(len(args[0]) <= 4, "That is over 4 rows."))
    answer(model, x, y)
    _require(model.weight.grad is not None, "The model has no gradients.")
    _expect("The weight's gradient", model.weight.grad, wanted)


def all_reduce_maker(answer: Answer) -> None:
    """Each rank's `x` is used in the result of every rank, and the gradients of all its uses add up."""
    grads = _numbers(3, 2)
    _, backward = gm.vjp(lambda x: gm.broadcast_to(x.sum(axis=0), x.shape), gm.zeros((3, 2)))
    _expect("The gradient", answer(grads), backward(grads)[0])


# 10. NaN and time


def safe_softplus(answer: Answer) -> None:
    """`exp` overflows for large x. `gm.logaddexp(a, b)` is log(exp(a) + exp(b)), and 1 is exp(0)."""
    x = gm.tensor([-200.0, 0.0, 200.0])
    with np.errstate(all="ignore"):
        _expect("The value", answer(x), [0, math.log(2), 200])
        _expect("The slope", gm.grad(lambda x: answer(x).sum())(x), [0, 0.5, 1])


def safe_entropy(answer: Answer) -> None:
    """Choose with `gm.where`: what it drops spreads no NaN, forward or backward."""
    p = gm.tensor([0.25, 0.0, 0.75])
    with np.errstate(all="ignore"):
        value, slope = gm.value_and_grad(answer)(p)
    _expect("The value", value, math.log(4) - 0.75 * math.log(3))
    _require(gm.all(gm.isfinite(slope)), f"The gradient is {slope.numpy()}.")
    _expect("The gradient where p > 0", slope[::2], -1 - gm.log(p[::2]))


def lean_distances(answer: Answer) -> None:
    """|a - b|² = |a|² + |b|² - 2 a·b, and all the a·b together are one matrix product."""
    a, b = _numbers(5, 7), _numbers(6, 7, seed=1)
    _expect("The result", answer(a, b), ((a[:, None] - b) ** 2).sum(axis=-1))
    largest = max(math.prod(result.shape) for op in gm.trace(answer, a, b).ops for result in op.outputs)
    _require(largest < 5 * 6 * 7, f"For shapes (5, 7) and (6, 7), it makes {largest} elements at once.")
