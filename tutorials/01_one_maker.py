# %% [markdown]
# # One grad maker, three uses
#
# Each op has one grad maker: a function from the gradient of its result to the gradients of its inputs.
# It is written in ops, so it can run at once, go on the tape itself, or be written down and compiled.

# %%
import gradmaker as gm

x = gm.tensor([0.0, 1.0], requires_grad=True)
y = gm.exp(x)
print(y.grad_fn)  # the tape's node: the op, its inputs and its maker

# %% [markdown]
# ## On the tape
#
# `backward` calls the makers, newest first. `x` is used twice here, so its two gradients add up.

# %%
(y * x).sum().backward()
assert gm.all(abs(x.grad - gm.exp(x) * (x + 1)) < 1e-6)

# %% [markdown]
# ## Again
#
# With `create_graph=True`, the ops that the makers call are recorded like any others.

# %%
(slope,) = gm.autograd.grad((x**3).sum(), x, create_graph=True)
(curvature,) = gm.autograd.grad(slope.sum(), x)
assert curvature.tolist() == [0, 6]

# %% [markdown]
# ## In a program
#
# `gm.trace` writes the calls down. The gradient of a `cast` is a `cast` back. `ones_like` has no gradient
# at all, and an `astype` that changes nothing is not even an op.


# %%
def total(x):
    return (x.astype("float32").astype("float64") + gm.ones_like(x, "float64")).sum()


program = gm.trace(gm.value_and_grad(total), x)
print(program)
casts = [(op.attrs["in_dtype"], op.attrs["out_dtype"]) for op in program.ops if op.name == "cast"]
assert casts == [(gm.float32, gm.float64), (gm.float64, gm.float32)]

# %% [markdown]
# `gm.jit` turns such a program into machine code.

# %%
value, gradient = gm.jit(gm.value_and_grad(total))(x.detach())
assert (value.item(), gradient.tolist()) == (3, [1, 1])
