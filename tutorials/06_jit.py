# %% [markdown]
# # 6. `jit`: from program to kernels
#
# Run op by op, a computation pays twice for things that are not arithmetic. Python takes microseconds for
# each op, which is most of the time for small tensors. And each op writes its whole result to memory for the
# next to read back, which hurts for large ones. `gm.jit` goes after both. We follow one function through it.
#
# ## Step 1: write it down
#
# The function is run once on stand-ins, which have shapes and dtypes but no values. Each op call is noted.
# Since makers only call ops, the backward pass is noted in just the same way.

# %%
import timeit

import numpy as np
from lesson import OUT, Unsolved, check, panels, show

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import Tensor, nn


def energy(x: Tensor) -> Tensor:
    return (x * gm.sin(x)).sum()


x = gm.linspace(0, 1, 1000)
program = gm.trace(gm.grad(energy), x)
print(program)
show(gm.debug.graph(program), "06_program")

# %% [markdown]
# No tape is left, and no makers: only a list of ops. The gradient does not need the value of `energy`, so
# the two ops that would finish it are dropped.
#
# ## Step 2: fuse
#
# Element i of the gradient depends on element i of `x` alone. So there is no need to finish one op before
# starting the next: one loop can take each element through all of them, in registers. Such a loop is a
# *kernel*. On the way, the compiler also drops the multiplications by the 1 that started the backward pass.

# %%
compiled = gm.jit(gm.grad(energy))
assert gm.allclose(compiled(x), gm.sin(x) + x * gm.cos(x))
print(compiled.kernels())

# %% [markdown]
# ## Step 3: generate code
#
# Each kernel is written out for these very shapes and for this processor's vector instructions, and LLVM
# turns it into machine code. A type such as `<8 x float>` is eight numbers handled at once.

# %%
code = compiled.kernels().code()
(OUT / "06_kernels.ll").write_text(code, encoding="utf-8")
print(f"{len(code.splitlines())} lines, saved in {OUT / '06_kernels.ll'}. Some of the arithmetic:")
print(*[line for line in code.splitlines() if "fmul" in line][:4], sep="\n")

# %% [markdown]
# What does it buy? The figures are your machine's. Where a curve is flat, the time is the cost of calling;
# where it climbs, that of the elements. Compiling is not counted: it is paid once for each shape.

# %%
sizes = [10**power for power in range(1, 7)]
figure, axes = panels()
for label, f in {"op by op": gm.grad(energy), "compiled": compiled}.items():
    times = []
    for size in sizes:
        points = gm.linspace(0, 1, size)
        times.append(1e6 * min(timeit.repeat(lambda f=f, points=points: f(points), number=1, repeat=20)))
    print(f"{label}: {times[0]:,.0f} µs for {sizes[0]} elements, {times[-1]:,.0f} µs for {sizes[-1]:,}")
    axes.loglog(sizes, times, "o-", label=label)
axes.set(title="The gradient of sum(x sin x)", xlabel="elements", ylabel="microseconds a call")
axes.legend()
show(figure, "06_times")

# %% [markdown]
# ## Your Python runs only while tracing
#
# That is the one thing to remember. A later call runs the machine code, so a `print` stays silent. If
# something changes that the program was built on, such as a shape or a setting that it read, `jit` notices
# and traces again. New values in a tensor are no such change.

# %%
settings = {"activation": "tanh"}


@gm.jit
def activate(x: Tensor) -> Tensor:
    print("  Python is running")
    return gm.tanh(x) if settings["activation"] == "tanh" else F.relu(x)


print("the first call")
activate(gm.ones(3))
print("new values")
activate(gm.zeros(3))
print("a new shape")
activate(gm.ones(4))
print("a new setting")
settings["activation"] = "relu"
assert activate(gm.ones(4)).tolist() == [1, 1, 1, 1]
print(f"{activate.traces} traces, the last because {activate.reason}")
assert activate.traces == 3

# %% [markdown]
# That `if` was fine, since it looked at a string. An `if` on a tensor is not: a stand-in has no value to
# look at, and to note one side only would be wrong for the next input. So it is an error.


# %%
def shrink(x: Tensor) -> Tensor:
    return x / 2 if x.sum() > 1 else x


try:
    gm.jit(shrink)(gm.ones(3))
except gm.autograd.TraceError as error:
    print(error)
else:
    raise AssertionError("jit should have refused that")

# %% [markdown]
# ## A whole training step
#
# `backward()` and an optimizer's update are op calls too, so they go into the same program, and the step
# becomes one call of machine code. It learns what the plain function learns, up to rounding.
#
# In the list of its kernels, find the forward `tanh`, its maker `1 - out * out`, and the four updates of the
# form `w - rate * gradient`. `contract` is a matrix product. The weights and the rate are inputs of the
# program, which is why they can change with no new trace.


# %%
def train(compile_it: bool) -> np.ndarray:
    gm.random.seed(0)
    x = gm.random.normal(size=(64, 2))
    y = x[:, :1] * x[:, 1:]
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
    opt = gm.optim.SGD(model.parameters(), lr=0.1)

    def step(x: Tensor, y: Tensor) -> Tensor:
        opt.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        opt.step()
        return loss  # return what you want to see, and look at it outside

    run = gm.jit(step) if compile_it else step
    losses = np.array([run(x, y).item() for _ in range(200)])
    if compile_it:
        print(run.kernels())
    return losses


plain, fast = train(compile_it=False), train(compile_it=True)
print(f"the loss fell from {fast[0]:.3f} to {fast[-1]:.3f}; the runs differ by {abs(plain - fast).max():.0e}")
assert np.allclose(plain, fast, atol=1e-4)

# %% [markdown]
# ## Exercises
#
# Each answer has to work under `gm.jit`.
#
# **1.** For each element, return `x * x / 2` if `abs(x) < 1`, and `abs(x) - 0.5` otherwise.


# %%
def huber(x: Tensor) -> Tensor:
    raise Unsolved


check(huber)

# %% [markdown]
# **2.** `x[x > 0].mean()` cannot be compiled, because the shape of `x[x > 0]` depends on the values. Get the
# same number with shapes that do not.


# %%
def mean_of_positives(x: Tensor) -> Tensor:
    raise Unsolved


check(mean_of_positives)

# %% [markdown]
# **3.** A Python loop is noted turn by turn, so a long loop makes a long program. `gm.scan` is a loop that is
# noted once. With it, return all the values of `average = 0.9 * average + 0.1 * x`, from an average of 0.


# %%
def moving_average(xs: Tensor) -> Tensor:
    raise Unsolved


check(moving_average)
