"""Files for the reading tests, and the checks that every format has to pass."""

import pickle
from unittest import mock

import numpy as np
import pydicom
import pytest

from gpums import GpumsError
from gpums.io.read import read_image
from gpums.io.readers import source


def noise(*shape, dtype=np.uint16, seed=0):
    """Values that differ everywhere, so that a misplaced voxel shows."""
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def check(path, expected, axes, /, **options):
    """The file reads as `expected` in memory, and in small blocks sent to another process."""
    image = read_image(path, **options)
    assert image.axes == axes
    assert isinstance(image.data, np.ndarray)
    np.testing.assert_array_equal(image.data, expected, strict=True)
    with mock.patch.object(source, "BLOCK_BYTES", max(expected.nbytes // 7, 64)):
        lazy = read_image(path, lazy=True, **options).data
    assert lazy.dtype == expected.dtype
    blocks = pickle.loads(pickle.dumps(lazy)).compute(scheduler="sync")
    np.testing.assert_array_equal(blocks, expected, strict=True)
    return image


def refusal(path, **options):
    """The one line with which the file is refused."""
    with pytest.raises(GpumsError) as caught:
        read_image(path, **options)
    assert str(caught.value).isprintable()
    return str(caught.value)


def dicom_slice(pixels, z=0.0, series="1.2.3", **attributes):
    """A CT slice; an attribute given as None is left out."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.SeriesInstanceUID = series
    kind = attributes.pop("photometric", "MONOCHROME2")
    dataset.set_pixel_data(pixels, kind, attributes.pop("bits", 8 * pixels.itemsize))
    geometry = {
        "ImagePositionPatient": [10, 20, z],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [0.5, 0.25],
    }
    for keyword, value in (geometry | attributes).items():
        if keyword.startswith("PixelPadding"):
            dataset.add_new(keyword, "SS" if value < 0 else "US", value)
        elif value is not None:
            setattr(dataset, keyword, value)
    return dataset


def write_dicom(path, pixels, **options):
    dicom_slice(pixels, **options).save_as(path, enforce_file_format=True)
