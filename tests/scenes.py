"""Small images for the tests of the viewer and of what it calls."""

import shlex

import numpy as np
from scipy import ndimage

import gpums
from gpums.cli import main


def phases(shape, noise=6, seed=0):
    """Blobs of three grey levels, about 60, 130 and 200."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 3)
    truth = np.searchsorted(np.quantile(field, [0.35, 0.7]), field)
    return (60 + 70 * truth + rng.normal(0, noise, shape)).clip(0, 255).astype(np.uint8)


def labels_by(command):
    """Run a command in this folder, and read the labels that it writes."""
    words = shlex.split(command)
    assert words[:2] == ["gpums", "segment"]
    assert main([*words[1:], "--overwrite"]) == 0
    written = gpums.read_image(words[3])
    return written.axes, np.asarray(written.data)


def assert_repeats(command, labels, axes):
    written_axes, written = labels_by(command)
    order = [written_axes.index(axis) for axis in axes if axis in written_axes]
    order += [axis for axis in range(written.ndim) if axis not in order]
    np.testing.assert_array_equal(written.transpose(order).squeeze(), np.asarray(labels).squeeze())
