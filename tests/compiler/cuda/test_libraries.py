"""What can be asked of the real CuPy, NVRTC and cuBLAS without a GPU."""

import ctypes
import weakref

import pytest

import gradmaker as gm
from gradmaker.compiler.cuda import cublas, header, source
from gradmaker.compiler.cuda.driver import compile_source
from gradmaker.compiler.cuda.plan import Plan
from tests.compiler.cuda import fake_cublas, real_nvrtc

needs_nvrtc = pytest.mark.skipif(not real_nvrtc.is_installed, reason="needs CuPy and NVRTC")


@needs_nvrtc
def test_nvrtc_refuses_a_bad_kernel_with_its_log():
    with pytest.raises(RuntimeError, match='identifier "missing" is undefined'):
        compile_source('extern "C" __global__ void f() { missing(); }', 90)


@needs_nvrtc
def test_a_gpu_that_is_newer_than_nvrtc_gets_ptx_that_rounds_every_op():
    kernel = 'extern "C" __global__ void f(float* x) { x[0] = x[1] * x[2] + x[3] / x[4]; }'
    ptx = compile_source(source.PRELUDE + header.SOURCE + kernel, 999).decode()
    assert "mul.rn.f32" in ptx and "div.rn.f32" in ptx and "fma" not in ptx and "ftz" not in ptx
    assert ".local" not in ptx, "the words for the header should be read where they are passed"


@needs_nvrtc
def test_joined_kernels_read_their_arguments_where_they_are_passed():
    program = gm.trace(lambda *xs: [-x for x in xs], *[gm.ones(256) for _ in range(3)])
    image = compile_source(Plan(program, {}, False).source, 999)
    assert b".local" not in image


def test_cupy_has_what_the_stand_in_adds():
    cupy = pytest.importorskip("cupy")
    cuda = cupy.cuda
    members = {
        cuda: "Module Stream get_current_stream",
        cuda.Module: "load get_function",
        cuda.Stream: "record wait_event begin_capture end_capture",
        cuda.Graph: "launch",
        cuda.Device: "compute_capability",
        cuda.MemoryPointer: "ptr mem __add__",
    }
    assert [
        name for owner, names in members.items() for name in names.split() if not hasattr(owner, name)
    ] == []
    assert cuda.runtime.is_hip is False
    assert weakref.ref(cupy.ndarray.__new__(cupy.ndarray, _no_init=True))


def test_cublas_has_the_functions_that_are_called():
    try:
        library = cublas.load()
    except (ImportError, RuntimeError):
        pytest.skip("needs CuPy and cuBLAS")
    assert all(hasattr(library, name) for name in cublas.SIGNATURES)


def test_arguments_have_the_widths_that_cublas_declares():
    def widths(signatures):
        return {name: list(map(ctypes.sizeof, types)) for name, types in signatures.items()}

    assert widths(cublas.SIGNATURES) == widths(fake_cublas.PARAMETERS)
