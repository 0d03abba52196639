"""The code in the manual runs, the names that it mentions exist, and the API reference leaves nothing out."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from docs.reference import prose_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(path):
    return "\n".join(re.findall(r"```python\n(.*?)```", path.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_its_code_runs(page, tmp_path):
    done = subprocess.run([sys.executable, "-c", code_of(page)], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_names_and_files_that_it_mentions_exist(page):
    text = page.read_text(encoding="utf-8").partition("\n## What raises an error")[0]
    for name in re.findall(r"`((?:gm|F|nn)(?:\.\w+)+)", text):
        eval(name, {"gm": gm, "F": F, "nn": gm.nn})
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (ROOT / path).is_file() or (ROOT / "compiler" / path).is_file(), path


@pytest.fixture(scope="module")
def built():
    """The reference's text and the ops' names, from a process in which no test has added an op."""
    code = "from docs.reference import *; print(ascii((''.join(Reference().pages.values()), dir(gm.ops))))"
    return ast.literal_eval(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True))


@pytest.fixture
def reference(built):
    return built[0]


def entry(reference, name):
    """The text under one heading, with its white space collapsed."""
    return " ".join(reference.partition(f"{{ #{name} data-toc")[2].partition("\n#")[0].split())


def test_the_reference_has_every_public_name(reference, built):
    expected = [f"gm.Tensor.{name}" for name in dir(gm.ones(1)) if not name.startswith("_")]
    expected += [f"gm.nn.Module.{name}" for name, _ in inspect.getmembers(gm.nn.Module(), inspect.ismethod)]
    expected += [f"gm.ops.{name}" for name in built[1]]
    modules = {"gm": gm, "gm.nn.utils.rnn": gm.nn.utils.rnn}
    while modules:
        path, module = modules.popitem()
        for name in [] if module is gm.ops else getattr(module, "__all__", dir(module)):
            expected.append(f"{path}.{name}")
            if inspect.ismodule(member := getattr(module, name)):
                modules[f"{path}.{name}"] = member
    anchors = re.findall(r"\{ #([\w.]+)", reference)
    assert len(expected) > 1500
    assert [name for name in expected if "._" not in name and name not in anchors] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gm.add", "gm.add(x, y, /) ``` `x + y`. ```pycon >>> gm.add("),
        ("gm.absolute", "gm.absolute(x, /)"),
        ("gm.ops.cast", "gm.ops.cast(x, /, *, in_dtype: DType, out_dtype: DType)"),
        ("gm.save", "gm.save(obj, path: str | os.PathLike[str]) -> None"),
        (
            "gm.random.categorical",
            "dtype: DTypeLike = gm.int64, device: DeviceLike | None = None, ) -> Tensor",
        ),
        ("gm.nn.MSELoss", "gm.nn.MSELoss(reduction: str = 'mean')"),
        ("gm.nn.L1Loss", "layer(x, target) -> Tensor"),
        ("gm.autograd.Patch", "gm.autograd.Patch(key: tuple[Any, ...], values)"),
        ("TopK", "Fields: `values`, `indices`."),
        ("gm.nn.Linear", "layer(x) -> Tensor"),
        ("gm.Tensor.retain_grad", "retain_grad() -> None"),
        ("gm.Tensor.acos", "acos()"),
        ("gm.Tensor.max", "max(*, axis=None,"),
        ("gm.jit", "See [`Jitted`]"),
        ("Kernels.code", "LLVM IR"),
    ],
)
def test_an_entry_says_how_it_is_called(reference, name, text):
    assert text in entry(reference, name)


def test_every_signature_in_the_reference_is_python(reference):
    for call in re.findall(r"```python\n(.*?)\n```", reference, re.DOTALL):
        compile(re.sub(r"^[\w.]+", "def f", call) + ": ...", call, "exec")


def test_an_example_is_fenced_apart_from_the_prose():
    doc = "Before.\n\n    >>> for x in y:\n    ...     x\n    1\n\n    After.\n    "
    assert prose_of(doc).strip() == "Before.\n\n```pycon\n>>> for x in y:\n...     x\n1\n```\n\nAfter."
