# %% [markdown]
# # 4. Write an op, and check its gradient
#
# Most functions need no new op: write them with those that exist, and the tape does the rest. You write an op
# when the forward pass is code that the tape cannot see into, or when you know a better formula for the
# slope than the chain rule finds.
#
# `log(cosh(x))` is a smooth stand-in for `abs(x)`, used as a loss. Its slope is just `tanh(x)`. Written
# the obvious way, it overflows on the way to a modest answer, and the slope is lost too.

# %%
from typing import Any

import numpy as np
from lesson import Unsolved, check, panels, show

import gradmaker as gm
from gradmaker import Tensor
from gradmaker.ops.families import floating

far = gm.tensor(100.0)
with np.errstate(all="ignore"):
    value, slope = gm.value_and_grad(lambda x: gm.log(gm.cosh(x)))(far)
print(f"the obvious way: value {value:.3f}, slope {slope:.3f}")
assert slope != 1 and gm.isinf(value)

# %% [markdown]
# ## A kernel and a maker
#
# The kernel works on bare arrays; `xp` is NumPy, or CuPy on a GPU. The family `floating` says that the op
# goes element by element and gives floats, which settles its shapes and dtypes.
#
# The maker works on tensors, by calling ops. Its parameters say what the tape must keep for it: `x` here.
# It could ask for the result instead, as `out`.


# %%
def kernel(xp: Any, x: np.ndarray) -> np.ndarray:
    return xp.logaddexp(x, -x) - 0.6931471805599453  # log 2


log_cosh = gm.autograd.primitive(floating, name="log_cosh")(kernel)


@log_cosh.grad_maker
def log_cosh_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * gm.tanh(x)


value, slope = gm.value_and_grad(log_cosh)(far)
print(f"as an op: value {value:.3f}, slope {slope:.3f}")
assert slope == 1

# %% [markdown]
# ## Never trust a maker
#
# A wrong maker raises no error. The model just trains a little worse, for months. So compare it with finite
# differences, which know only the kernel. That takes care: a large nudge measures the curve and not the
# slope, and a small one drowns in rounding.

# %%
nudges = np.logspace(-13, 0, 80)
figure, axes = panels()
for dtype in gm.float32, gm.float64:
    at, step = gm.tensor(0.7, dtype), gm.tensor(nudges, dtype)
    measured = (log_cosh(at + step) - log_cosh(at - step)) / (2 * step)
    axes.loglog(nudges, abs(measured.numpy() - np.tanh(0.7)), ".-", label=str(dtype))
axes.text(1e-13, 1e-11, "too small:\nrounding")
axes.text(1e-2, 1e-11, "too large:\ncurvature")
axes.set(title="The error of a finite difference", xlabel="nudge", ylabel="error in the slope")
axes.legend()
show(figure, "04_nudges")

# %% [markdown]
# float64 can measure many more digits, so `gm.gradcheck` works in float64, whatever you give it.

# %%
x = gm.tensor([0.5, -2.0, 1.0])
print(gm.gradcheck(log_cosh, x))

# %% [markdown]
# Now for the commonest mistake: a maker that returns the slope, and forgets to multiply by `grad`. The
# commonest test does not see it, because under `.sum()` every element of `grad` is 1.
# `gradcheck` also sends back other gradients, and sees that the answer does not follow them.

# %%
forgetful = gm.autograd.primitive(floating, name="forgetful")(kernel)


@forgetful.grad_maker
def forgetful_grad(grad: Tensor, x: Tensor) -> Tensor:
    return gm.tanh(x)


assert gm.all(gm.grad(lambda x: forgetful(x).sum())(x) == gm.tanh(x))  # it looks right

try:
    gm.gradcheck(forgetful, x)
except AssertionError as error:
    print(error)
else:
    raise AssertionError("gradcheck should have caught that")

# %% [markdown]
# And here is the shortcut of tutorial 2: a maker that computes the right numbers, but off the tape. Its
# first derivative is right. `gradcheck` tries the second too.

# %%
hasty = gm.autograd.primitive(floating, name="hasty")(kernel)


@hasty.grad_maker
def hasty_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * gm.tanh(x.detach())


assert gm.gradcheck(hasty, x, second_order=False)

try:
    gm.gradcheck(hasty, x)
except AssertionError as error:
    print(error)
else:
    raise AssertionError("gradcheck should have caught that")

# %% [markdown]
# ## What one maker buys
#
# **Forward mode** asks the opposite question to `backward()`: not "how does one output respond to every
# input?" but "how does every output respond to one change of the inputs?". If J is the matrix of all the
# slopes, a maker computes `grad @ J`, and forward mode wants `J @ change`. A maker is linear in `grad`, so
# gradmaker can watch what it does to `grad` and do the transpose. You write no second rule.

# %%
change = gm.tensor([1.0, 0.0, 10.0])
_, response = gm.jvp(log_cosh, (x,), (change,))
print(response)
assert gm.allclose(response, gm.tanh(x) * change)

# %% [markdown]
# **Higher derivatives** come from the makers of the ops that your maker called. **`vmap`** turns a function
# of one number into a function of many, with one call of each op and no loop; the family told it how.
# And **`jit`** compiles the lot, calling your NumPy kernel where it needs to.

# %%
grid = gm.linspace(-4, 4, 200)
figure, axes = panels()
f = log_cosh
for label in "log_cosh", "first derivative", "second", "third":
    axes.plot(grid.numpy(), gm.vmap(f)(grid).numpy(), label=label)
    f = gm.grad(f)
axes.set(title="Four curves from one kernel and one maker", xlabel="x")
axes.legend(loc="upper center")
show(figure, "04_orders")

curvatures = gm.jit(gm.vmap(gm.grad(gm.grad(log_cosh))))
assert gm.allclose(curvatures(grid), 1 / gm.cosh(grid) ** 2, atol=1e-6)

# %% [markdown]
# This is what `jit` sees of the first derivative: your op, and beside it the calls that your maker made. The
# engine adds `keep_zeros`, so that a gradient of 0 stays 0 even where a slope is infinite.

# %%
show(gm.debug.graph(gm.trace(gm.value_and_grad(log_cosh), far)), "04_program")

# %% [markdown]
# ## Exercises
#
# Each maker is put on an op with the given kernel, and goes through `gm.gradcheck`.
#
# **1.** The kernel is `1 / (1 + xp.exp(-x))`. Write its maker from the result alone, so that the tape can let
# go of `x`.


# %%
def logistic_maker(grad: Tensor, out: Tensor) -> Tensor:
    raise Unsolved


check(logistic_maker)

# %% [markdown]
# **2.** The kernel is `xp.sqrt(x * x + y * y)`. Return a gradient for each input. They may have been
# broadcast, but that is the engine's business, not yours.


# %%
def distance_maker(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> tuple[Tensor, Tensor]:
    raise Unsolved


check(distance_maker)

# %% [markdown]
# **3.** The kernel is `xp.cumsum(x)` of a vector: `[a, a + b, a + b + c]`. This one does not go element by
# element. Which results does each input reach?


# %%
def running_sum_maker(grad: Tensor) -> Tensor:
    raise Unsolved


check(running_sum_maker)
