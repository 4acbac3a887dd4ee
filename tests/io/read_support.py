"""Files for the reading tests, and the checks that every format has to pass."""

import pickle
from unittest import mock

import h5py
import mrcfile
import nibabel
import numpy as np
import PIL.Image
import pydicom
import pytest
import tifffile
from scipy import ndimage

from gpums import GpumsError
from gpums.io.read import read_image
from gpums.io.readers import source


def noise(*shape, dtype=np.uint16, seed=0):
    """Values that differ everywhere, so that a misplaced voxel shows."""
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def two_phases(shape=(12, 48, 48), seed=0):
    """A noisy scan, and its true labels."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    bright = field > np.quantile(field, 0.7)
    return rng.normal(np.where(bright, 9000, 2000), 200).astype("u2"), bright.astype("u1") + 1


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


def hdf5_writer(**options):
    def write(path, data):
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=data, **options)

    return write


def write_nifti(path, data, affine=None):
    nibabel.Nifti1Image(data.T, np.eye(4) if affine is None else affine).to_filename(path)


def write_picture(path, data):
    PIL.Image.fromarray(data[0].astype(np.uint8)).save(path)


def tiff_writer(**options):
    return lambda path, data: tifffile.imwrite(path, data, **options)


WRITERS = {
    "shaped.tif": tiff_writer(),
    "plain.tif": tiff_writer(metadata=None),
    "lzw.tif": tiff_writer(metadata=None, compression="lzw"),
    "tiled.tif": tiff_writer(tile=(16, 16), compression="zlib", bigtiff=True),
    "imagej.tif": tiff_writer(imagej=True, metadata={"axes": "ZYX"}),
    "huge-imagej.tif": tiff_writer(imagej=True, truncate=True, metadata={"axes": "ZYX"}),
    "a.ome.tif": tiff_writer(metadata={"axes": "ZYX"}),
    "a.png": write_picture,
    "a.jpg": write_picture,
    "a.bmp": write_picture,
    "a.npy": np.save,
    "a.h5": hdf5_writer(compression="gzip"),
    "a.nii": write_nifti,
    "a.nii.gz": write_nifti,
    "a.mrc": mrcfile.write,
    "a.dcm": write_dicom,
}
