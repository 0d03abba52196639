"""Fourier transforms. `tests/ops/test_fft.py` tries more of their arguments."""

from dataclasses import replace

import numpy as np

import gradmaker as gm
from gradmaker.devices.dtypes import compute_dtype, promote, real_dtype
from tests.ops.record import ALL, DTYPE, FLOATS, REALS, Data, Record, Sample, floating


def spectrum(dtype):
    return promote(dtype, gm.complex64)


def signal(dtype):
    return compute_dtype(real_dtype(floating(dtype)))


def transform(name, *samples):
    dtypes = REALS if name.startswith(("rfft", "ihfft")) else ALL
    result = signal if name.startswith(("irfft", "hfft")) else spectrum
    return Record(name, getattr(gm.fft, name), getattr(np.fft, name), samples, dtypes, result)


def frequencies(name):
    def reference(n, d, dtype):
        return getattr(np.fft, name)(n, d)

    samples = [Sample(6, 0.3, dtype=DTYPE), Sample(5, Data(low=0.5), dtype=DTYPE)]
    return Record(name, getattr(gm.fft, name), reference, samples, FLOATS)


LINES = [
    Sample(Data(3, 6)),
    Sample(Data(4, 2), 9, 0, "ortho"),
    Sample(Data(7), n=3, norm="forward"),
    Sample(Data(0, 4)),
]
VOLUMES = [Sample(Data(2, 3, 4)), Sample(Data(4, 2, 3), (5, 3), (2, 0), "ortho")]

RECORDS = [
    replace(transform("fft", *LINES), name="complex_fft"),
    *(transform(name, *LINES) for name in ("rfft", "irfft")),
    *(transform(name, *LINES[:2]) for name in ("ifft", "hfft", "ihfft")),
    *(transform(name, *VOLUMES) for name in ("fftn", "ifftn", "rfftn", "irfftn")),
    *(transform(name, VOLUMES[0]) for name in ("fft2", "ifft2", "rfft2", "irfft2")),
    *map(frequencies, ("fftfreq", "rfftfreq")),
    *(
        Record(
            name, getattr(gm.fft, name), getattr(np.fft, name), [Sample(Data(3, 4)), Sample(Data(5, 3), 0)]
        )
        for name in ("fftshift", "ifftshift")
    ),
]
