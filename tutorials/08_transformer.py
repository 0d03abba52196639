# %% [markdown]
# # 8. A small transformer, in mixed precision, stopped and resumed
#
# A language model predicts each character from those before it. Ours learns a language that we make up, so
# that we know what a perfect model would do: six random letters, `=`, and the same letters backwards.

# %%
import itertools
import math
from collections.abc import Callable

import numpy as np
from lesson import OUT, Unsolved, check, panels, show

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import Tensor, nn

ALPHABET = "abcdefghijklmnopqrstuvwxyz="
LETTERS, WIDTH, HEADS = 6, 32, 2


def random_lines(count: int) -> Tensor:
    words = gm.random.integers(26, size=(count, LETTERS))
    return gm.concat([words, gm.full((count, 1), ALPHABET.index("=")), words[:, ::-1]], axis=1)


def encode(text: str) -> Tensor:
    return gm.tensor([[ALPHABET.index(character) for character in text]])


def decode(line: Tensor) -> str:
    return "".join(ALPHABET[i] for i in line.tolist())


gm.random.seed(0)
print([decode(line) for line in random_lines(3)])

# %% [markdown]
# Of the twelve characters to predict, five are pure chance, and the other seven are certain. So no honest
# model can get its mean cross entropy below 5/12 of log 26.
#
# ## The model
#
# Each position holds a vector: that of its character plus that of its place. *Attention* is the only step
# that moves anything between positions. Each one makes a query, compares it with the keys of the others, and
# takes a mean of their values, weighted by how well they match. It is a look-up made smooth, so that it has a
# gradient, and the model can learn where to look.
#
# The mask hides the future. Without it, a position could simply read the character that it has to predict.

