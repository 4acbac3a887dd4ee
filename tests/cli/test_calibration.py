"""Volumes are true or absent, also for labels that are read back."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpums import GpumsWarning, segment
from gpums.io.read import read_image
from tests.cli.support import phantom, save
from tests.io.read_support import write_dicom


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


@pytest.mark.parametrize(
    "command", ["segment in", "segment in --per-slice", "segment in --model m.json"]
)
@pytest.mark.parametrize(
    ("places", "sides", "volumes"),
    [
        ([0, 1, 2, 6, 10], [1] * 5, [1, 1, 2.5, 4, 4]),
        ([0, 2, 4, 6, 8], [1, 1, 1, 2, 2], [2, 2, 2, 8, 8]),
    ],
)
def test_uneven_slices_give_true_volumes(gpums, any_size, command, places, sides, volumes):
    image, truth = phantom((5, 20, 24))
    Path("in").mkdir()
    for plane, z, side in zip(image, places, sides, strict=True):
        write_dicom(f"in/{z}.dcm", plane, z=z, PixelSpacing=[side, side])
    gpums("fit in m.json")
    outcome = gpums.json(command.replace(" in", " in out.nii", 1))
    expected = [(truth == label).sum((1, 2)) @ volumes for label in (1, 2, 3)]
    assert_allclose([row["volume"] for row in outcome["classes"]], expected)
    assert outcome["no_volumes"] is None
    assert read_image("out.nii").slice_volumes == pytest.approx(volumes)


@pytest.mark.parametrize(
    "command", ["segment rgb.tif o.npy --model m.json", "fit grey.tif rgb.tif o.json"]
)
def test_grey_saved_as_rgb_is_grey_at_any_size(gpums, any_size, command):
    image, truth = phantom((6, 40, 48))
    save("grey.tif", image)
    save("rgb.tif", np.stack([image] * 3, -1), "ZYXS")
    gpums("fit grey.tif m.json")
    shares = [row["share"] for row in gpums.json(command)["classes"]]
    assert_allclose(shares, np.bincount(truth.ravel())[1:] / truth.size)


def test_a_spacing_that_may_have_a_decimal_comma_is_spelled_out():
    with pytest.warns(GpumsWarning, match=r"Y 1 and X 5, not as 1\.5"):
        segment(np.eye(8), spacing="1,5um")
