"""Shading removal and the mean-shift filter on the GPU"""

from collections.abc import Iterator

import cupy

import gpums
from benchmarks.harness import Row, seconds
from benchmarks.neighbourhood import noisy_volume
from gpums import mean_shift_filter


def rows() -> Iterator[Row]:
    volume = noisy_volume(256)
    resident, wait = cupy.asarray(volume), cupy.cuda.Device().synchronize
    for radius in (2, 4):
        yield Row(
            f"mean_shift_filter, 256³ uint16 on the device, radius {radius}",
            seconds(lambda r=radius: mean_shift_filter(resident, r, 1250), wait=wait),
            "gpums on the CPU",
            seconds(lambda r=radius: mean_shift_filter(volume, r, 1250, device="cpu")),
            50,
        )
    yield Row(
        "segment, background_radius=30, 256³ uint16 on the device",
        seconds(lambda: gpums.segment(resident, 3, background_radius=30), wait=wait),
        "gpums on the CPU",
        seconds(lambda: gpums.segment(volume, 3, background_radius=30, device="cpu")),
    )
