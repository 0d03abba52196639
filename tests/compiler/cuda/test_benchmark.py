import pytest

from benchmarks import gpu
from benchmarks.isolate import TIMED_OUT
from benchmarks.measure import Measurement


def test_processes_compile_together_and_are_timed_in_turn(monkeypatch):
    monkeypatch.setattr(gpu, "REFERENCE", "eager")
    (row,) = gpu.compare(["pendulum"], ["jit"], "tiny", 120, "cpu").values()
    assert {runner: type(outcome) for runner, outcome in row.items()} == dict.fromkeys(
        ["eager", "jit"], Measurement
    )


def test_a_process_that_compiles_too_slowly_is_stopped():
    assert gpu.compare(["heat"], [], "tiny", 0, "cpu")["heat"]["torch"].kind == TIMED_OUT


def test_it_says_that_it_needs_a_gpu(install_cupy, monkeypatch):
    install_cupy(0)
    monkeypatch.setattr("sys.argv", ["gpu"])
    with pytest.raises(SystemExit, match="needs a GPU"):
        gpu.main()