# %%
BEST = (LETTERS - 1) / (2 * LETTERS) * math.log(26)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.characters, self.places = nn.Embedding(len(ALPHABET), WIDTH), nn.Embedding(2 * LETTERS, WIDTH)
        self.ask = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1))
        self.think = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.answer = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(ALPHABET)))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of each position's next character, and the attention weights."""
        batch, length = tokens.shape
        place = gm.arange(length)
        x = self.characters(tokens) + self.places(place)

        # Each of these is (batch, head, position, feature). The heads look independently.
        queries, keys, values = self.ask(x).reshape(batch, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        matches = queries @ keys.mT / math.sqrt(WIDTH // HEADS)
        weights = F.softmax(gm.where(place[:, None] >= place, matches, -math.inf), axis=-1)
        found = (weights @ values).swapaxes(1, 2).reshape(batch, length, WIDTH)

        x = x + self.merge(found)  # adding leaves the gradient a direct route back
        x = x + self.think(x)
        return self.answer(x), weights


# %% [markdown]
# ## Mixed precision
#
# 16-bit floats take half the memory, and GPUs multiply them faster. (A CPU gains no time.) But they have only
# three digits or so, and a small update to a 16-bit weight is rounded away:

# %%
print(gm.tensor(1.0, gm.float16) + 1e-4)
assert gm.tensor(1.0, gm.float16) + 1e-4 == 1

# %% [markdown]
# So the weights stay in float32, and `autocast` puts in casts: down to 16 bits for matrix products, and up to
# float32 for sums, softmax, norms and losses. They are the `cast` of tutorial 3, whose maker casts back, so
# the gradients arrive in float32 with no more said.

# %%
weight = gm.tensor([[0.1, 0.2], [0.3, 0.4]], requires_grad=True)
with gm.amp.autocast(gm.float16):
    product = F.linear(gm.tensor([1.0, 2.0]), weight)
    total = product.sum()
show(gm.debug.graph(total, names={"weight": weight, "product": product, "total": total}), "08_autocast")
total.backward()
print(f"product {product.dtype}, total {total.dtype}, gradient {weight.grad.dtype}")
assert (product.dtype, total.dtype, weight.grad.dtype) == (gm.float16, gm.float32, gm.float32)

# %% [markdown]
# Tutorial 3 also showed small gradients vanishing in float16. `GradScaler` is its last exercise, automated:
# it multiplies the loss by a large number, and divides the gradients by it. If one overflows, it skips that
# step and halves the number.
#
# ## Training
#
# We gather all that changes during a run in one object, because we mean to stop it and bring it back.


# %%
class Run:
    def __init__(self) -> None:
        self.model = Transformer()
        self.opt = gm.optim.AdamW(self.model.parameters(), lr=1e-2)
        self.scaler = gm.amp.GradScaler()
        self.parts = {"model": self.model, "optimizer": self.opt, "scaler": self.scaler}

    def step(self, lines: Tensor) -> Tensor:
        self.opt.zero_grad()
        with gm.amp.autocast(gm.float16):
            scores, _ = self.model(lines[:, :-1])
            loss = F.cross_entropy(scores.reshape(-1, len(ALPHABET)), lines[:, 1:].reshape(-1))
        self.scaler.scale(loss).backward()
        self.scaler.step(self.opt)
        self.scaler.update()
        return loss

    def train(self, steps: int) -> np.ndarray:
        step = gm.jit(self.step)
        return np.array([step(random_lines(64)).item() for _ in range(steps)])


run = Run()
before = run.train(40)

path = OUT / "08_checkpoint.safetensors"
state = {name: part.state_dict() for name, part in run.parts.items()}
gm.save(state | {"random": gm.random.get_state()}, path)

after = run.train(260)
print(f"loss: {before[0]:.3f} at first, {after[-20:].mean():.3f} at the end; the best possible is {BEST:.3f}")
assert abs(after[-20:].mean() - BEST) < 0.05

# %% [markdown]
# To write, the model predicts a character, appends it, and goes again. `eval()` turns dropout off.

# %%
run.model.eval()
with gm.no_grad():
    line = encode("tensor=")
    for _ in range(LETTERS):
        scores, weights = run.model(line)
        line = gm.concat([line, scores[:, -1:].argmax(axis=-1)], axis=1)
text = decode(line[0])
print(text)
assert text == "tensor=rosnet"

figure, (left, right) = panels(2, size=(5.5, 4.4))
left.plot([*before, *after], label="training loss")
left.axhline(BEST, color="gray", linestyle=":", label="the best possible")
left.axvline(len(before), color="tab:orange", linestyle="--", label="checkpoint")
left.set(title="Learning to reverse", xlabel="step", ylabel="cross entropy")
left.legend()
figure.colorbar(right.imshow(weights[0].mean(axis=0).numpy(), cmap="Blues", vmin=0, vmax=1))
right.set_xticks(range(2 * LETTERS), text[:-1])
right.set_yticks(range(2 * LETTERS), [f"{now} → {then}" for now, then in itertools.pairwise(text)])
right.set(title="Attention, as the mean of the heads", xlabel="looks at", ylabel="position → next character")
show(figure, "08_attention")
assert weights[0].mean(axis=0)[LETTERS:].argmax(axis=1).tolist() == [5, 4, 3, 2, 1, 0]

# %% [markdown]
# Nobody told it where to look. From `=` on, each position attends to the letter that it must say next. The
# empty upper triangle is the mask.
#
# ## Resuming, bit for bit
#
# The weights are not the whole state of a run. Adam has running means of the gradients, the scaler has its
# scale, and the random generator decides the coming batches and dropout masks. Let us start afresh from the
# checkpoint, once with everything, and then leaving something out.


# %%
def resume(without: str | None = None) -> np.ndarray:
    fresh, state = Run(), gm.load(path)
    for name, part in fresh.parts.items():
        if name != without:
            part.load_state_dict(state[name])
    if without != "random":
        gm.random.set_state(state["random"])  # last, because making a model draws random numbers
    return fresh.train(60)


figure, axes = panels(size=(7, 3.8))
for without in None, "optimizer", "random":
    gap = resume(without) - after[:60]
    label = f"without the {without} state" if without else "everything restored"
    print(f"{label}: the losses differ by up to {abs(gap).max():.3g}")
    assert gap.any() == (without is not None)
    axes.plot(len(before) + np.arange(60), gap, label=label)
axes.set(title="Resumed runs, against the one that never stopped", xlabel="step", ylabel="difference in loss")
axes.legend()
show(figure, "08_resuming")

# %% [markdown]
# The other two runs need be no worse, but they are other runs. With everything restored, the difference is
# not just small: it is zero. That is worth having, because a fault at step 90,000 can then be replayed from
# the checkpoint before it. A `DataLoader` or a schedule, if you use one, has a `state_dict` to save too.
#
# ## Exercises
#
# **1.** Write masked attention for one head and one line. All three arguments have the shape
# `(positions, features)`, and so has the result.


# %%
def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    raise Unsolved


check(attend)

# %% [markdown]
# **2.** A gradient can prove that a mask leaks. `f` maps an array of `(positions, features)` to another.
# Return whether, at `x`, any position of the result depends on a later position of the input.
# `gm.jacobian(f)(x)[i, a, j, b]` is the slope of `f(x)[i, a]` with respect to `x[j, b]`.


# %%
def sees_the_future(f: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    raise Unsolved


check(sees_the_future)

# %% [markdown]
# **3.** A real language has more than one right continuation, so models draw the next character at random.
# For each row of scores, draw an index with the probabilities `softmax(scores / temperature)`. See
# `help(gm.random.categorical)`.


# %%
def draw_next(scores: Tensor, temperature: float) -> Tensor:
    raise Unsolved


check(draw_next)
