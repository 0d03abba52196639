"""What the tutorials share: showing a picture, checking an exercise, and starting several processes."""

import importlib.util
import inspect
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import checks
from matplotlib.figure import Figure

OUT = Path(__file__).resolve().parent.parent / "out" / "tutorials"
OUT.mkdir(parents=True, exist_ok=True)


def panels(columns: int = 1, rows: int = 1, size: tuple[float, float] = (5.5, 3.8)) -> tuple[Figure, Any]:
    """A figure and its axes, each of `size` inches. It avoids pyplot, so it needs no display."""
    figure = Figure(figsize=(columns * size[0], rows * size[1]), layout="constrained")
    return figure, figure.subplots(rows, columns)


def show(picture: Any, name: str) -> None:
    """Save a figure or a `gm.debug.graph` in `OUT`. A notebook shows it too."""
    if isinstance(picture, Figure):
        path = OUT / f"{name}.png"
        picture.savefig(path, dpi=100)
    else:
        path = OUT / f"{name}.svg"
        picture.save(path)
    if "ipykernel" in sys.modules:
        from IPython.display import SVG, Image, display

        display(Image(path) if path.suffix == ".png" else SVG(filename=path))
    else:
        print(f"Picture: {path}")


class Unsolved(Exception):
    """Stands where an exercise's answer goes."""


def check(answer: Callable[..., Any], *given: Any) -> None:
    """Say whether an exercise is solved, by the function of the same name in `checks`."""
    name = answer.__name__
    trial = getattr(checks, name, None)
    if trial is None:
        raise LookupError(f"there is no exercise called {name}; keep the function's name as it was")
    try:
        trial(answer, *given)
    except Unsolved:
        print(f"Exercise {name}: not solved yet. Replace `raise Unsolved` with your answer.")
    except Exception as error:
        print(f"Exercise {name}: not right yet. {_complaint(error, answer)}")
        print(textwrap.indent(f"Hint: {inspect.getdoc(trial)}", "    "))
    else:
        print(f"Exercise {name}: right!")


def _complaint(error: Exception, answer: Callable[..., Any]) -> str:
    if isinstance(error, AssertionError):
        return str(error)
    lines = [n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_code is answer.__code__]
    place = f"Line {lines[-1]}" if lines else "Trying it"
    return f"{place} raised {type(error).__name__}: {error}"


def on_ranks(count: int, function: Callable[..., None], *arguments: str) -> bool:
    """Call `function` in each of `count` processes under mpiexec. Without MPI, say so and return False.

    Only the function's source travels, so it has to do its own imports.
    """
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if mpiexec is None or importlib.util.find_spec("mpi4py") is None:
        print("There is no MPI here. For real ranks, run this in the clone: pip install '.[mpi]' mpich")
        return False
    script = f"{inspect.getsource(function)}\n{function.__name__}(*{arguments!r})"
    command = [mpiexec, "-n", str(count), sys.executable, "-c", script]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(done.stdout, end="")
    if done.returncode:
        raise RuntimeError(f"{mpiexec} ended with status {done.returncode}:\n{done.stderr}")
    return True
