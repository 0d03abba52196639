"""The models in examples/ against those of `transformers`: tiny and random, and with published weights.

Ours run in float32, and PyTorch in float64: its float32 gradients of DistilGPT2 are 9e-4 away from those.
"""

import re

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from benchmarks.agreement import CHECKED_STEPS, disagreement
from benchmarks.pretrained.measure import trainer
from benchmarks.pretrained.models import MODELS
from examples import distilgpt2, resnet18

RESNET_KEYS = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^layer(\d)": lambda match: f"resnet.encoder.stages.{int(match[1]) - 1}.layers",
    r"\.conv(\d)": lambda match: f".layer.{int(match[1]) - 1}.convolution",
    r"\.bn(\d)": lambda match: f".layer.{int(match[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    r"^fc": "classifier.1",
}


@pytest.fixture(autouse=True)
def seeded():
    gm.random.seed(0)


def assert_close(got, expected, name):
    """To 1e-4 of the largest element."""
    expected = expected.detach().numpy()
    assert got.shape == expected.shape, name
    assert np.abs(got.numpy() - expected).max() <= 1e-4 * np.abs(expected).max(), name


def gradients(model):
    return {key: parameter.grad for key, parameter in model.named_parameters()}


def assert_gpt2_matches(ours, theirs, ids, wrap):
    import torch

    expected = theirs.double().eval()(torch.tensor(ids)).logits
    torch.nn.functional.cross_entropy(expected[:, :-1].mT, torch.tensor(ids[:, 1:])).backward()
    assert_close(wrap(ours.eval())(gm.tensor(ids)), expected, "logits")
    wrap(lambda ids: distilgpt2.next_token_loss(ours, ids).backward())(gm.tensor(ids))
    wanted = distilgpt2.converted({key: gm.tensor(x.numpy()) for key, x in gradients(theirs).items()})
    assert wanted.keys() == gradients(ours).keys()
    for key, grad in gradients(ours).items():
        assert_close(grad, wanted[key], key)


def resnet_key(key):
    for pattern, replacement in RESNET_KEYS.items():
        key = re.sub(pattern, replacement, key)
    return key


def assert_resnet_matches(ours, state, images, training, wrap):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    width, labels = ours.conv1.out_channels, np.arange(len(images))
    config = transformers.ResNetConfig(
        embedding_size=width,
        hidden_sizes=[width << stage for stage in range(4)],
        depths=[2] * 4,
        layer_type="basic",
        num_labels=ours.fc.out_features,
    )
    theirs = transformers.ResNetForImageClassification(config).double().train(training)
    theirs.load_state_dict({resnet_key(key): x for key, x in state.items()})
    expected = theirs(torch.tensor(images).double(), labels=torch.tensor(labels))
    expected.loss.backward()

    def run(images, labels):
        logits = ours(images)
        F.cross_entropy(logits, labels).backward()
        return logits

    ours.train(training)
    assert_close(wrap(run)(gm.tensor(images), gm.tensor(labels)), expected.logits, "logits")
    wanted = theirs.state_dict() | gradients(theirs)
    for key, x in (ours.state_dict() | gradients(ours)).items():
        assert_close(x, wanted[resnet_key(key)], key)


def eagerly(function):
    return function


def tiny_gpt2():
    return distilgpt2.GPT2(tokens=11, positions=9, width=8, heads=2, blocks=1)


def test_a_tiny_gpt2_matches():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 11, "n_positions": 9, "n_embd": 8, "n_head": 2, "n_layer": 1}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    ours, theirs = tiny_gpt2(), transformers.GPT2LMHeadModel(config)
    ours.load_state_dict(distilgpt2.converted({key: x.numpy() for key, x in theirs.state_dict().items()}))
    assert_gpt2_matches(ours, theirs, np.random.default_rng(0).integers(11, size=(2, 7)), eagerly)


