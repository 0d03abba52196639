"""The tutorials run, with the assertions that back their prose, and their exercises tell right from wrong."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")

SOURCE = Path(__file__).parent.parent / "tutorials"
LEARNER = Path(__file__).parent / "tutorials" / "learner.py"
SCRIPTS = sorted(path.name for path in SOURCE.glob("[0-9]*.py"))


@pytest.fixture
def folder(tmp_path):
    """A copy of the tutorials, so that their pictures go to `tmp_path`."""
    return shutil.copytree(SOURCE, tmp_path / "tutorials")


def python(*arguments, cwd):
    command, environment = [sys.executable, *arguments], os.environ | {"PYTHONUTF8": "1"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8")
    # matplotlib says so if its first import on a machine is slow.
    assert (done.returncode, re.sub(r"Matplotlib is building.*\n", "", done.stderr)) == (0, ""), done.stderr
    return done.stdout


@pytest.mark.parametrize("name", SCRIPTS)
def test_it_runs_and_marks_its_exercises(name, folder):
    text = (folder / name).read_text(encoding="utf-8")
    if "mlxtend" in text:
        pytest.importorskip("mlxtend")
    output = python(LEARNER, folder / name, cwd=folder.parent)

    exercises = re.findall(r"^check\((\w+)", text, re.MULTILINE)
    assert len(exercises) == text.count("    raise Unsolved") == 3
    verdicts = re.findall(r"^Exercise (\w+): ([a-z ]+)", output, re.MULTILINE)
    in_turn = "not solved yet", "not right yet", "right"
    assert verdicts == [(exercise, verdict) for verdict in in_turn for exercise in exercises], output
    assert len(re.findall(r"^    Hint: \S", output, re.MULTILINE)) == 3
    assert not re.search(r"not right yet\. (Line \d+|Trying it) raised", output)  # caught, and not by a crash

    pictures = [Path(path) for path in re.findall(r"^Picture: (.*)", output, re.MULTILINE)]
    assert len(set(pictures)) == len(pictures) >= 2
    assert all(path.parent.samefile(folder.parent / "out" / "tutorials") for path in pictures)
    assert all(path.stat().st_size > 500 for path in pictures)

    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts"))
    if "on_ranks" in text and mpiexec and importlib.util.find_spec("mpi4py"):
        assert "2 rank(s) with 32 examples each" in output


@pytest.mark.parametrize("inside", [False, True])
def test_the_folder_that_it_runs_from_does_not_matter(inside, folder):
    cwd = folder if inside else folder.parent
    python((folder / "02_tiny_tape.py").relative_to(cwd), cwd=cwd)
    assert (folder.parent / "out" / "tutorials" / "02_derivatives.png").is_file()


def test_ranks_are_optional(folder):
    code = "import runpy, sys; sys.modules['mpi4py'] = None; runpy.run_path('09_devices_and_ranks.py')"
    output = python("-c", code, cwd=folder)
    assert "There is no MPI here" in output
    assert "2 rank(s)" not in output


def test_an_answer_that_crashes_or_returns_nothing_gets_a_hint(folder):
    code = """from lesson import check
def bias_gradient(grad):
    return grad.sum(axis=7)
check(bias_gradient)
def bias_gradient(grad):
    grad.sum(axis=0)
check(bias_gradient)
"""
    crash, first_hint, nothing, second_hint = python("-c", code, cwd=folder).splitlines()
    assert crash.startswith("Exercise bias_gradient: not right yet. Line 3 raised AxisError")
    assert nothing.endswith("not right yet. The gradient is None. Is a `return` missing?")
    assert first_hint == second_hint
    assert first_hint.startswith("    Hint: Each element")


def test_the_table_lists_every_tutorial():
    assert re.findall(r"\]\((\d\w+\.py)\)", (SOURCE / "README.md").read_text(encoding="utf-8")) == SCRIPTS
