"""`gpums doctor`: what is installed, which devices work, and whether they agree."""

import platform
from argparse import Namespace
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import numpy as np

import gpums
from gpums.backend import why_unusable
from gpums.backend.threads import cpu_count

_EXTRAS = {
    "nifti": "nibabel",
    "dicom": "pydicom",
    "hdf5": "h5py",
    "mrc": "mrcfile",
    "nrrd": "pynrrd",
    "czi": "pylibCZIrw",
    "nd2": "nd2",
    "lif": "liffile",
    "cluster": "distributed",
    "sklearn": "scikit-learn",
}
_LEAST_AGREEMENT = 0.999  # of colour and filtered voxels; grey levels must all agree


def run(arguments: Namespace) -> int:
    print(f"gpums {gpums.__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    for extra, package in _EXTRAS.items():
        print(f"extra {extra}: {_version(package)}")
    truth = np.random.default_rng(0).integers(1, 4, (4, 12, 12)).repeat(4, 1).repeat(4, 2)
    cases = list(_cases(truth))
    healthy = np.array_equal(gpums.segment(cases[0][1], device="cpu").labels, truth)
    print(f"cpu: {cpu_count()} cores, self-check {'passed' if healthy else 'FAILED'}")
    if reason := why_unusable():
        print(f"cuda: not usable, so gpums runs on the CPU: {reason}")
        return 0 if healthy else 1
    import cupy

    expected = [gpums.segment(image, device="cpu", **rest).labels for _, image, rest, _ in cases]
    for index in range(cupy.cuda.runtime.getDeviceCount()):
        device, card = f"cuda:{index}", cupy.cuda.runtime.getDeviceProperties(index)
        print(f"{device}: {card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.0f} GiB")
        for (name, image, rest, least), labels in zip(cases, expected, strict=True):
            share = np.mean(gpums.segment(image, device=device, **rest).labels == labels)
            healthy &= bool(share >= least)
            verdict = "passed" if share >= least else "FAILED"
            print(f"  {name}: {verdict}, {share:.2%} of the labels equal the CPU's")
    return 0 if healthy else 1


def _version(package: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return "not installed"


def _cases(truth: np.ndarray) -> Iterator[tuple[str, np.ndarray, dict[str, Any], float]]:
    grey = 60 * truth + np.random.default_rng(1).normal(0, 4, truth.shape)
    yield "8-bit", grey.astype(np.uint8), {}, 1
    yield "16-bit", (200 * grey).astype(np.uint16), {}, 1
    yield "float, each slice", grey.astype(np.float32), {"per_axis": 0}, 1
    colour = np.stack([grey[0], 255 - grey[0], grey[0] / 2], -1).astype(np.uint8)
    yield "colour", colour, {"channel_axis": -1}, _LEAST_AGREEMENT
    yield "denoised", grey[0].astype(np.uint8), {"spatial_radius": 2}, _LEAST_AGREEMENT