def test_a_tiny_gpt2_learns_a_text_and_recites_it():
    model, text = tiny_gpt2(), [3, 1, 4, 1, 5, 9, 2, 6]
    losses = distilgpt2.fine_tune(model, gm.tensor([text]), steps=200, lr=0.02)
    assert losses[-1] < losses[0] / 10
    traces = distilgpt2.last_logits.traces
    assert distilgpt2.generate(model, text[:2], len(text)) == text
    assert distilgpt2.generate(model, text[:1], len(text), temperature=0.01) == text
    assert distilgpt2.last_logits.traces == traces + 1


def test_a_tiny_resnet_matches():
    torch, ours = pytest.importorskip("torch"), resnet18.ResNet18(classes=5, width=2)
    state = {key: torch.tensor(x.numpy()) for key, x in ours.state_dict().items()}
    assert_resnet_matches(ours, state, gm.random.standard_normal((4, 3, 35, 35)).numpy(), True, eagerly)


def test_a_tiny_resnet_learns():
    model, labels = resnet18.ResNet18(classes=2, width=2), gm.arange(20 * resnet18.BATCH) % 2
    images = gm.random.standard_normal((len(labels), 3, 8, 8)) + 2 * labels[:, None, None, None]
    losses = resnet18.fine_tune(model, images, labels, lr=0.02)
    assert losses[-1] < losses[0] / 3
    assert resnet18.accuracy(model, images[:50], labels[:50]) > 0.9


@pytest.mark.parametrize("model", MODELS)
def test_the_benchmark_trains_as_pytorch_does(model):
    pytest.importorskip("torch")
    steps = trainer(model, "eager", "tiny"), trainer(model, "torch", "tiny")
    assert disagreement(*([step() for _ in range(CHECKED_STEPS)] for step in steps)) is None


def encoded(text):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(distilgpt2.NAME).encode(text)


@pytest.mark.downloads
@pytest.mark.parametrize("wrap", [eagerly, gm.jit])
def test_distilgpt2_matches(wrap):
    from transformers import GPT2LMHeadModel

    ids = np.reshape(encoded(distilgpt2.TEXT)[:64], (2, 32))
    assert_gpt2_matches(distilgpt2.pretrained(), GPT2LMHeadModel.from_pretrained(distilgpt2.NAME), ids, wrap)


@pytest.mark.downloads
def test_distilgpt2_generates_and_fine_tunes():
    import torch
    from transformers import GPT2LMHeadModel

    model, prompt = distilgpt2.pretrained(), encoded(distilgpt2.PROMPT)
    theirs = GPT2LMHeadModel.from_pretrained(distilgpt2.NAME)
    expected = theirs.generate(torch.tensor([prompt]), max_length=20, do_sample=False)[0].tolist()
    assert distilgpt2.generate(model, prompt, len(expected)) == expected
    losses = distilgpt2.fine_tune(model, gm.tensor([encoded(distilgpt2.TEXT)]), steps=10)
    assert losses[-1] < losses[0] / 2


@pytest.mark.downloads
@pytest.mark.parametrize("wrap", [eagerly, gm.jit])
@pytest.mark.parametrize("training", [False, True])
def test_resnet18_matches(training, wrap):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    state = load_file(hf_hub_download(resnet18.NAME, "model.safetensors"))
    images = gm.random.standard_normal((4, 3, 64, 64)).numpy()
    assert_resnet_matches(resnet18.pretrained(), state, images, training, wrap)


@pytest.mark.downloads
def test_resnet18_fine_tunes():
    model, (images, labels) = resnet18.pretrained(), resnet18.load_digits(100 + 40 * resnet18.BATCH)
    model.fc = gm.nn.Linear(512, 10)
    losses = resnet18.fine_tune(model, images[100:], labels[100:])
    assert np.mean(losses[-5:]) < losses[0] / 4
    assert resnet18.accuracy(model, images[:100], labels[:100]) > 0.8
