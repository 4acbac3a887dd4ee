"""From a thinned label image to the shares inside the sample, if a class plainly surrounds it."""

from typing import NamedTuple

import numpy as np

from gpums.base.arrays import Shape

_POINTS = {2: 256, 3: 96}  # along each axis, by the number of axes
_FEWEST_POINTS = 16
_ALL_ROUND = 0.85  # of the outermost voxels, since a disc may touch the view's sides
_SMALLEST = 0.02  # of the view, for a sample or a class
_LARGEST = 0.9


class Surrounded(NamedTuple):
    label: int  # of the class around the sample
    shares: list[float]  # of each class, inside the sample


def thinning_steps(shape: Shape) -> Shape:
    """The steps that leave enough voxels of a plane or a stack for `surrounded`."""
    return tuple(-(-length // _POINTS[len(shape)]) for length in shape)


def surrounded(labels: np.ndarray, n_classes: int) -> Surrounded | None:
    """The shares within the envelope of the one body that has a single class all round it."""
    found = None
    if min(labels.shape[-2:]) < _FEWEST_POINTS:
        return None
    while (label := _outer_class(labels)) and (inside := _envelope(labels, label)) is not None:
        labels = labels * inside
        shares = np.bincount(labels.ravel(), minlength=n_classes + 1)[1:] / inside.sum()
        # Air is the darkest class, and a tube has one of its own. Else this is the sample's matrix.
        if shares[label - 1] > _SMALLEST and shares[: label - 1].sum() > _SMALLEST:
            break
        found = Surrounded(label, shares.tolist())
    return found


def _outer_class(labels: np.ndarray) -> int:
    """The class that rays meet first from all sides of the view, or else 0."""
    met = []
    for axis in (-2, -1):
        for rays in (labels, np.flip(labels, axis)):
            # The first voxel may be noise or the blur of padding, so the second counts too.
            depths = np.add.outer([0, 1], (rays > 0).argmax(axis, keepdims=True)) % rays.shape[axis]
            met.append([np.take_along_axis(rays, depth, axis).ravel() for depth in depths])
    first, second = np.concatenate(met, 1)
    label = np.bincount(first, minlength=2)[1:].argmax() + 1
    is_round = np.sum((first == label) | (second == label)) > _ALL_ROUND * np.count_nonzero(first)
    return int(label) if is_round else 0


def _envelope(labels: np.ndarray, label: int) -> np.ndarray | None:
    from scipy import ndimage

    from gpums.stages.prepare.envelope.closing import closing

    solid, total = (labels > 0) & (labels != label), np.count_nonzero(labels)
    bodies, _ = ndimage.label(solid, np.ones((3,) * labels.ndim))
    sizes = np.bincount(bodies.ravel(), minlength=2)[1:]
    if sizes.max() <= max(sizes.sum() / 2, _SMALLEST * total):  # cells or pores, not one sample
        return None
    inside = closing(bodies == sizes.argmax() + 1)[0] & (labels > 0)
    is_mixed = np.ptp(labels[inside]) > 0  # a solid object has no share worth telling
    return inside if is_mixed and inside.sum() < _LARGEST * total else None
