"""Padding gets label 0, and what only looks like it is data."""

import dask.array as da
import numpy as np
import pytest

import gpums
from tests.stages.refine.phantoms import blobs, imaged

PORES = blobs((160, 160), 4, 0.25)
RADIUS = np.hypot(*np.ogrid[-1:1:160j, -1:1:160j])
IMAGE = imaged(200 - 120 * PORES, 5).round().astype("u1")
FRAMES = {
    "circle": RADIUS < 1,
    "thin frame": np.pad(np.ones((158, 158), bool), 1),
    "one side": np.pad(np.ones((160, 140), bool), ((0, 0), (0, 20))),
}


@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("seen", FRAMES.values(), ids=FRAMES)
def test_a_frame_gets_label_0(seen, value):
    result = gpums.segment(np.where(seen, IMAGE, value))
    np.testing.assert_array_equal(result.labels > 0, seen)
    assert result.table()["share"][0] == pytest.approx(PORES[seen].mean(), abs=0.005)


def test_data_with_the_value_of_the_padding_keep_their_labels(device):
    image = np.where(RADIUS < 1, IMAGE, 80)
    labels = gpums.segment(image, device=device).labels
    assert labels[RADIUS < 0.98].all()
    assert not labels[RADIUS >= 1].any()
    np.testing.assert_array_equal(gpums.segment(da.from_array(image, 37)).labels, labels)


@pytest.mark.parametrize(
    "image",
    [
        imaged(100 * (RADIUS < 0.7) - 20, 5, 2).clip(0),
        imaged(110 * ~PORES - 3, 5).clip(0) * (RADIUS < 1),
        200 * (RADIUS < 0.7),
        IMAGE * PORES,
        IMAGE * np.pad(~PORES[4:-4, 4:-4], 4),
    ],
    ids=["clipped background", "clipped pores", "mask", "objects", "black pores"],
)
def test_a_constant_background_is_data(image):
    assert gpums.segment(image).labels.all()


def test_padding_does_not_hide_that_there_is_one_class():
    with pytest.warns(gpums.GpumsWarning, match="one class"):
        gpums.segment(imaged(np.full(PORES.shape, 100), 5) * (RADIUS < 1))
