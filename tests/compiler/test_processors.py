"""Whole training steps on narrower processors than this one, and compiled for one that it cannot run."""

import re

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler.cpu import executable, linking, machine, runtime
from gradmaker.compiler.cpu.ir import Target
from tests.compiler.random_programs import check, compiling_for, targets
from tests.compiler.random_steps import INTEGERS

ARM = Target("aarch64-linux-gnu", "generic", frozenset({"neon"}))


def convolutional(x):
    layers = gm.nn.Conv2d(3, 6, 3, padding=1), gm.nn.BatchNorm2d(6), gm.nn.GELU(), gm.nn.AvgPool2d(2)
    model = gm.nn.Sequential(*layers, gm.nn.Flatten(), gm.nn.Dropout(0.2), gm.nn.Linear(150, 7))
    return model, lambda: F.cross_entropy(model(x), gm.arange(9) % 7)


def attentive(x):
    model = gm.nn.ModuleList([gm.nn.Embedding(11, 20), gm.nn.LayerNorm(20), gm.nn.Linear(20, 60)])

    def loss():
        tokens = model[0](gm.arange(9 * 15).reshape(9, 15) % 11) + x.reshape(9, 15, 20)
        q, k, v = gm.split(model[2](model[1](tokens)), 3, axis=-1)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True).var()

    return model, loss


def recurrent(x):
    model = gm.nn.Linear(10, 10)

    def turn(h, row):
        h = gm.cond(row[0, 0] > 0, gm.tanh, gm.sin, model(h) + row)
        return h, h.var()

    return model, lambda: gm.scan(turn, gm.zeros((10, 10)), x.reshape(27, 10, 10))[1].mean()


MODELS = [convolutional, attentive, recurrent]


def trained(build, transform):
    """The losses of three steps, and the state after them."""
    gm.random.seed(0)
    model, loss_of = build(gm.random.standard_normal((9, 3, 10, 10)))
    optimizer = gm.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    @transform
    def step():
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        optimizer.step()
        return loss.detach()

    return [x.numpy() for x in (step(), step(), step(), *model.state_dict().values())]


def assembly(module):
    parsed = machine.llvm.parse_assembly(str(module))
    parsed.verify()
    return machine.target_machine(module.target).emit_assembly(parsed)


@pytest.mark.parametrize("target", targets()[1:], ids=lambda target: target.cpu)
@pytest.mark.parametrize("build", MODELS)
def test_training_with_fewer_features(build, target):
    expected = trained(build, lambda step: step)
    with compiling_for(target):
        for actual, wanted in zip(trained(build, gm.jit), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-5)


@pytest.mark.parametrize("target", targets()[1:], ids=lambda target: target.cpu)
def test_fewer_features_means_narrower_registers(monkeypatch, target):
    texts = []
    compile = linking.MachineCode
    monkeypatch.setattr(linking, "_existing", {})
    monkeypatch.setattr(
        linking, "MachineCode", lambda module: texts.append(assembly(module)) or compile(module)
    )
    with compiling_for(target):
        gm.jit(lambda x: gm.tanh(x @ x))(gm.ones((50, 50)))
    assert set(re.findall("%([xyz])mm", texts[0])) - {"x"} == ({"y"} if "avx2" in target.features else set())


@pytest.fixture
def arm_assembly(monkeypatch):
    """Collects the assembly of each program for aarch64, and runs the host's code in its place."""
    texts, original = [], executable.Executable.__init__

    class Assembled(Exception):
        pass

    def assemble(module):
        raise Assembled(assembly(module))

    def both(self, *args):
        with monkeypatch.context() as patch, pytest.raises(Assembled) as stop:
            patch.setattr(executable, "host", lambda: ARM)
            patch.setattr(linking, "MachineCode", assemble)
            original(self, *args)
        texts.append(str(stop.value))
        original(self, *args)

    monkeypatch.setattr(executable.Executable, "__init__", both)
    with compiling_for():
        yield texts
    # A helper of the C compiler's, such as for a conversion, would not be there to link to.
    assert texts and not re.findall(r"\b__\w+", "".join(texts))


@pytest.mark.parametrize("build", MODELS)
def test_training_compiles_for_aarch64(arm_assembly, build):
    trained(build, gm.jit)
    assert any("fmla" in text for text in arm_assembly)


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_compile_for_aarch64(arm_assembly, seed):
    check(seed)
    assert arm_assembly


def test_casts_compile_for_aarch64(arm_assembly):
    gm.jit(lambda x: [x.astype(a).astype(b) for a in ("e", "f", "d") for b in INTEGERS])(np.ones(9))
    assert "fcvtzs" in arm_assembly[0] and "fcvtzu" in arm_assembly[0]


def test_the_runtime_compiles_for_aarch64(monkeypatch):
    def assemble(module):
        raise StopIteration(assembly(module))

    monkeypatch.setattr(runtime, "host", lambda: ARM)
    monkeypatch.setattr(runtime, "MachineCode", assemble)
    with pytest.raises(StopIteration, match="ldaxr") as stop:
        runtime._entry_points.__wrapped__()
    assert "__aarch64" not in str(stop.value)
