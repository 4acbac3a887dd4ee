"""Labels that are read back give their input's volumes, or none."""

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpums.io.read import read_image
from tests.cli.support import phantom, save


@pytest.mark.parametrize("name", ["out.tif", "out.zarr", "out.nii.gz"])
def test_a_missing_step_stays_missing(gpums, name):
    save("in.tif", phantom((6, 20, 24))[0], PhysicalSizeX=0.5, PhysicalSizeY=0.5)
    gpums(f"segment in.tif {name}")
    assert read_image(name).unsound == "the file gives no Z step"
    assert read_image(name, spacing="z=2um").voxel_size[0] == pytest.approx(0.5)


@pytest.mark.parametrize(("name", "size"), [("o.tif", None), ("o.zarr", None), ("o.nii", 8)])
def test_sheared_voxels_never_get_the_volume_of_a_box(gpums, name, size):
    affine = np.diag([2.0, 2, 2, 1])
    affine[1, 2] = 1
    nibabel.save(nibabel.Nifti1Image(phantom((6, 20, 24))[0], affine), "in.nii")
    gpums(f"segment in.nii {name}")
    found = read_image(name).voxel_size
    assert (found and round(found[0], 6)) == size


def test_nifti_has_channels_on_its_fifth_axis_and_one_unit_of_length(gpums):
    image, truth = phantom((2, 3, 20, 24))
    save("in.tif", image, "CZYX", PhysicalSizeX=0.5, PhysicalSizeY=0.5)
    gpums("segment in.tif out.nii")
    labels = nibabel.load("out.nii")
    assert_array_equal(labels.dataobj, truth[:, None].T)
    assert_allclose(labels.header.get_zooms()[:3], [0.0005, 0.0005, 0.001])
