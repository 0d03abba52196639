"""Load DistilGPT2, generate text, and fine-tune it on a paragraph. Run by `make distilgpt2`.

The first run downloads 350 MB from huggingface.co.
"""

from collections.abc import Mapping

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import nn

NAME = "distilbert/distilgpt2"
PROMPT = "The lighthouse keeper kept bees."
TEXT = (
    "The lighthouse keeper kept bees. Every morning she climbed down two hundred steps, counted the hives, "
    "and told the bees which ships had passed in the night. The bees cared little for ships, but they liked "
    "her voice, and their honey tasted faintly of salt. In winter she sold it to the ferryman, who paid in "
    "lamp oil and old newspapers."
)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads, self.dropout = heads, dropout

    def forward(self, x: gm.Tensor) -> gm.Tensor:
        batch, length, _ = x.shape
        q, k, v = gm.permute_dims(self.c_attn(x).reshape(batch, length, 3, self.heads, -1), (2, 0, 3, 1, 4))
        dropout = self.dropout if self.training else 0.0
        mixed = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
        return self.c_proj(gm.swapaxes(mixed, 1, 2).reshape(x.shape))


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        self.c_fc, self.c_proj = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: gm.Tensor) -> gm.Tensor:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads, dropout)
        self.ln_2, self.mlp = nn.LayerNorm(width), MLP(width)
        self.drop = nn.Dropout(dropout)

    def forward(self, x: gm.Tensor) -> gm.Tensor:
        x = x + self.drop(self.attn(self.ln_1(x)))
        return x + self.drop(self.mlp(self.ln_2(x)))


class GPT2(nn.Module):
    """The defaults are DistilGPT2's sizes, and the attributes have the names in its file."""

    def __init__(
        self,
        tokens: int = 50257,
        positions: int = 1024,
        width: int = 768,
        heads: int = 12,
        blocks: int = 6,
        dropout: float = 0.1,
    ) -> None:
        self.wte, self.wpe = nn.Embedding(tokens, width), nn.Embedding(positions, width)
        self.drop = nn.Dropout(dropout)
        self.h = nn.Sequential(*(Block(width, heads, dropout) for _ in range(blocks)))
        self.ln_f = nn.LayerNorm(width)

    def features(self, ids: gm.Tensor) -> gm.Tensor:
        return self.ln_f(self.h(self.drop(self.wte(ids) + self.wpe(gm.arange(ids.shape[1])))))

    def logits(self, features: gm.Tensor) -> gm.Tensor:
        return F.linear(features, self.wte.weight)

    def forward(self, ids: gm.Tensor) -> gm.Tensor:
        return self.logits(self.features(ids))


def converted(published: Mapping[str, gm.Tensor]) -> dict[str, gm.Tensor]:
    """The file's weights are `(in, out)`, where `nn.Linear` has `(out, in)`. Its masks are left out."""
    return {
        key.removeprefix("transformer."): x.T if ".c_" in key else x
        for key, x in published.items()
        if key.startswith("transformer.") and not key.endswith(".attn.bias")
    }


def pretrained() -> GPT2:
    from huggingface_hub import hf_hub_download

    model = GPT2()
    model.load_state_dict(converted(gm.load(hf_hub_download(NAME, "model.safetensors"))))
    return model


def next_token_loss(model: GPT2, ids: gm.Tensor) -> gm.Tensor:
    logits = model(ids[:, :-1])
    return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), ids[:, 1:].reshape(-1))


@gm.jit
def last_logits(model: GPT2, padded: gm.Tensor, last: gm.Tensor) -> gm.Tensor:
    """Attention is causal, so what follows `last` has no effect, and one shape serves every token."""
    return model.logits(model.features(padded[None])[0, last])


@gm.no_grad()
def generate(model: GPT2, prompt: list[int], length: int, temperature: float = 0.0) -> list[int]:
    """Continue `prompt` to `length` tokens. At temperature 0, each is the likeliest."""
    model.eval()
    ids = gm.tensor(prompt + [0] * (length - len(prompt)))
    for position in range(len(prompt), length):
        logits = last_logits(model, ids, gm.tensor(position - 1))
        ids[position] = gm.random.categorical(logits / temperature) if temperature else gm.argmax(logits)
    return ids.tolist()


def fine_tune(model: GPT2, ids: gm.Tensor, steps: int, lr: float = 1e-4) -> list[float]:
    """Train on one batch of token ids, and return the loss of every step."""
    model.train()
    optimizer = gm.optim.AdamW(model.parameters(), lr=lr)

    @gm.jit
    def step(ids: gm.Tensor) -> gm.Tensor:
        optimizer.zero_grad()
        loss = next_token_loss(model, ids)
        loss.backward()
        optimizer.step()
        return loss

    return [step(ids).item() for _ in range(steps)]


def main() -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    gm.random.seed(0)
    model, tokenizer = pretrained(), Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    prompt = tokenizer.encode(PROMPT).ids
    print("As published:", tokenizer.decode(generate(model, prompt, 40, temperature=0.7)))
    losses = fine_tune(model, gm.tensor([tokenizer.encode(TEXT).ids]), steps=20)
    print("Losses:", *(f"{loss:.2f}" for loss in losses))
    print("Fine-tuned:", tokenizer.decode(generate(model, prompt, 40)))


if __name__ == "__main__":
    main()
